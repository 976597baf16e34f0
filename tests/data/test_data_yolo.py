import pytest
from label_fixtures import CAT, SIZE, YOLO_ROW, contents, repairs, write

from det_lynx.data.formats.opening import open_dataset
from det_lynx.errors import LynxError

BOTH_SPLITS = {"train": {"a.jpg": [CAT]}, "val": {"b.jpg": [CAT]}}


def two_splits(root, pattern, files):
    for split, stem in (("train", "a"), ("valid", "b")):
        write(root / pattern.format(split=split, role="images"), {f"{stem}.jpg": SIZE})
        write(root / pattern.format(split=split, role="labels"), {f"{stem}.txt": YOLO_ROW})
    return write(root, files)


def read_one(root, rows=YOLO_ROW, settings="names: [cat]"):
    return open_dataset(write(root, {"a.jpg": SIZE, "a.txt": rows, "data.yaml": settings}))


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        (
            "{role}/{split}",
            {"data.yaml": "path: ../sets/pets\ntrain: images/train\nval: images/valid\nnames: [cat]"},
        ),
        ("{split}/{role}", {"data.yaml": "train: ../train/images\nvalid: ../valid/images\nnames: {0: cat}"}),
        (
            "{split}/{role}",
            {"pets.yml": "train: C:\\x\\train\\images\nval: /x/val/images\ntest:\nnames: [cat]"},
        ),
        ("{role}/{split}", {"classes.txt": "\ufeffcat\r\n\r\n", "preview.png": SIZE}),
        ("obj_{split}_data", {"obj.names": "cat", "train.txt": "data/obj_train_data/a.jpg"}),
        ("{role}", {"classes.txt": "cat", "train.txt": "./images/a.jpg", "val.txt": "/old/images/b.jpg"}),
        (
            "{role}",
            {
                "data.yaml": "train: [x.txt]\nval: y.txt\nnames: [cat]",
                "x.txt": "images/a.jpg",
                "y.txt": "images\\b.jpg",
            },
        ),
    ],
)
def test_layouts(tmp_path, pattern, files):
    dataset = open_dataset(two_splits(tmp_path, pattern, files))
    assert (dataset.format, contents(dataset)) == ("yolo", BOTH_SPLITS)


def test_a_yaml_file_may_be_named_and_may_point_elsewhere(tmp_path):
    two_splits(tmp_path / "sets", "{role}/{split}", {})
    write(
        tmp_path, {"configs/pets.yaml": "path: ../sets\ntrain: images/train\nval: images/valid\nnames: [cat]"}
    )
    assert contents(open_dataset(tmp_path / "configs/pets.yaml")) == BOTH_SPLITS


def test_validating_on_the_training_images_means_no_validation_split(tmp_path):
    dataset = read_one(tmp_path, settings="train: .\nval: .\nnames: [cat]")
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}
    assert repairs(dataset) == {"image in both train and val left out of val": 1}


def test_class_names_stay_as_typed(tmp_path):
    dataset = read_one(tmp_path, settings="names: [no, on, 007, 1.10, null, 猫, a/b <c>=é]")
    assert dataset.classes == ("no", "on", "007", "1.10", "null", "猫", "a/b <c>=é")


def test_a_map_of_names_goes_by_index_not_by_order(tmp_path):
    dataset = read_one(tmp_path, settings="names:\n  5: dog\n  0: cat")
    assert (dataset.classes, contents(dataset)) == (("cat", "dog"), {"train": {"a.jpg": [CAT]}})


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeff\r\n0.0\t0.2  0.5 2e-1 .6 \r\n\r\n",
        "0 0.1 0.2 0.3 0.2 0.2 0.8",
        "0 0.2 0.5 0.2 0.6 0.93",
        "0 0.2 0.5 0.2 0.6\n0 0.20 0.5 0.2 0.6",
    ],
)
def test_rows_that_mean_the_same(tmp_path, rows):
    assert contents(read_one(tmp_path, rows)) == {"train": {"a.jpg": [CAT]}}


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    dataset = read_one(tmp_path, "0 0.2 0.5 0.2 0.6 0.9 0.9", "kpt_shape: [1, 2]\nnames: [cat]")
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}


def test_overhang_empty_missing_and_stray_labels(tmp_path):
    write(tmp_path, {"b.jpg": SIZE, "b.txt": "", "c.jpg": SIZE, "d.txt": YOLO_ROW})
    dataset = read_one(tmp_path, "0 0.5 0.5 1.004 1.0004")
    assert contents(dataset) == {"train": {"a.jpg": [("cat", [0, 0, 100, 50])], "b.jpg": [], "c.jpg": []}}
    assert repairs(dataset) == {
        "box clipped to the image": 1,
        "image without a label file read as having no objects": 1,
        "label file without an image left out": 1,
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 20 25 20 30", "pixels"),
        ("1 0.2 0.5 0.2 0.6", "class 1 is not among"),
        ("-1 0.2 0.5 0.2 0.6", "whole number"),
        ("cat 0.2 0.5 0.2 0.6", "'cat'"),
        ("0 0,2 0,5 0,2 0,6", "'0,2'"),
        ("0 0.2 0.5", "separated by spaces"),
        ("0" + " 0.5" * 7, "neither a box nor"),
    ],
)
def test_bad_rows_get_a_message_with_the_line(tmp_path, row, cause):
    with pytest.raises(LynxError, match=rf"a\.txt, line 3: .*{cause}"):
        read_one(tmp_path, f"{YOLO_ROW}\n{row}")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "need class names"),
        ({"data.yaml": "names: [cat"}, r"data\.yaml: not valid YAML"),
        ({"data.yaml": "names:\n 0: cat\n 0: dog"}, "key twice"),
        ({"classes.txt": "chât".encode("latin-1")}, r"classes\.txt: not UTF-8"),
        ({"classes.txt": "cat", "more/classes.txt": "dog"}, "disagree"),
        ({"classes.txt": "cat", "a.png": SIZE}, "could label"),
        ({"classes.txt": "cat", "train.txt": "a.jpg\ngone.jpg"}, r"train\.txt, line 2"),
    ],
)
def test_bad_data_sets_get_a_message(tmp_path, files, cause):
    with pytest.raises(LynxError, match=cause):
        open_dataset(write(tmp_path, {"a.jpg": SIZE, "a.txt": YOLO_ROW} | files))
