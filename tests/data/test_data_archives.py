import stat
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from label_fixtures import CAT, SIZE, YOLO_ROW, contents, write

from det_lynx.data.formats import archive
from det_lynx.data.formats.opening import open_dataset
from det_lynx.errors import LynxError


@pytest.fixture
def zipped(tmp_path, monkeypatch):
    monkeypatch.setenv("DET_LYNX_CACHE", str(tmp_path / "cache"))
    photo = (write(tmp_path / "photos", {"a.jpg": SIZE}) / "a.jpg").read_bytes()

    def make(more=(), folder=""):
        with ZipFile(tmp_path / "set.zip", "w", ZIP_DEFLATED) as file:
            for name, content in {"a.jpg": photo, "a.txt": YOLO_ROW, "classes.txt": "cat"}.items():
                file.writestr(folder + name, content)
            for name, content in dict(more).items():
                file.writestr(name, content)
        return tmp_path / "set.zip"

    return make


@pytest.mark.parametrize("folder", ["", "pets/v2/", "pets\\", "/", "猫/"])
def test_folders_as_each_system_writes_them(zipped, folder):
    dataset = open_dataset(zipped({"__MACOSX/._a.txt": "x", ".DS_Store": "x"}, folder))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}


def test_names_in_utf_8_that_do_not_say_so(zipped):
    path = zipped(folder="XX/")
    path.write_bytes(path.read_bytes().replace(b"XX/", "é/".encode()))
    assert open_dataset(path).root.name == "é"


def test_what_is_unpacked_is_kept_while_whole_and_mended_if_not(zipped):
    root = open_dataset(path := zipped()).root
    written = (root / "a.jpg").stat().st_mtime_ns
    write(root, {"a.txt": YOLO_ROW.replace("0.6", "0.1"), "b.jpg": SIZE})
    assert contents(open_dataset(path)) == {"train": {"a.jpg": [CAT]}}
    assert (root / "a.jpg").stat().st_mtime_ns == written


def test_messages_and_repairs_name_the_archive(zipped):
    [repair] = open_dataset(path := zipped({"b.txt": YOLO_ROW})).repairs
    assert repair.where == str(path / "b.txt")
    with pytest.raises(LynxError, match=r"set\.zip.data\.yaml"):
        open_dataset(zipped({"data.yaml": "names: ["}))


def test_nothing_outside_is_read(zipped, tmp_path):
    other = write(tmp_path / "other", {"images/b.jpg": SIZE, "labels/b.txt": YOLO_ROW})
    dataset = open_dataset(zipped({"data.yaml": f"path: {other}\ntrain: images\nnames: [cat]"}))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}


def link():
    info = ZipInfo("link")
    info.external_attr = stat.S_IFLNK << 16
    return info


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", link()])
def test_nothing_is_written_outside(zipped, tmp_path, name):
    with pytest.raises(LynxError, match="is a link, or leads out"):
        open_dataset(zipped({name: ".."}))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.jpg", "photos", "set.zip"]


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_FILES", 3, "3 files"),
        ("MAX_UNPACKED_BYTES", 10**6, "GiB"),
        ("_GROWTH_FREE_BYTES", 0, "200 times"),
    ],
)
def test_limits_refuse_before_anything_is_unpacked(zipped, tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(LynxError, match=f"over the limit of .*{cause}"):
        open_dataset(zipped({"zeros": bytes(2 * 10**6)}))
    assert not (tmp_path / "cache").exists()


def test_a_file_that_is_larger_than_it_says_is_not_unpacked_in_full(zipped, tmp_path):
    path, size = zipped({"zeros": bytes(10**6)}), (10**6).to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(size, (10).to_bytes(4, "little")))
    with pytest.raises(LynxError, match="damaged"):
        open_dataset(path)
    assert all(file.stat().st_size <= 10 for file in tmp_path.rglob("zeros"))


def test_bad_archives_get_a_message(zipped):
    with pytest.raises(LynxError, match="two different files"):
        open_dataset(zipped({"./a.txt": ""}))
    whole = (path := zipped()).read_bytes()
    flags = whole.index(b"PK\1\2") + 8
    for content, cause in (
        (whole[:-40], "cut short"),
        (whole[:flags] + b"\1" + whole[flags + 1 :], "password"),
    ):
        path.write_bytes(content)
        with pytest.raises(LynxError, match=rf"set\.zip.*{cause}"):
            open_dataset(path)
