"""What is written where, and that nothing is lost."""

import errno
import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from studio_kit import assert_refused, box, boxes_in, client_of, contents

from det_lynx import Model

RED, BLUE = box("red", 4, 8, 20, 24), box("blue", 40, 40, 60, 70)


def statuses(client):
    return {row["name"]: row["status"] for row in client.ask("images") if row["status"] != "new"}


def test_looking_writes_nothing(new_model, photos):
    before = contents(photos.parent)
    with client_of(new_model, photos) as client:
        assert len(client.ask("images")) == 16
        assert client.ask("labels", name="train0.png")["labels"]["boxes"] == []
        assert client.ask("overview")["search"] == ""
    assert contents(photos.parent) == before


def test_learn_reads_the_images_that_are_done_and_no_others(client, photos):
    client.save("train0.png", [RED, BLUE])
    client.save("train1.png", [])
    client.save("train2.png", [RED], done=False)
    client.save("train3.png", [BLUE])
    client.save("train3.png", [BLUE], done=False)
    assert (
        boxes_in(photos)
        == boxes_in(photos / "studio-labels")
        == {"train0.png": [RED, BLUE], "train1.png": []}
    )


def test_a_restart_finds_all_as_it_was_left(new_model, photos):
    images = contents(photos)
    with client_of(new_model, photos) as client:
        client.save("train0.png", [RED])
        client.save("train1.png", [BLUE], done=False)
        client.choose(add_class="  gear  wheel ", task="parts")
    with client_of(new_model, photos) as client:
        assert statuses(client) == {"train0.png": "done", "train1.png": "started"}
        assert client.ask("labels", name="train1.png")["labels"]["boxes"] == [BLUE]
        overview = client.ask("overview")
    assert [one["name"] for one in overview["classes"]] == ["gear wheel", "blue", "red"]
    assert overview["task"] == "parts"
    assert images.items() <= contents(photos).items()


def test_images_of_one_stem_in_subfolders_and_on_their_side(client, photos):
    (photos / "déjà vu").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (90, 70)).save(photos / "déjà vu/a.jpg", exif=exif)
    Image.new("RGB", (80, 80)).save(photos / "déjà vu/a.tif")
    client.ask("images")
    labels = {"déjà vu/a.jpg": [RED], "déjà vu/a.tif": [BLUE], "train0.png": [RED]}
    client.save_all(labels)
    assert boxes_in(photos) == labels
    assert client.ask("labels", name="déjà vu/a.jpg")["width"] == 70
    assert Image.open(io.BytesIO(client.get("picture?name=déjà vu/a.tif").content)).format == "JPEG"


@pytest.mark.parametrize("format", ["voc", "yolo", "coco"])
def test_another_tools_labels_are_shown_and_never_touched(new_model, squares, tmp_path, format):
    Model.convert(squares, format=format, out=(folder := tmp_path / "theirs"))
    files, read = contents(folder), boxes_in(folder)
    with client_of(new_model, folder) as client:
        name = next(name for name in statuses(client) if name.endswith("train0.png"))
        assert list(statuses(client).values()) == ["done"] * 24
        assert client.ask("labels", name=name)["labels"]["boxes"] == read["train0.png"]
        client.save(name, [BLUE])
    assert files.items() <= contents(folder).items()
    assert boxes_in(folder) == read
    assert boxes_in(folder / ".studio-labels") == {"train0.png": [BLUE]}
    with client_of(new_model, folder) as client:
        assert client.ask("labels", name=name)["labels"]["boxes"] == [BLUE]


def test_labels_that_cannot_be_read_are_told_of(new_model, photos):
    (photos / "train0.xml").write_text("<annotation><object>")
    with client_of(new_model, photos) as client:
        assert "train0.xml" in client.ask("overview")["notices"][0]
        client.save("train0.png", [RED]).raise_for_status()
    assert (photos / "train0.xml").read_text() == "<annotation><object>"


def test_what_another_tool_adds_to_our_file_stays(client, photos):
    client.save("train0.png", [RED])
    file = photos / "studio-labels/train0.png.json"
    document = json.loads(file.read_bytes()) | {"flags": {"night": True}, "reviewer": 7}
    polygon = {"label": "crack", "shape_type": "polygon", "points": [[1, 1], [9, 2], [5, 8]]}
    document["shapes"] = [document["shapes"][0] | {"description": "rusty"}, polygon]
    file.write_text(json.dumps(document))
    [stored] = client.ask("labels", name="train0.png")["labels"]["boxes"]
    client.save("train0.png", [stored | {"label": "blue"}])
    saved = json.loads(file.read_bytes())
    assert saved["shapes"] == [document["shapes"][0] | {"label": "blue"}, polygon]
    assert (saved["flags"], saved["reviewer"]) == ({"night": True}, 7)


def test_a_damaged_file_is_marked_and_left_alone(client, photos):
    revision = client.save("train0.png", [RED]).json()["revision"]
    (file := photos / "studio-labels/train0.png.json").write_text('{"shapes": [')
    assert_refused(client.save("train0.png", [BLUE], revision=revision), 422, "is damaged")
    assert statuses(client) == {"train0.png": "damaged"}
    assert file.read_text() == '{"shapes": ['


def test_of_edits_to_one_revision_only_one_is_taken(client):
    def save(number):
        return client.save("train0.png", [box("red", 0, 0, 9, 9 + number)], revision="")

    with ThreadPoolExecutor(6) as tabs:
        answers = list(tabs.map(save, range(6)))
    assert sorted(one.status_code for one in answers) == [200] + [409] * 5
    [taken] = [number for number, one in enumerate(answers) if one.is_success]
    assert client.ask("labels", name="train0.png")["labels"] == answers[taken].json()["labels"]
    assert save(taken).is_success  # a retry after a lost answer is no conflict


def test_a_full_disk_is_told_and_keeps_the_last_labels(client, photos, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    client.save("train0.png", [RED])
    before = contents(photos)
    monkeypatch.setattr("os.fsync", full)
    assert_refused(client.save("train0.png", [BLUE], done=False), 507, "No space left")
    assert contents(photos) == before
    assert statuses(client) == {"train0.png": "done"}


@pytest.mark.parametrize("bad", [box(" ", 0, 0, 9, 9), box("red", 0, 0, 9), box("red", 0, 0, 9, "nan")])
def test_bad_boxes_are_refused(client, bad):
    assert_refused(client.save("train0.png", [bad]), 422, "boxes.0")


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_an_export_holds_the_images_that_are_done(client, tmp_path, format):
    assert_refused(client.get("export", params={"format": format}), 422, "nothing to export")
    client.save_all(done := {"train0.png": [RED, BLUE], "train1.png": []})
    client.save("train2.png", [RED], done=False)
    zipfile.ZipFile(io.BytesIO(client.get("export", params={"format": format}).content)).extractall(
        tmp_path / "out"
    )
    exported = boxes_in(tmp_path / "out")
    for one in exported["train0.png"]:
        one["corners"] = [round(value, 2) for value in one["corners"]]
    assert exported == done


def test_an_export_has_what_another_program_changed_meanwhile(client, photos, tmp_path):
    client.save_all({"train0.png": [RED], "train1.png": [RED]})
    file = photos / "studio-labels/train0.png.json"
    file.write_text(file.read_text().replace('"red"', '"blue"'))
    file.with_name("train1.png.json").unlink()
    zipfile.ZipFile(io.BytesIO(client.get("export?format=coco").content)).extractall(tmp_path / "out")
    assert boxes_in(tmp_path / "out") == {"train0.png": [RED | {"label": "blue"}]}


def test_labels_follow_a_folder_that_is_moved(client, photos, tmp_path):
    client.save("train0.png", [RED])
    assert boxes_in(shutil.move(photos, tmp_path / "moved")) == {"train0.png": [RED]}
