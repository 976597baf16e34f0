import numpy as np
import pytest
from PIL import Image, ImageColor

from det_lynx.data.boxes import iou
from det_lynx.data.records import Objects
from det_lynx.reporting.overlay import MIN_SIDE, draw_overlay, place_chip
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


@pytest.mark.parametrize("box", [[0, 0, 100, 100], [280, 150, 300, 200], [100, 60, 200, 140]])
def test_chips_stay_inside_and_apart(box):
    objects = np.array([box], float)
    first = place_chip(objects[0], (60, 15), (300, 200), chips=np.zeros((0, 4)), objects=objects)
    second = place_chip(objects[0], (60, 15), (300, 200), chips=first[None], objects=objects)
    places = np.array([first, second])
    assert (places >= 0).all() and (places[:, 2:] <= (300, 200)).all()
    assert iou(places, places)[0, 1] == 0


def test_a_chip_does_not_hide_a_small_neighbour():
    objects = np.array([[100.0, 100, 110, 110], [100, 88, 110, 98]])
    place = place_chip(objects[0], (60, 15), (300, 200), chips=np.zeros((0, 4)), objects=objects)
    assert not iou(place[None], objects).any()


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
