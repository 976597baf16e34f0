"""No overlay is lost to a full disk, to Ctrl-C, or to another one of the same name."""

import resource
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from det_lynx import LynxError
from det_lynx.data.media.video import video_writer


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (192, 192, 3), np.uint8))


def film(path, frames=3):
    with video_writer(path, 10) as add_frame:
        for seed in range(frames):
            add_frame(noise(seed))
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=["clip.mp4", "photo.png"])
def drawn(request, model, tmp_path):
    """A source, and the folder that holds its overlay."""
    source = tmp_path / request.param
    film(source, 20) if source.suffix == ".mp4" else noise(0).save(source)
    model.visualize(source, out=tmp_path / "drawn")
    return source, tmp_path / "drawn"


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_full_disk_is_an_error_and_the_earlier_overlay_stays(model, drawn, share):
    source, out = drawn
    before = contents(out)
    with room_for(int(share * len(before[source.name]))), pytest.raises(LynxError, match=source.name):
        model.visualize(source, out=out, overwrite=True)
    assert contents(out) == before


def test_ctrl_c_leaves_the_earlier_video(model, tmp_path, monkeypatch):
    source, out = film(tmp_path / "clip.mp4", 20), tmp_path / "drawn"
    model.visualize(source, out=out)
    before, find = contents(out), model._find

    def interrupted(found):
        yield from (next(found) for _ in range(10))
        raise KeyboardInterrupt

    def find_until_interrupted(*arguments, **options):
        found, classes = find(*arguments, **options)
        return interrupted(iter(found)), classes

    monkeypatch.setattr(model, "_find", find_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.visualize(source, out=out, overwrite=True)
    assert contents(out) == before


def test_each_of_several_videos_gets_a_video_that_is_not_replaced_unasked(model, tmp_path):
    lengths = {"clip.mp4": 2, "clip.avi": 3, "other.mkv": 4}
    sources, out = [film(tmp_path / name, frames) for name, frames in lengths.items()], tmp_path / "drawn"
    noise(0).save(tmp_path / "photo.png")
    model.visualize([*sources, tmp_path / "photo.png"], out=out)
    before = contents(out)
    with pytest.raises(LynxError, match="already exists"):
        model.visualize(sources, out=out, threshold=0)
    assert contents(out) == before
    drawn = {path.name: len(model.predict(path)) for path in out.iterdir()}
    assert drawn == {"clip.mp4.mp4": 2, "clip.avi.mp4": 3, "other.mp4": 4, "photo.png": 1}


def test_no_video_of_several_is_replaced_by_an_overlay(model, tmp_path):
    sources = [film(tmp_path / "a.avi"), film(tmp_path / "b.mp4")]
    with pytest.raises(LynxError, match="its own source"):
        model.visualize(sources, out=tmp_path, overwrite=True)


@pytest.mark.parametrize("other", ["clip.avi", "CLIP.mkv", "clip_000001.png"])
def test_frames_never_share_a_label_file(model, tmp_path, other):
    other = tmp_path / other
    noise(0).save(other) if other.suffix == ".png" else film(other)
    sources, out = [film(tmp_path / "clip.mp4"), other], tmp_path / "labels"
    results = model.predict(sources, format="voc", out=out, overwrite=True)
    assert len({path.name.lower() for path in out.iterdir()}) == len(results) > 3


@pytest.mark.parametrize(("sources", "out"), [(["a.mp4", "b.mp4"], "both.mp4"), (["a.mp4"], "boxes.jpg")])
def test_a_file_name_that_cannot_hold_the_overlays_is_refused(model, tmp_path, sources, out):
    with pytest.raises(LynxError, match="folder"):
        model.visualize([film(tmp_path / name) for name in sources], out=tmp_path / out)
    assert not (tmp_path / out).exists()
