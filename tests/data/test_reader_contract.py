"""What every reader has to do, whatever its format."""

import re
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_exports import EXPORTS
from label_fixtures import CAT, SIZE, contents, orientation, repairs, snapshot, write
from PIL import Image

from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.formats.opening import READERS, open_dataset
from det_lynx.errors import LynxError

DOG = ("dog", [50, 5, 90, 45])
IMAGES = {"a.jpg": [CAT, DOG], "b 2.PNG": [DOG], "empty.jpg": []}
QUICK = settings(derandomize=True, max_examples=15, deadline=None, database=None)

pytestmark = pytest.mark.parametrize("format", [reader.format for reader in READERS])


def export(format, root, images=IMAGES, change=lambda text: text, pictures=""):
    labels = {name: change(text) for name, text in EXPORTS[format](images, SIZE).items()}
    return write(root, labels | {pictures + name: SIZE for name in images})


def test_a_clean_export_needs_no_repair_and_is_left_as_it_was(tmp_path, format):
    before = snapshot(export(format, tmp_path))
    dataset = open_dataset(tmp_path)
    assert (dataset.format, dataset.classes, dataset.repairs) == (format, ("cat", "dog"), [])
    assert contents(dataset) == {"train": IMAGES}
    assert snapshot(tmp_path) == before


def test_its_last_file_may_be_named(tmp_path, format):
    *_, name = EXPORTS[format]({"a.jpg": [CAT]}, SIZE)
    assert contents(open_dataset(export(format, tmp_path, {"a.jpg": [CAT]}) / name)) == {
        "train": {"a.jpg": [CAT]}
    }


def test_as_windows_saves_it(tmp_path, format):
    export(format, tmp_path, change=lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n")
    write(tmp_path, {"Thumbs.db": b"\0", "._a.json": b"\0", "readme.txt": "Our pets."})
    assert contents(open_dataset(tmp_path)) == {"train": IMAGES}


def test_the_images_may_be_in_a_folder_of_any_name(tmp_path, format):
    export(format, tmp_path, pictures="shots/march/")
    assert contents(open_dataset(tmp_path)) == {"train": IMAGES}


def test_folders_give_the_splits_even_with_equal_names(tmp_path, format):
    splits = {"train": {"a.jpg": [CAT, DOG]}, "val": {"a.jpg": [DOG, CAT], "train_7.jpg": [CAT]}}
    export(format, tmp_path / "Train", splits["train"])
    export(format, tmp_path / "valid", splits["val"])
    assert contents(open_dataset(tmp_path)) == splits


def test_an_image_named_like_a_split_is_not_one(tmp_path, format):
    images = {"train_1.jpg": [CAT], "test.jpg": [CAT], "val 2.jpg": [CAT]}
    assert contents(open_dataset(export(format, tmp_path, images))) == {"train": images}


def test_a_zip_of_it(tmp_path, format):
    export(format, tmp_path / "in/pets")
    dataset = open_dataset(shutil.make_archive(tmp_path / "pets", "zip", tmp_path / "in"))
    assert (dataset.format, contents(dataset), dataset.repairs) == (format, {"train": IMAGES}, [])


def test_bad_boxes_are_repaired_and_counted(tmp_path, format):
    boxes = [[10, 10, 130, 40], [110, 10, 120, 40], [30, 10, 10, 40]]
    dataset = open_dataset(export(format, tmp_path, {"a.jpg": [("cat", box) for box in boxes]}))
    [sample] = dataset.splits["train"]
    np.testing.assert_allclose(sample.objects.boxes, [[10, 10, 100, 40], CAT[1]], atol=1.01)
    kinds = {"box clipped to the image", "box with no area in the image dropped"}
    assert kinds <= repairs(dataset).keys()


def test_a_missing_image_is_never_passed_over(tmp_path, format):
    (export(format, tmp_path, {"lost.jpg": [CAT]}) / "lost.jpg").unlink()
    with pytest.raises(LynxError, match=r"lost.*is missing"):
        open_dataset(tmp_path)


def test_no_boxes_at_all_get_a_message(tmp_path, format):
    with pytest.raises(LynxError, match=r"no boxes found|need class names|not a COCO file"):
        open_dataset(export(format, tmp_path, {"a.jpg": []}))


def test_boxes_are_on_the_upright_photo(tmp_path, format):
    export(format, tmp_path, {"a.jpg": [CAT]})
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "a.jpg", exif=orientation(6))
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [CAT]}}


def test_it_converts(tmp_path, format):
    convert_dataset(open_dataset(export(format, tmp_path / "in")), "coco", tmp_path / "out")
    assert contents(open_dataset(tmp_path / "out")) == {"train": IMAGES}


names = st.sampled_from(["no", "007", "1.10", "=1+1", "'a", 'a, "b"; <c>&', "猫", "é/ü", "score"])
boxes = st.tuples(st.integers(0, 60), st.integers(0, 30), st.integers(2, 40), st.integers(2, 20)).map(
    lambda box: [box[0], box[1], box[0] + box[2], box[1] + box[3]]
)


@QUICK
@given(st.lists(st.tuples(names, boxes), min_size=1, max_size=5, unique_by=str))
def test_any_boxes_and_names_come_back(tmp_path_factory, format, objects):
    images = {"föto 1.jpg": objects}
    assert contents(open_dataset(export(format, tmp_path_factory.mktemp("any"), images))) == {"train": images}


JUNK = [
    "null",
    "[]",
    "{}",
    '""',
    '"x"',
    "-1",
    "1e999",
    "[[]]",
    '{"a": 1}',
    "true",
    '"\\u0000"',
    "",
    "0",
    '"/"',
]
VALUE = re.compile(r'"[^"]*"|\[[^][]*\]|\{[^{}]*\}|(?<=>)[^<]+|[\w.]+')


@settings(QUICK, max_examples=60)
@given(st.randoms(use_true_random=False), st.booleans())
def test_a_damaged_file_gets_a_message_and_never_a_crash(tmp_path_factory, format, random, cut):
    root = export(format, tmp_path_factory.mktemp("damaged"), {"a.jpg": [CAT]})
    name, text = random.choice([*EXPORTS[format]({"a.jpg": [CAT]}, SIZE).items()])
    start = random.randrange(len(text))
    value = VALUE.search(text, start) or VALUE.search(text)
    damaged = text[:start] if cut else text[: value.start()] + random.choice(JUNK) + text[value.end() :]
    with suppress(LynxError):
        for sample in open_dataset(write(root, {name: damaged})).splits["train"]:
            assert np.isfinite(sample.objects.boxes).all()
