from pathlib import Path

import numpy as np
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from det_lynx.data.augment import View
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Tiling, Window, answers_for, choose_tiling, windows

quick = settings(derandomize=True, max_examples=60, deadline=None)


def sample_of(size, side, count):
    return Sample(Path("a.png"), "a.png", *size, Objects.of([[0, 0, side, side]] * count, ["a"] * count))


@quick
@given(st.data(), st.integers(1, 3000), st.integers(1, 3000), st.integers(256, 900), st.floats(0.1, 0.25))
def test_some_window_holds_and_answers_for_every_box(data, width, height, size, overlap):
    tiling = Tiling(size, round(size * overlap))
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    box = np.array(
        [[left, top, data.draw(st.integers(left + 1, width)), data.draw(st.integers(top + 1, height))]]
    )
    all_windows = windows(width, height, tiling)
    assert all(
        0 <= one.left < one.right <= width and 0 <= one.top < one.bottom <= height for one in all_windows
    )
    answering = [one for one in all_windows if answers_for(box, one, width, height, tiling)[0]]
    assert answering
    assert all(((box[0] - one) * (1, 1, -1, -1) >= 0).all() for one in answering)


@pytest.mark.parametrize(
    ("size", "side", "count", "tiled"),
    [
        ((4000, 3000), 400, 10, False),
        ((4000, 3000), 40, 10, True),
        ((4000, 3000), 200, 300, True),
        ((200, 200), 3, 10, False),
        ((4000, 3000), 40, 0, False),
    ],
    ids=["ordinary", "small", "crowded", "no pixels to spare", "empty"],
)
def test_when_tiles_are_chosen(size, side, count, tiled):
    assert (choose_tiling([sample_of(size, side, count)]) is not None) == tiled


@quick
@given(st.integers(0, 50), st.booleans())
def test_an_augmented_views_boxes_stay_on_their_objects(variant, mirror):
    image, objects = tiny.draw_scene(["red", "blue", "green"], np.random.default_rng(variant))
    view = View(
        Sample(Path("a.png"), "a.png", *image.size, objects), Window(8, 0, 96, 90), None, variant, mirror
    )
    rendered, moved = view.render(image)
    assert np.array_equal(rendered, view.render(image)[0])
    pixels = np.asarray(rendered).astype(int)
    for name in ("red", "green", "blue"):
        channel = int(np.argmax(tiny.COLOURS[name]))
        rows, columns = np.nonzero(pixels[..., channel] - pixels.mean(axis=2) > 40)
        expected = (
            [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
            if len(rows)
            else np.empty((0, 4))
        )
        np.testing.assert_allclose(moved.only([name]).boxes, expected, atol=0.01)
