"""Which images `evaluate` scores and `learn` trains on, when they are given one split of a set."""

import pytest
from label_fixtures import SIZE, YOLO_ROW, coco, voc, write

from det_lynx.errors import LynxError
from det_lynx.workflows.datasets import open_with_validation, read_material, verified_split

STEMS = "abcdefghij"


def each(pattern, content):
    return {pattern.format(stem): content for stem in STEMS}


def many():
    images = [{"id": index, "file_name": f"{stem}.jpg"} for index, stem in enumerate(STEMS)]
    return coco() | {"images": images}


VOC = each("valid/{}.jpg", SIZE) | each("valid/{}.xml", voc())
YOLO = {"data.yaml": "names: [cat]", "train/z.jpg": SIZE, "train/z.txt": YOLO_ROW}
ROBOFLOW = YOLO | each("valid/images/{}.jpg", SIZE) | each("valid/labels/{}.txt", YOLO_ROW)


@pytest.mark.parametrize(
    ("files", "path"),
    [
        (VOC, "valid"),
        (each("test/{}.jpg", SIZE) | each("test/{}.xml", voc()), "test"),
        (each("valid/{}.jpg", SIZE) | {"valid/_annotations.coco.json": many()}, "valid"),
        (each("valid/{}.jpg", SIZE) | {"valid/a.json": many()}, "valid/a.json"),
        (each("images/{}.jpg", SIZE) | {"instances_test.json": many()}, "instances_test.json"),
        (each("val2017/{}.jpg", SIZE) | {"annotations/instances_val2017.json": many()}, "val2017"),
        (ROBOFLOW, "valid"),
        (ROBOFLOW, "valid/images"),
        (YOLO | each("images/val/{}.jpg", SIZE) | each("labels/val/{}.txt", YOLO_ROW), "images/val"),
    ],
)
def test_a_split_that_is_named_directly_is_scored_whole(tmp_path, files, path):
    dataset = open_with_validation(write(tmp_path, files) / path)
    assert "".join(sample.path.stem for sample in verified_split(dataset, "val")) == STEMS
    assert not any("held out" in repair.kind for repair in dataset.repairs)


def test_a_split_that_is_named_directly_can_be_learned_from(tmp_path):
    material = read_material(write(tmp_path, VOC) / "valid", None)
    assert (len(material.training), len(material.validation)) == (8, 2)


def test_data_with_no_splits_is_scored_on_what_learning_holds_out_or_on_all(tmp_path):
    dataset = open_with_validation(write(tmp_path, each("{}.jpg", SIZE) | each("{}.xml", voc())))
    assert [len(verified_split(dataset, split)) for split in ("val", "all")] == [2, 10]
    with pytest.raises(LynxError, match="no images in a 'test' split"):
        verified_split(dataset, "test")
