from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageColor

from det_lynx.data.boxes import iou, share_inside
from det_lynx.data.records import Objects
from det_lynx.reporting.chips import MOST_HIDDEN, Label, lay_out
from det_lynx.reporting.overlay import MIN_SIDE, draw_overlay
from det_lynx.reporting.style import DEFAULT_FONT, PALETTE, class_colour, lettering

CAT = Objects.of([[50, 50, 250, 150]], ["cat"])


def painted(overlay, name):
    return (np.asarray(overlay) == ImageColor.getrgb(class_colour(name))).all(axis=-1)


def test_detections_are_solid_and_true_boxes_dashed():
    image = Image.new("RGB", (300, 200))
    solid = painted(draw_overlay(image, CAT), "cat")
    dashed = painted(draw_overlay(image, Objects.of(), CAT), "cat")
    assert solid[149, 50:250].all() and not solid[150:].any() and not solid[60:140, 60:240].any()
    assert 0.3 < dashed[149, 50:250].mean() < 0.7
    assert image.getbbox() is None  # still black


def test_a_tiny_image_is_enlarged_with_its_boxes():
    overlay = draw_overlay(Image.new("L", (32, 32)), Objects.of([[8, 8, 16, 16]], ["cat"]))
    assert (overlay.mode, overlay.size) == ("RGB", (MIN_SIDE, MIN_SIDE))
    assert painted(overlay, "cat")[MIN_SIDE // 2 - 1, MIN_SIDE // 4 : MIN_SIDE // 2].all()


@pytest.mark.parametrize("size", [(2000, 12), (12, 2000), (4000, 3000)])
def test_awkward_images_boxes_and_names(size):
    name = "a very\nlong name " * 10
    boxes = Objects.of([[-50, -50, 9000, 9000], [5, 5, 5, 5], [9, 9, 2, 2]], [name] * 3)
    overlay = draw_overlay(Image.new("RGB", size), boxes, boxes)
    assert overlay.size == size
    assert painted(overlay.crop((0, 0, 100, 100)), name).any()


def labelled(boxes, names):
    return [
        Label(name, "0.50", np.array(box, float), class_colour(name))
        for box, name in zip(boxes, names, strict=True)
    ]


@pytest.mark.parametrize("box", [[0, 0, 100, 100], [280, 150, 300, 200], [100, 60, 200, 140]])
def test_chips_stay_inside_and_apart(box):
    places = np.array([chip.place for chip in lay_out(labelled([box] * 2, ["cat", "dog"]), (300, 200), 11)])
    assert (places >= 0).all() and (places[:, 2:] <= (300, 200)).all()
    assert iou(places, places)[0, 1] == 0


def test_a_chip_does_not_hide_a_small_neighbour():
    objects = np.array([[100.0, 100, 110, 110], [100, 88, 110, 98]])
    chips = lay_out(labelled(objects, ["cat"] * 2), (300, 200), 11)
    assert [chip.text for chip in chips] == ["cat 0.50"] * 2
    assert not iou(np.array([chip.place for chip in chips]), objects).any()


@pytest.mark.parametrize(("size", "side", "font_size"), [((640, 480), 30, 11), ((4000, 3000), 120, 63)])
def test_a_hundred_labels_bury_neither_the_objects_nor_each_other(size, side, font_size):
    corners = np.random.default_rng(0).random((100, 2)) * np.subtract(size, side)
    boxes, names = np.hstack([corners, corners + side]), ["bolt", "cotter pin", "washer", "hex nut"] * 25
    chips = lay_out(labelled(boxes, names), size, font_size)
    places = np.array([chip.place for chip in chips])
    assert np.count_nonzero(iou(places, places)) == len(chips) >= 80
    assert share_inside(boxes, places).sum(axis=1).max() <= MOST_HIDDEN
    assert {chip.text for chip in chips} == {"0.50", *(f"{name} 0.50" for name in names)}


def test_classes_that_share_a_colour_keep_their_names_in_a_crowd():
    boxes = [[left, top, left + 9, top + 9] for left in range(0, 600, 60) for top in range(0, 480, 48)]
    labels = [label._replace(colour="red") for label in labelled(boxes, ["a", "b"] * 50)]
    assert {chip.text for chip in lay_out(labels, (640, 480), 11)} == {"a 0.50", "b 0.50"}


def test_a_small_object_in_twelve_megapixels_is_not_filled_by_its_own_outline():
    overlay = draw_overlay(Image.new("RGB", (4000, 3000)), Objects.of([[500, 500, 520, 520]], ["cat"]))
    assert 0 < painted(overlay.crop((500, 500, 520, 520)), "cat").mean() < 0.4


def test_a_tracked_object_shows_its_id_in_place_of_its_score():
    def drawn(number, score):
        cat = replace(CAT, scores=np.array([score]), track_ids=np.array([number]))
        return draw_overlay(Image.new("RGB", (300, 200)), cat)

    assert drawn(7, 0.5) == drawn(7, 0.9) != drawn(8, 0.9)


def test_colours_are_fixed_by_the_name_and_kept_apart_among_a_models_classes():
    assert class_colour("cat") == "#ee22aa"  # pinned, so that no process may choose another
    classes = tuple(f"class {number}" for number in range(len(PALETTE)))
    assert {class_colour(name, classes) for name in classes} == set(PALETTE)
    assert all(class_colour(name, classes[:5]) == class_colour(name, classes) for name in classes[:5])


def test_names_are_drawn_in_a_font_that_has_their_characters():
    text, font = lettering("é ж λ <$>", 12)
    assert (text, font.path) == ("é ж λ <$>", DEFAULT_FONT)
    text, font = lettering("𝒜", 12)  # matplotlib's STIX fonts have it
    assert text == "𝒜" and font.path != DEFAULT_FONT
    assert lettering("é\U0010fffe", 12)[0] == "é\\U0010fffe"  # never a character, so in no font
