"""Which images count as near-identical, on pictures with the smooth texture of photos."""

import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from det_lynx.data.likeness import groups
from det_lynx.data.likeness.groups import grouped
from det_lynx.data.records import Objects, Sample, by_group
from det_lynx.data.splits import hold_out

SIDE = 192
BOX = np.array([60, 70, 110, 115])


def texture(seed, width=SIDE, height=SIDE):
    coarse = np.random.default_rng(seed).integers(40, 200, (height // 12, width // 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


@pytest.fixture
def saved(tmp_path):
    def save(name, image, boxes=(), label="cat"):
        path = tmp_path / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=85)
        return Sample(path, f"{name}.jpg", *image.size, Objects.of(boxes, [label] * len(boxes)))

    return save


def together(samples):
    """The names in each group of several."""
    return {frozenset(one.path.stem for one in group) for group in by_group(grouped(samples)) if group[1:]}


def mirrored(image, box):
    left, top, right, bottom = box
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), [
        image.width - right,
        top,
        image.width - left,
        bottom,
    ]


COPIES = {
    "same": lambda image, box: (image, box),
    "mirrored": mirrored,
    "turned": lambda image, box: (image.rotate(90), [box[1], SIDE - box[2], box[3], SIDE - box[0]]),
    "darker": lambda image, box: (ImageEnhance.Brightness(image).enhance(0.7), box),
    "stretched": lambda image, box: (image.resize((2 * SIDE, SIDE)), box * [2, 1, 2, 1]),
    "cropped": lambda image, box: (image.crop((30, 10, 180, 170)), box - [30, 10] * 2),
    "both": lambda image, box: mirrored(image.crop((0, 35, 160, SIDE)), box - [0, 35] * 2),
    "relabelled": lambda image, box: (image.resize((SIDE + 1, SIDE)), [5, 5, 50, 50]),
}


@pytest.mark.parametrize("leaf", [groups.LEAF, 16], ids=["few images", "many"])
def test_each_copy_joins_its_original_and_no_other(saved, monkeypatch, leaf):
    monkeypatch.setattr(groups, "LEAF", leaf)
    samples = [saved(str(seed), texture(seed), [BOX]) for seed in range(60)]
    for seed, (kind, copy) in enumerate(COPIES.items()):
        image, box = copy(texture(seed), BOX)
        samples.append(saved(kind, image, [box]))
    expected = {frozenset([str(seed), kind]) for seed, kind in enumerate(COPIES)}
    assert together(samples) == expected == together(random.Random(0).sample(samples, len(samples)))


def test_the_frames_of_each_slow_pan_are_one_group_on_one_side(saved):
    frames = [
        saved(
            f"{clip}-{at}",
            texture(clip, 2 * SIDE).crop((4 * at, 0, 4 * at + SIDE, SIDE)),
            [BOX - [4 * at, 0] * 2],
        )
        for clip in range(5)
        for at in range(12)
    ]
    assert together(frames) == {frozenset(f"{clip}-{at}" for at in range(12)) for clip in range(5)}
    _, held = hold_out(grouped(frames), 0.2, 0)
    assert (len(held), len({one.name[0] for one in held})) == (12, 1)


@pytest.mark.parametrize("size", [24, 2], ids=["pieces", "specks"])
def test_a_fixed_camera_with_objects_in_other_places_is_not_one_group(saved, size):
    samples = [saved("empty", texture(0))]
    for place in range(25):
        image, (left, top) = texture(0), (10 + 35 * index for index in divmod(place, 5))
        ImageDraw.Draw(image).rectangle([left, top, left + size - 1, top + size - 1], "white")
        samples.append(saved(str(place), image, [[left, top, left + size, top + size]]))
    assert together(samples) == set()


def test_one_object_at_other_places_on_a_plain_ground_is_no_crop(saved):
    samples = []
    for left in (20, 40, 55):
        image = Image.new("RGB", (SIDE, SIDE), "white")
        image.paste(texture(0, 48, 48), (left, left))
        samples.append(saved(str(left), image, [[left, left, left + 48, left + 48]]))
    assert together(samples) == set()


def test_an_export_names_its_copies_however_they_look(saved):
    names = ["set/train/images/a", "set/valid/images/a", "set/train/images/b", "other/train/a"]
    samples = grouped([saved(f"{name}_jpg.rf.{at:032x}", texture(at)) for at, name in enumerate(names)])
    assert [len(group) for group in by_group(samples)] == [2, 1, 1]


def test_blank_and_unreadable_images_are_like_no_other(saved):
    blank = [
        saved(name, Image.new("RGB", size))
        for name, size in zip("abc", [(9, 9), (9, 9), (1, 1)], strict=True)
    ]
    assert together([*blank, replace(blank[0], path=blank[0].path.with_name("missing.jpg"))]) == set()
    assert grouped([]) == []
