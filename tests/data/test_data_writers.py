import tracemalloc
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_fixtures import CAT, SIZE, contents, snapshot, write
from pycocotools.coco import COCO

from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.formats.writers import open_writer
from det_lynx.data.paths import output_path
from det_lynx.data.records import Dataset, Objects, Sample
from det_lynx.errors import LynxError

FORMATS = ["coco", "voc", "yolo"]
ONE_CAT = Objects.of([CAT[1]], ["cat"], scores=[0.75])


def sample(folder, name="a.jpg", objects=ONE_CAT):
    return Sample(write(folder, {name: SIZE}) / name, name, *SIZE, objects)


def label(format, out, samples, classes=("cat",), **options):
    with open_writer(format, out, classes, **options) as writer:
        for each in samples:
            writer.add(each)


@pytest.mark.parametrize("format", FORMATS)
def test_labels_written_into_the_image_folder_read_back(tmp_path, format):
    samples = [
        sample(tmp_path, "train.jpg"),
        sample(tmp_path, "day 2/a.v1.PNG"),
        sample(tmp_path, "z.jpg", Objects.of()),
    ]
    label(format, tmp_path, samples, scores=True)
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": {"train.jpg": [CAT], "day 2/a.v1.PNG": [CAT], "z.jpg": []}}
    assert (dataset.format, dataset.repairs) == (format, [])


def test_yolo_rows_have_five_columns_even_with_scores(tmp_path):
    label("yolo", tmp_path, [sample(tmp_path)], ["dog", "cat"], scores=True)
    assert (tmp_path / "a.txt").read_text() == "1 0.2 0.5 0.2 0.6\n"


def test_voc_pixels_count_from_one(tmp_path):
    label("voc", tmp_path, [sample(tmp_path)])
    assert "<xmin>11</xmin><ymin>11</ymin><xmax>30</xmax>" in "".join(
        (tmp_path / "a.xml").read_text().split()
    )


def test_pycocotools_reads_our_file(tmp_path):
    label("coco", tmp_path / "out.json", [sample(tmp_path)], scores=True)
    [annotation] = COCO(tmp_path / "out.json").anns.values()
    ids = {"id": 1, "image_id": 1, "category_id": 1}
    assert annotation == ids | {"bbox": [10, 10, 20, 30], "area": 600, "iscrowd": 0, "score": 0.75}


@pytest.mark.parametrize("format", FORMATS)
def test_labels_are_overwritten_only_on_request(tmp_path, format):
    first = sample(tmp_path)
    label(format, tmp_path, [first])
    before, moved = snapshot(tmp_path), replace(first, objects=Objects.of([[0, 0, 5, 5]], ["cat"]))
    with pytest.raises(LynxError, match="already exists"):
        open_writer(format, tmp_path, ["cat"]).check_free(["a.jpg"])
    with pytest.raises(LynxError, match="already exists"):
        label(format, tmp_path, [moved])
    assert snapshot(tmp_path) == before
    label(format, tmp_path, [moved], overwrite=True)
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [("cat", [0, 0, 5, 5])]}}


@pytest.mark.parametrize("existing", [{"classes.txt": "dog\nbird"}, {"data.yaml": "names: [dog, bird]"}])
def test_a_different_class_list_is_refused(tmp_path, existing):
    with pytest.raises(LynxError, match="lists other classes"):
        open_writer("yolo", write(tmp_path, existing), ["cat", "dog"])


@pytest.mark.parametrize("format", FORMATS)
def test_an_interruption_keeps_what_was_added(tmp_path, format):
    with pytest.raises(KeyboardInterrupt), open_writer(format, tmp_path, ["cat"]) as writer:
        writer.add(sample(tmp_path))
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), open_writer(format, tmp_path, ["dog"], overwrite=True):
        raise KeyboardInterrupt
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [CAT]}}


@pytest.mark.parametrize("format", ["voc", "yolo"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_images_of_one_stem_cannot_share_a_label_file(tmp_path, format, overwrite):
    with open_writer(format, tmp_path, ["cat"], overwrite=overwrite) as writer:
        with pytest.raises(LynxError, match=r"a\.jpg and a\.png"):
            writer.check_free(["a.jpg", "a.png"])
        writer.add(sample(tmp_path, "a.jpg"))
        with pytest.raises(LynxError):
            writer.add(sample(tmp_path, "a.png"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_in_place_of_the_folder_is_refused_early(tmp_path, format):
    with pytest.raises(LynxError, match="not a folder"):
        open_writer(format, write(tmp_path, {"out": ""}) / "out", ["cat"]).check_free(["a.jpg"])


@pytest.mark.parametrize(
    "name", ["../x/a.jpg", "/x/a.jpg", "..\\..\\x\\a.jpg", "C:\\x\\a.jpg", "x/./../a.jpg"]
)
def test_names_cannot_leave_the_folder(tmp_path, name):
    assert output_path(tmp_path, name, ".txt") == tmp_path / "x/a.txt"
    assert output_path(tmp_path, name, "") == tmp_path / "x/a.jpg"


def test_coco_streams_in_constant_memory(tmp_path):
    crowded = sample(tmp_path, objects=Objects.join([ONE_CAT] * 20))
    tracemalloc.start()
    label("coco", tmp_path / "out.json", [crowded] * 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "out.json").stat().st_size


class_names = st.sampled_from(["no", "007", "1.10", "a/b <c>=&", "猫", "# x: y"]) | st.text(
    st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=6
).map(lambda name: unicodedata.normalize("NFC", name))
boxes = st.tuples(st.floats(0, 60), st.floats(0, 30), st.floats(0.25, 40), st.floats(0.25, 20)).map(
    lambda box: [box[0], box[1], box[0] + box[2], box[1] + box[3]]
)
labelled = st.lists(
    st.tuples(boxes, class_names, st.booleans()),
    min_size=1,
    max_size=4,
    unique_by=lambda row: (*np.round(row[0], 1), row[1]),  # YOLO takes a repeated box for one
)


@pytest.mark.parametrize("format", FORMATS)
@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(train=labelled, val=labelled)
def test_conversion_round_trips(tmp_path_factory, format, train, val):
    folder, splits = tmp_path_factory.mktemp("trip"), {}
    for split, rows in (("train", train), ("val", val)):
        corners, labels, ignored = zip(*rows, strict=True)
        splits[split] = [sample(folder / split, "a.jpg", Objects.of(corners, labels, ignored=ignored))]
    classes = tuple(sorted({name for _, name, _ in train + val}))
    convert_dataset(Dataset(folder, "coco", classes, splits), format, folder / "out")
    result = open_dataset(folder / "out")
    assert (result.format, result.classes, result.repairs) == (format, classes, [])
    for split, [old] in splits.items():
        [new] = result.splits[split]
        assert new.objects.labels == old.objects.labels
        np.testing.assert_allclose(new.objects.boxes, old.objects.boxes, atol=2e-3)
        np.testing.assert_array_equal(new.objects.ignored, old.objects.ignored & (format != "yolo"))


@pytest.mark.parametrize(
    ("format", "kinds"),
    [
        ("coco", []),
        ("voc", ["crowd box written as difficult", "class with no boxes left out"]),
        ("yolo", ["difficult box written as an ordinary one", "crowd box written as an ordinary one"]),
    ],
)
def test_conversion_says_what_a_format_cannot_hold(tmp_path, format, kinds):
    objects = Objects.of([CAT[1]] * 2, ["cat"] * 2, ignored=[True, False], crowd=[False, True])
    dataset = Dataset(tmp_path, "coco", ("cat", "dog"), {"val": [sample(tmp_path, objects=objects)]})
    assert [repair.kind for repair in convert_dataset(dataset, format, tmp_path / "out")] == kinds


@pytest.mark.parametrize("format", FORMATS)
def test_conversion_keeps_awkward_names_apart_and_inside(tmp_path, format):
    original = sample(tmp_path)
    names = ["a.jpg", "a.png", "../a.jpg", ".hidden.jpg", "classes.jpg", "x/a.jpg", "x/b.jpg.jpg", "x/b.jpg"]
    samples = [
        replace(original, name=name, objects=Objects.of([[0, 0, index + 1, 9]], ["cat"]))
        for index, name in enumerate(names)
    ]
    convert_dataset(Dataset(tmp_path, "coco", ("cat",), {"train": samples}), format, tmp_path / "out")
    splits = open_dataset(tmp_path / "out").splits.values()
    widths = [round(each.objects.boxes[0, 2]) for split in splits for each in split]
    assert sorted(widths) == list(range(1, len(names) + 1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "out"]


def test_conversion_refuses_before_it_writes(tmp_path):
    splits = {"train": [sample(tmp_path, "a.jpg")], "val": [sample(tmp_path, "b.jpg")]}
    dataset, out = Dataset(tmp_path, "voc", ("cat",), splits), tmp_path / "out"
    before = snapshot(write(out, {"Annotations/b.xml": "mine", "images/val/old.jpg": SIZE}))
    for format, path, split, cause in [
        ("voc", out, None, "already exists"),
        ("yolo", out, None, "would become part"),
        ("coco", out / "all.json", None, "one split"),
        ("coco", out, "test", "no split 'test'"),
        ("csv", out, None, "Unknown format"),
    ]:
        with pytest.raises(LynxError, match=cause):
            convert_dataset(dataset, format, path, split=split)
    assert snapshot(out) == before
    convert_dataset(dataset, "coco", out / "val.json", split="val")
    assert contents(open_dataset(out / "val.json")) == {"val": {"b.jpg": [CAT]}}
