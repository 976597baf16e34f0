import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask

from det_lynx.data.boxes import area, giou, iou, share_inside

quick = settings(derandomize=True, max_examples=50, deadline=None)
pixels = st.integers(0, 400).map(lambda quarters: quarters / 4)
xywh = st.lists(st.tuples(pixels, pixels, pixels, pixels), min_size=1, max_size=4).map(np.array)


def xyxy(boxes):
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def test_worked_pairs():
    box, others = np.array([[0.0, 0, 2, 2]]), np.array([[0.0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]])
    assert iou(box, others)[0] == pytest.approx([1, 1 / 7, 0])
    assert giou(box, others)[0] == pytest.approx([1, 1 / 7 - 2 / 9, -1 / 3])
    assert share_inside(box, others)[0] == pytest.approx([1, 1 / 4, 0])


def test_boxes_with_no_area_overlap_nothing():
    boxes = np.array([[1.0, 1, 1, 1], [5, 5, 2, 2]])
    assert not area(boxes).any()
    assert not iou(boxes, boxes).any()
    assert np.isfinite(giou(boxes, boxes)).all()


@pytest.mark.parametrize("measure", [iou, giou, share_inside])
def test_no_boxes(measure):
    assert measure(np.zeros((0, 4)), np.ones((3, 4))).shape == (0, 3)
    assert measure(np.ones((3, 4)), np.zeros((0, 4))).shape == (3, 0)


@quick
@given(xywh, xywh)
def test_overlaps_agree_with_pycocotools(first, second):
    assert iou(xyxy(first), xyxy(second)) == pytest.approx(mask.iou(first, second, [0] * len(second)))
    assert share_inside(xyxy(first), xyxy(second)) == pytest.approx(
        mask.iou(first, second, [1] * len(second))
    )


@quick
@given(xywh.map(xyxy), xywh.map(xyxy))
def test_giou_is_symmetric_free_of_scale_and_never_above_iou(first, second):
    generalised = giou(first, second)
    assert (generalised >= -1).all() and (generalised <= iou(first, second)).all()
    assert generalised == pytest.approx(giou(second, first).T)
    assert generalised == pytest.approx(giou(3 * first + 7, 3 * second + 7))
