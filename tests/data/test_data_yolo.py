import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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


BOX, OUTLINE = YOLO_ROW.strip(), "0 0.1 0.2 0.3 0.2 0.3 0.8 0.2 0.7"


@pytest.mark.parametrize(
    "rows",
    [
        [f"{BOX} 0.9 1"],
        [f"{BOX} 7", f"{BOX} 0.9 12", f"{BOX} 0.9"],
        [BOX, f"{BOX} 0.9 2"],
        [f"{BOX} 0.2 0.5 2"],
        [f"{BOX} 0.2 0.5 1 0 0 0 0.15 0.3 1.000000", BOX],
        [OUTLINE],
        [f"{OUTLINE} 0.9"],
        [f"{OUTLINE} 0.9 1", f"{OUTLINE} 0.8 2"],
        [f"{OUTLINE} 3"],
    ],
)
def test_scores_track_ids_and_keypoints_leave_the_box_as_it_is(tmp_path, rows):
    assert contents(read_one(tmp_path, "\n".join(rows))) == {"train": {"a.jpg": [CAT]}}


def test_a_triangle_that_ends_at_the_bottom_edge_is_not_a_tracked_box(tmp_path):
    dataset = read_one(tmp_path, f"{YOLO_ROW}0 0.1 0.2 0.3 0.2 0.2 1")
    assert contents(dataset)["train"]["a.jpg"] == [CAT, ("cat", [10, 10, 30, 50])]


@pytest.mark.parametrize("points", ["0.65 0.4 0.75 0.6", "0.65 0.4 0.98 0.75 0.6 0.97 0.9"])
def test_keypoints_that_could_be_a_polygon_get_a_message(tmp_path, points):
    row = f"0 0.7 0.5 0.2 0.3 {points}"
    with pytest.raises(LynxError, match="kpt_shape"):
        read_one(tmp_path, row)
    dataset = read_one(tmp_path, row, "names: [cat]\nkpt_shape: [2, 2]")
    assert contents(dataset)["train"]["a.jpg"] == [("cat", [60, 17.5, 80, 32.5])]


def notes(**numbers):
    return {"categories": [{"id": number, "name": name} for name, number in numbers.items()], "info": {}}


@pytest.mark.parametrize(
    ("lists", "index"),
    [
        ({"classes.txt": "dog\n\ncat\nbird"}, 2),
        ({"classes.txt": "\ncat\n"}, 1),
        ({"classes.txt": "dog\n\ncat\n\nbird"}, 1),
        ({"labels.txt": "dog\ncat"}, 1),
        ({"meta/predefined_classes.txt": "cat"}, 0),
        ({"_darknet.labels": "cat", "labels.txt": "dog"}, 0),
        ({"classes.txt": "dog\ncat", "notes.json": notes(dog=1, cat=4)}, 4),
        ({"classes.txt": "cat\ndog", "notes.json": notes(dog=0, cat=1)}, 0),
        ({"notes.json": notes(dog=0, cat=1)}, 1),
    ],
)
def test_class_lists(tmp_path, lists, index):
    dataset = open_dataset(write(tmp_path, lists | {"a.jpg": SIZE, "a.txt": f"{index}{YOLO_ROW[1:]}"}))
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}


def test_labels_txt_may_be_an_images_labels(tmp_path):
    write(tmp_path, {"labels.jpg": SIZE, "labels.txt": YOLO_ROW})
    assert contents(read_one(tmp_path)) == {"train": {"a.jpg": [CAT], "labels.jpg": [CAT]}}


@pytest.mark.parametrize(
    "stem",
    [
        "0a1b2c3d-my_cat",
        "0a1b2c3d__my%20cat",
        "3-0a1b2c3d-my_cat",
        "17__my cat",
        "0a1b2c3d__pets%5Cmy cat",
        "my cat.jpg",
    ],
)
@pytest.mark.parametrize("folder", ["images", "photos"])
def test_label_studios_names_pair_with_the_original_photos(tmp_path, stem, folder):
    files = {"classes.txt": "cat", f"labels/{stem}.txt": YOLO_ROW, f"{folder}/my cat.jpg": SIZE}
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"my cat.jpg": [CAT]}}


def test_two_uploads_of_one_name_get_a_message(tmp_path):
    labels = {f"labels/{hash}-a.txt": YOLO_ROW for hash in ("0a1b2c3d", "ffffffff")}
    with pytest.raises(LynxError, match="both label"):
        open_dataset(write(tmp_path, labels | {"classes.txt": "cat", "images/a.jpg": SIZE}))


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        ("labels/{}", {"data.yaml": "names: [cat]\ntrain: images/train\nval: images/val"}),
        (
            "labels/{}",
            {
                "data.yaml": "names: [cat]\npath: .\nTrain: Train.txt\nValidation: Validation.txt",
                "Train.txt": "data/images/Train/a.png",
                "Validation.txt": "data/images/Validation/b.png",
            },
        ),
        (
            "obj_{}_data",
            {
                "obj.names": "cat",
                "obj.data": "train = data/train.txt\nnames = data/obj.names",
                "train.txt": "data/obj_train_data/a.jpg",
            },
        ),
    ],
)
def test_an_export_without_images_finds_them_in_any_folder(tmp_path, pattern, files):
    labels = {f"{pattern.format('train')}/a.txt": YOLO_ROW, f"{pattern.format('val')}/b.txt": YOLO_ROW}
    write(tmp_path, files | labels | {"photos/a.jpg": SIZE, "photos/b.jpg": SIZE})
    assert contents(open_dataset(tmp_path)) == BOTH_SPLITS


def test_a_models_output_does_not_label_a_background_image(tmp_path):
    files = {"classes.txt": "cat", "images/train/c.jpg": SIZE, "runs/labels/c.txt": YOLO_ROW}
    assert contents(open_dataset(two_splits(tmp_path, "{role}/{split}", files)))["train"]["c.jpg"] == []


def test_cvats_default_subset_joins_train(tmp_path):
    files = {"images/default/c.jpg": SIZE, "labels/default/c.txt": YOLO_ROW, "classes.txt": "cat"}
    assert len(open_dataset(two_splits(tmp_path, "{role}/{split}", files)).splits["train"]) == 2


@pytest.mark.parametrize("path", ["", "data/obj.data"])
def test_darknets_settings_say_which_list_is_which(tmp_path, path):
    files = {
        "data/obj.data": "classes=1\n# valid = x\ntrain = data/one.txt\nvalid = data/test.txt\n"
        "names = data/obj.names",
        "data/obj.names": "cat",
        "data/coco.names": "person",
        "data/coco.data": "train = /elsewhere/trainvalno5k.txt",
        "data/one.txt": "data/obj/a.jpg",
        "data/test.txt": "/content/darknet/data/obj/b.jpg",
    }
    assert contents(open_dataset(two_splits(tmp_path, "data/obj", files) / path)) == BOTH_SPLITS


def test_lists_below_the_top_folder(tmp_path):
    files = {"data/obj.names": "cat", "data/train.txt": "data/obj/a.jpg", "data/valid.txt": "data/obj/b.jpg"}
    assert contents(open_dataset(two_splits(tmp_path, "data/obj", files))) == BOTH_SPLITS


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../real\ntrain: images/train\nval: images/valid",
        "path: {real}\ntrain: images/train\nval: images/valid",
        "train: {real}/images/train\nval: ../real/images/valid",
    ],
)
def test_a_path_that_exists_wins_over_a_look_alike_beside_the_file(tmp_path, paths):
    real = two_splits(tmp_path / "real", "{role}/{split}", {})
    old = {f"images/{split}/old.jpg": SIZE for split in ("train", "valid", "test")}
    write(tmp_path / "project", old | {"data.yaml": paths.format(real=real) + "\nnames: [cat]"})
    assert contents(open_dataset(tmp_path / "project")) == BOTH_SPLITS


def test_a_list_that_came_with_predictions_does_not_name_true_labels(tmp_path):
    files = {"out/classes.txt": "dog", "out/.det-lynx-predictions": "", "a.jpg": SIZE, "a.txt": YOLO_ROW}
    with pytest.raises(LynxError, match="need class names"):
        open_dataset(write(tmp_path, files))


def test_folders_of_equal_names_pair_frames_of_equal_names(tmp_path):
    files = {f"frames/{clip}/1.jpg": SIZE for clip in "ab"} | {
        "boxes/a/1.txt": YOLO_ROW,
        "boxes/b/1.txt": YOLO_ROW * 2,
    }
    dataset = open_dataset(write(tmp_path, files | {"classes.txt": "cat"}))
    assert contents(dataset) == {"train": {"a/1.jpg": [CAT], "b/1.jpg": [CAT]}}


def test_keypoints_of_a_large_object_are_not_taken_for_a_polygon_either(tmp_path):
    with pytest.raises(LynxError, match="kpt_shape"):
        read_one(tmp_path, "0 0.5 0.5 0.4 0.6 0.4 0.3 0.6 0.3 0.5 0.7")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(0.3, 0.7), st.floats(0.3, 0.7), st.floats(0.02, 0.2), st.floats(0.02, 0.2), st.floats(0, 7))
def test_an_oriented_box_is_never_taken_for_keypoints(tmp_path_factory, x, y, across, down, angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    corners = (x, y) + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (across, down) @ turn
    dataset = read_one(tmp_path_factory.mktemp("obb"), " ".join(["0", *map(str, corners.ravel())]))
    [box] = dataset.splits["train"][0].objects.boxes
    np.testing.assert_allclose(box, np.ravel([corners.min(0) * SIZE, corners.max(0) * SIZE]), atol=1e-3)
