import numpy as np
import pytest
from label_fixtures import SIZE, write
from PIL import Image

from det_lynx.data.media.sources import Frame, Unreadable, open_source
from det_lynx.data.media.video import video_writer
from det_lynx.errors import LynxError

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


def film(path, colours=COLOURS):
    with video_writer(path, 12) as add_frame:
        for colour in colours:
            add_frame(Image.new("RGB", (64, 48), colour))
    return path


def test_a_folder_is_sorted_recursive_and_goes_on_past_bad_files(tmp_path):
    files = {
        "b.JPG": SIZE,
        "a/z.png": SIZE,
        "bad.jpg": "no",
        "c.heic": "no",
        ".x/c.jpg": SIZE,
        "notes.txt": "",
    }
    source = open_source(write(tmp_path, files))
    assert (source.names, source.total) == (["a/z.png", "b.JPG", "bad.jpg", "c.heic"], 4)
    assert [type(frame) for frame in source] == [Frame, Frame, Unreadable, Unreadable]
    assert [frame.name for frame in source] == source.names


def test_images_are_read_only_when_reached(tmp_path):
    frames = iter(open_source(write(tmp_path, {"x/a.jpg": SIZE, "x/b.jpg": SIZE})))
    assert next(frames).name == "x/a.jpg"
    (tmp_path / "x/b.jpg").unlink()
    assert "missing" in next(frames).reason


def test_a_list_of_anything_gets_distinct_names(tmp_path):
    write(tmp_path, {"x/a.jpg": SIZE, "y/a.jpg": SIZE})
    in_memory = [Image.new("L", SIZE), np.zeros((50, 100, 3), np.uint8)]
    frames = list(open_source([tmp_path / "x/a.jpg", str(tmp_path / "y"), tmp_path / "x/a.jpg", *in_memory]))
    assert [frame.name for frame in frames][:2] == ["x/a.jpg", "y/a.jpg"]
    assert len({frame.name for frame in frames}) == 5
    assert {(frame.image.mode, frame.image.size) for frame in frames} == {("RGB", SIZE)}
    assert [frame.path is None for frame in frames] == [False, False, False, True, True]


@pytest.mark.parametrize("name", ["bad.jpg", "bad.mp4", "gone.jpg", "empty"])
def test_one_unreadable_source_is_an_error_and_no_more(tmp_path, capfd, name):
    write(tmp_path, {"bad.jpg": "no", "bad.mp4": "no", "empty/notes.txt": ""})
    with pytest.raises(LynxError, match=name):
        list(open_source(tmp_path / name))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_video_round_trip(tmp_path, suffix):
    source = open_source(film(tmp_path / f"clip{suffix}"))
    assert (source.names, source.total) == ([], 3)
    assert [frame.moment.time for frame in source] == pytest.approx([0, 1 / 12, 2 / 12], abs=1e-3)
    assert [frame.name for frame in source] == [f"clip_00000{index}.jpg" for index in range(3)]
    np.testing.assert_allclose([frame.image.getpixel((9, 9)) for frame in source], COLOURS, atol=10)


def test_a_video_that_ends_early_says_so(tmp_path):
    path = film(tmp_path / "clip.avi", COLOURS * 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "of its 90 frames" in list(open_source(path))[-1].reason


def test_a_failed_video_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), video_writer(tmp_path / "clip.mp4", 12) as add_frame:
        add_frame(Image.new("RGB", (64, 48)))
        raise KeyboardInterrupt
    with pytest.raises(LynxError, match="no frames"):
        film(tmp_path / "clip.mp4", [])
    assert list(tmp_path.iterdir()) == []
