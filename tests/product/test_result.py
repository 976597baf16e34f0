import gc
import io
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from films import film, number_of, numbered
from PIL import Image

from det_lynx import LynxError
from det_lynx.data.media.sources import Unreadable, open_source
from det_lynx.data.records import Objects
from det_lynx.reporting.overlay import draw_overlay
from det_lynx.workflows.result import NOTEBOOK_SIDE, Result

CLASSES = ("bolt", "nut")
FOUND = Objects.of(
    [[10.5, 20, 30.2, 40], [-5, 40, 99, 99], [64, 48, 64, 48]],
    ["nut", "bolt", "nut"],
    scores=[0.9, 0.5, 0.25],
)


def results(source, objects=FOUND):
    return [Result.of(frame, objects, CLASSES) for frame in open_source(source)]


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(numbered(1)).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("given", [lambda path: path, lambda path: path.read_bytes(), Image.open])
def test_a_result_draws_itself_and_gives_its_crops(photo, given):
    [result] = results(given(photo))
    assert result.draw() == draw_overlay(Image.open(photo), FOUND, classes=CLASSES)
    inside, over_the_edge, outside = result.crops()
    np.testing.assert_array_equal(inside, numbered(1)[20:40, 10:31])
    assert (over_the_edge.size, outside.size) == ((64, 8), (1, 1))


def test_an_array_that_is_reused_does_not_change_its_result():
    pixels = numbered(1)
    [result] = results(pixels)
    pixels[:] = 0
    result.image().paste("red", (0, 0, 64, 48))
    np.testing.assert_array_equal(result.image(), numbered(1))


def test_results_keep_no_pixels_that_a_file_can_give_again(photo, tmp_path):
    kept, images = [], []
    for frame in open_source([photo, film(tmp_path / "a.mp4", 4)]):
        kept.append(Result.of(frame, FOUND, CLASSES))
        images.append(weakref.ref(frame.image))
    del frame
    gc.collect()
    assert [image() for image in images] == [None] * 5
    assert [number_of(result.image()) for result in kept] == [1, 0, 1, 2, 3]
    assert [number_of(result.image()) for result in pickle.loads(pickle.dumps(kept))] == [1, 0, 1, 2, 3]


def test_boxes_are_not_drawn_on_a_file_that_has_changed(photo):
    [result] = results(photo)
    Image.new("RGB", (64, 48)).save(photo)
    with pytest.raises(LynxError, match=r"a\.png has changed"):
        result.draw()


def test_supervision_takes_a_result_with_or_without_objects(photo):
    import supervision

    [result] = results(photo, replace(FOUND, track_ids=np.array([4, 2, -1])))
    found = result.to_supervision()
    np.testing.assert_array_equal(found.xyxy, FOUND.boxes)
    assert (found.class_id.tolist(), found.tracker_id.tolist()) == ([1, 0, 1], [4, 2, -1])
    assert list(found[found.confidence > 0.4]["class_name"]) == ["nut", "bolt"]
    assert supervision.BoxAnnotator().annotate(result.image(), found) != result.image()
    assert len(results(photo, Objects.of())[0].to_supervision()) == 0


def test_a_notebook_gets_a_picture_of_a_modest_size_or_else_the_text():
    [result] = results(Image.new("RGB", (2000, 1000)))
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == (NOTEBOOK_SIDE, NOTEBOOK_SIDE // 2)
    unreadable = Result.of(Unreadable("a.png", "a.png: damaged"), Objects.of(), CLASSES)
    assert unreadable._repr_jpeg_() is None
    with pytest.raises(LynxError, match="damaged"):
        unreadable.draw()
