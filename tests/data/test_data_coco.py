import json

import numpy as np
import pytest
from label_fixtures import CAT, SIZE, coco, contents, repairs, write
from pycocotools import mask as mask_tools

from det_lynx.data.formats.opening import open_dataset
from det_lynx.errors import LynxError


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("{split}/_annotations.coco.json", "{split}"),
        ("annotations/instances_{split}2017.json", "{split}2017"),
        ("annotations/instances_{split}.json", "images/{split}"),
        ("Annotations/pets_{split}.json", "{split}/Images"),
        ("{split}.json", "{split}"),
    ],
)
def test_layouts_with_splits(tmp_path, labels, images):
    for split, size in (("train", SIZE), ("valid", (60, 60))):
        files = {labels: coco(size=size), f"{images}/a.jpg": size}
        write(tmp_path, {name.format(split=split): content for name, content in files.items()})
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}, "val": {"a.jpg": [CAT]}}
    assert (dataset.format, dataset.repairs) == ("coco", [])


@pytest.mark.parametrize("image", ["a.jpg", "images/a.jpg"])
@pytest.mark.parametrize("file_name", ["a.jpg", "A.JPG", "D:\\shoot\\a.jpg", "/home/someone/a.jpg"])
def test_a_single_file(tmp_path, image, file_name):
    write(tmp_path, {"labels.json": "\ufeff" + json.dumps(coco(file_name)), image: SIZE})
    for path in (tmp_path, tmp_path / "labels.json"):
        assert contents(open_dataset(path)) == {"train": {"a.jpg": [CAT]}}


def test_other_json_files_are_counted_and_not_read(tmp_path):
    files = {"annotations/instances_val2017.json": coco(), "annotations/captions_val2017.json": "{"}
    dataset = open_dataset(write(tmp_path, files | {"val2017/a.jpg": SIZE}))
    assert contents(dataset) == {"val": {"a.jpg": [CAT]}}
    assert repairs(dataset) == {"label file in no split left out": 1}


def test_ids_and_numbers_may_be_strings_and_sizes_absent(tmp_path):
    document = coco(size=(None, 0), image_id="0", category_id=0.0, bbox=["10", 10, 20.0, "30"], iscrowd="1")
    dataset = open_dataset(write(tmp_path, {"a.json": document, "a.jpg": SIZE}))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}
    assert dataset.splits["train"][0].objects.crowd.tolist() == [True]


@pytest.mark.parametrize(("boxed", "classes"), [(1, ("cat", "dog")), (0, ("pets", "cat", "dog"))])
def test_a_parent_category_stays_only_if_it_has_boxes(tmp_path, boxed, classes):
    document = coco(category_id=boxed)
    document["categories"] = [
        {"id": index, "name": name, "supercategory": "pets" if index else "none"}
        for index, name in enumerate(["pets", "cat", "dog"])
    ]
    assert open_dataset(write(tmp_path, {"a.json": document, "a.jpg": SIZE})).classes == classes


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (coco("gone.jpg"), r"images\[0\]: the image gone\.jpg is missing"),
        (coco(size=(200, 100)), "200x100"),
        (coco(image_id=5), "image_id 5"),
        (coco(category_id=5), "category_id 5"),
        (coco(bbox=[1, 2, 3]), r"annotations\[0\]: expected a bbox"),
        (coco(bbox=[1, 2, 3, None]), "expected a number"),
        (coco() | {"categories": [{"id": 0, "name": "cat"}, {"id": "0", "name": "dog"}]}, "used twice"),
        (coco() | {"images": [{"id": key, "file_name": "a.jpg"} for key in (0, 1)]}, "labelled twice"),
        (coco() | {"images": {}}, 'list called "images"'),
        ('[{"image_id": 1}]', "not a COCO file"),
        ('{"images": [', "not valid JSON"),
    ],
)
def test_bad_labels_get_a_message(tmp_path, document, cause):
    with pytest.raises(LynxError, match=rf"a\.json.*{cause}|{cause}.*a\.json"):
        open_dataset(write(tmp_path, {"a.json": document, "a.jpg": SIZE}))


def mask_of_the_cat():
    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    mask[10:40, 10:30] = 1
    return mask_tools.encode(mask)["counts"].decode()


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [5, 15, 30, 20], "segmentation": [], "attributes": {"rotation": 90.0}},
        {"segmentation": [[10, 40, 20, 10, 30, 25]], "attributes": {"rotation": 45.0}},
        {"attributes": {"rotation": "upright"}},
        {"bbox": [30, 40, -20, -30]},
        {"bbox": None, "segmentation": [[10, 10, 12, 10, 12, 12], [28, 38, 30, 38, 30, 40]]},
        {"bbox": [], "segmentation": [10, 40, 20, 10, 30, 25]},
        {"bbox": [0, 0, 0, 0], "segmentation": {"size": [50, 100], "counts": mask_of_the_cat()}},
        {"bbox": None, "segmentation": {"size": [50, 100], "counts": [510, *[30, 20] * 19, 30, 3510]}},
    ],
)
def test_shapes_that_have_the_same_box(tmp_path, annotation):
    dataset = open_dataset(write(tmp_path, {"a.json": coco(**annotation), "a.jpg": SIZE}))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}


def test_cvats_other_subsets_join_train_without_the_validation_images(tmp_path):
    subsets = {"Train": "a", "Validation": "b", "default": "c", "night": "d", "all": "b"}
    files = {f"annotations/instances_{subset}.json": coco(f"{stem}.jpg") for subset, stem in subsets.items()}
    dataset = open_dataset(write(tmp_path, files | {f"images/{stem}.jpg": SIZE for stem in "abcd"}))
    names = {split: sorted(images) for split, images in contents(dataset).items()}
    assert names == {"train": ["a.jpg", "c.jpg", "d.jpg"], "val": ["b.jpg"]}


def test_one_file_for_the_images_of_several_split_folders(tmp_path):
    document = coco("train/a.jpg")
    document["images"].append({"id": 1, "file_name": "b.jpg"})
    dataset = open_dataset(write(tmp_path, {"all.json": document, "train/a.jpg": SIZE, "valid/b.jpg": SIZE}))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}, "val": {"b.jpg": []}}


def test_a_named_file_finds_its_images_beside_its_folder(tmp_path):
    write(tmp_path, {"annotations/pets.json": coco("images/0a1b2c3d-a.jpg"), "shots/a.jpg": SIZE})
    assert contents(open_dataset(tmp_path / "annotations/pets.json")) == {"train": {"a.jpg": [CAT]}}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x.json": coco(), "march/a.jpg": SIZE, "april/a.jpg": SIZE}, "could label"),
        (
            {"train/x.json": coco(), "train/a.jpg": SIZE, "val/x.json": coco(bbox=[1, 1, 5, 5])},
            "Add the image",
        ),
        ({"x.json": coco("0a1b2c3d-a.jpg"), "ffffffff-a.jpg": SIZE}, "is missing"),
        ({"train/x.json": coco(), "train/a.jpg": SIZE, "val/x.json": '{"ima'}, "not valid JSON"),
    ],
)
def test_a_namesake_is_not_taken_for_the_image_and_a_damaged_split_is_not_skipped(tmp_path, files, cause):
    with pytest.raises(LynxError, match=cause):
        open_dataset(write(tmp_path, files))
