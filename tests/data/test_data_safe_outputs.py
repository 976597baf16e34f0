"""What `predict` and `convert` write never changes the meaning of labels that are already there."""

import errno
import json
import shutil
from dataclasses import replace

import pytest
import yaml
from label_fixtures import CAT, SIZE, YOLO_ROW, coco, contents, repairs, snapshot, voc, write

from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.formats.writers import open_writer
from det_lynx.data.records import Objects, Sample
from det_lynx.data.splits import with_validation
from det_lynx.errors import LynxError
from det_lynx.workflows.datasets import verified_split

DOG = ("dog", [50, 5, 90, 45])


def predict(format, out, names=("b.jpg",), classes=("dog", "cat"), found=(DOG,), **options):
    objects = Objects.of([box for _, box in found], [name for name, _ in found], scores=[0.5] * len(found))
    with open_writer(format, out, classes, scores=True, **options) as writer:
        writer.check_free(names)
        for name in names:
            writer.add(Sample(out / name, name, *SIZE, objects))


@pytest.mark.parametrize(
    ("class_list", "text"),
    [
        ("data.yaml", "names: [cat, bird, dog]"),
        ("pets.yml", "names: {0: cat, 7: dog}"),
        ("obj.names", "cat\ndog"),
        ("labels/val/classes.txt", "cat\ndog"),
    ],
)
@pytest.mark.parametrize("pattern", ["{}/train", "train/{}", "{}", "{}/train/day 2"])
def test_yolo_predictions_take_the_numbers_of_the_set_they_join(tmp_path, class_list, text, pattern):
    images, labels = pattern.format("images"), pattern.format("labels")
    files = {f"{images}/a.jpg": SIZE, f"{images}/b.jpg": SIZE, f"{labels}/a.txt": YOLO_ROW}
    write(tmp_path, files | {class_list: text, "notes.yaml": "{"})
    predict("yolo", tmp_path / labels)
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [CAT], "b.jpg": [DOG]}}
    assert (tmp_path / class_list).read_text() == text


def test_a_class_list_only_grows_at_its_end(tmp_path):
    write(tmp_path, {"a.jpg": SIZE, "b.jpg": SIZE})
    predict("yolo", tmp_path, ["a.jpg"], ["cat"], [CAT])
    with pytest.raises(LynxError, match=r"classes\.txt lacks dog.*--overwrite"):
        predict("yolo", tmp_path)
    predict("yolo", tmp_path, overwrite=True)
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [CAT], "b.jpg": [DOG]}}


@pytest.mark.parametrize(
    ("files", "cause"),
    [({"data.yaml": "names: [cat]"}, r"data\.yaml lacks dog"), ({}, r"a\.txt.*no class list")],
)
def test_labels_whose_numbers_cannot_be_kept_are_refused(tmp_path, files, cause):
    before = snapshot(write(tmp_path, files | {"labels/train/a.txt": YOLO_ROW}))
    with pytest.raises(LynxError, match=cause):
        predict("yolo", tmp_path / "labels/train", overwrite=True)
    assert snapshot(tmp_path) == before


SETS = {
    "coco": {"train/_annotations.coco.json": coco(), "valid/_annotations.coco.json": coco("b.jpg")},
    "voc": {"train/a.xml": voc(), "valid/b.xml": voc()},
    "yolo": {"classes.txt": "cat\ndog", "train/labels/a.txt": YOLO_ROW, "valid/labels/b.txt": YOLO_ROW},
}


@pytest.mark.parametrize("found", [[DOG], []], ids=["a dog", "nothing"])
@pytest.mark.parametrize("labelled", SETS)
@pytest.mark.parametrize(
    ("format", "out"),
    [
        *(("coco", out) for out in ("instances_valid.json", "predictions_val.json", "valid/images", "out")),
        *((format, out) for format in ("voc", "yolo") for out in ("valid/images", "out", "out/valid")),
    ],
)
def test_predictions_saved_inside_a_set_are_not_its_labels(tmp_path, labelled, format, out, found):
    images = {f"{name}.jpg": SIZE for name in ("train/images/a", *(f"valid/images/{s}" for s in "bcd"))}
    before = contents(open_dataset(write(tmp_path, SETS[labelled] | images)))
    predict(format, tmp_path / out, ["b.jpg", "c.jpg", "d.jpg"], found=found)
    assert contents(open_dataset(tmp_path)) == before


def test_scores_give_away_the_predictions_of_other_programs(tmp_path):
    files = {"valid/b.jpg": SIZE, "valid/truth.json": coco("b.jpg", score=1.0)}
    files["instances_valid.json"] = coco("b.jpg", bbox=[1, 1, 5, 5], score=0.4)
    dataset = open_dataset(write(tmp_path, files))
    assert contents(dataset) == {"val": {"b.jpg": [CAT]}}
    assert repairs(dataset) == {"predictions not read as labels": 1}
    assert contents(open_dataset(tmp_path / "instances_valid.json"))["val"]["b.jpg"] != [CAT]


@pytest.mark.parametrize("format", SETS)
def test_predictions_may_label_the_training_images_that_nothing_else_does(tmp_path, format):
    labels = {name: content for name, content in SETS[format].items() if not name.startswith("train")}
    write(tmp_path, labels | {"train/a.jpg": SIZE, "valid/b.jpg": SIZE})
    predict(format, tmp_path / "train", ["a.jpg"])
    assert contents(open_dataset(tmp_path)) == {"train": {"a.jpg": [DOG]}, "val": {"b.jpg": [CAT]}}


@pytest.mark.parametrize(("format", "true"), [("yolo", {"txt": YOLO_ROW}), ("voc", {"xml": voc()})])
def test_predictions_beside_true_labels_train_and_are_never_held_out(tmp_path, format, true):
    [(suffix, content)], guessed = true.items(), [f"guessed{at}.jpg" for at in range(30)]
    labelled = {f"true{at}.{end}": one for at in range(10) for end, one in (("jpg", SIZE), (suffix, content))}
    write(tmp_path, labelled | dict.fromkeys(guessed, SIZE) | {"classes.txt": "cat\ndog"})
    predict(format, tmp_path, guessed)
    splits = with_validation(open_dataset(tmp_path), 0).splits
    assert [one.name[:4] for one in splits["val"]] == ["true", "true"]
    assert {one.name for one in splits["train"] if one.objects.labels == ("dog",)} == set(guessed)
    assert len(verified_split(open_dataset(tmp_path), "all")) == 10


def test_a_yolo_prediction_in_a_validation_folder_is_scored_once_it_is_corrected(tmp_path):
    images = dict.fromkeys(["train/a.jpg", "val/b.jpg", "val/c.jpg"], SIZE)
    write(tmp_path, images | {"train/a.txt": YOLO_ROW, "val/b.txt": YOLO_ROW, "classes.txt": "cat\ndog"})
    predict("yolo", tmp_path / "val", ["c.jpg"])
    label = tmp_path / "val/c.txt"
    label.write_bytes(label.read_bytes().replace(b"\n", b"\r\n"))
    assert contents(open_dataset(tmp_path))["val"] == {"b.jpg": [CAT]}
    label.write_text(YOLO_ROW)
    assert contents(open_dataset(tmp_path))["val"] == {"b.jpg": [CAT], "c.jpg": [CAT]}


@pytest.mark.parametrize("error", [KeyboardInterrupt, GeneratorExit, LynxError])
def test_a_run_that_stops_early_does_not_replace_a_whole_coco_file(tmp_path, error):
    predict("coco", tmp_path, ["a.jpg", "b.jpg"])
    before = snapshot(tmp_path)
    with pytest.raises(error), open_writer("coco", tmp_path, ["cat"], overwrite=True) as writer:
        writer.add(Sample(tmp_path, "a.jpg", *SIZE, Objects.of()))
        raise error
    assert snapshot(tmp_path) == before


def test_an_image_that_was_half_written_is_left_out_of_a_coco_file(tmp_path):
    whole = Sample(tmp_path, "a.jpg", *SIZE, Objects.of([CAT[1]], ["cat"]))
    broken = replace(whole, name="b.jpg", objects=replace(whole.objects, scores=[]))
    with pytest.raises(IndexError), open_writer("coco", tmp_path, ["cat"], scores=True) as writer:
        writer.add(whole)
        writer.add(broken)
    written = json.loads((tmp_path / "annotations.json").read_text())
    assert [image["file_name"] for image in written["images"]] == ["a.jpg"]


OWN_LAYOUTS = {
    "coco": {"images/train/a.jpg": SIZE, "annotations/instances_train.json": coco(segmentation=[[1, 2] * 3])},
    "voc": {"JPEGImages/a.jpg": SIZE, "Annotations/a.xml": voc()},
    "yolo": {"images/train/a.jpg": SIZE, "labels/train/a.txt": YOLO_ROW, "data.yaml": "names: [cat]"},
}


@pytest.mark.parametrize("format", OWN_LAYOUTS)
@pytest.mark.parametrize("out", ["set", "link"])
def test_a_set_is_not_converted_onto_itself(tmp_path, format, out):
    before = snapshot(write(tmp_path / "set", OWN_LAYOUTS[format]))
    (tmp_path / "link").symlink_to(tmp_path / "set")
    with pytest.raises(LynxError, match="is being converted"):
        convert_dataset(open_dataset(tmp_path / "set"), format, tmp_path / out, overwrite=True)
    assert snapshot(tmp_path / "set") == before


def test_a_coco_file_is_converted_beside_itself_but_not_onto_itself(tmp_path):
    dataset = open_dataset(write(tmp_path, {"images/a.jpg": SIZE, "a.json": coco()}) / "a.json")
    for _ in range(2):
        convert_dataset(dataset, "coco", tmp_path / "b.json", overwrite=True)
    with pytest.raises(LynxError, match=r"a\.json.*is being converted"):
        convert_dataset(dataset, "coco", tmp_path / "a.json", overwrite=True)


def flat_set(root, stems="abcdefghij", classes="cat"):
    files = {f"{stem}{end}": what for stem in stems for end, what in ((".jpg", SIZE), (".txt", YOLO_ROW))}
    return open_dataset(write(root, files | {"classes.txt": classes}))


@pytest.mark.parametrize("format", OWN_LAYOUTS)
def test_a_disk_that_fills_leaves_the_earlier_conversion_whole(tmp_path, monkeypatch, format):
    convert_dataset(flat_set(tmp_path / "old", "a"), format, tmp_path / "out")
    before, room = snapshot(tmp_path / "out"), [shutil.copyfile]

    def copy_one(old, new):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()(old, new)

    monkeypatch.setattr(shutil, "copyfile", copy_one)
    with pytest.raises(LynxError, match="No space"):
        convert_dataset(flat_set(tmp_path / "new", "abc", "dog"), format, tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path / "out") == before


def test_converting_one_split_keeps_the_meaning_of_the_others(tmp_path):
    cats, out = flat_set(tmp_path / "cats", "ab"), tmp_path / "out"
    first, second = cats.splits["train"]
    cats = replace(cats, splits={"train": [first], "val": [second]})
    convert_dataset(cats, "yolo", out)
    with pytest.raises(LynxError, match=r"a\.txt.*other classes"):
        convert_dataset(replace(cats, classes=("dog", "cat")), "yolo", out, split="val", overwrite=True)
    convert_dataset(cats, "yolo", out, split="val", overwrite=True)
    assert yaml.safe_load((out / "data.yaml").read_text())["train"] == "images/train"


def test_yolo_data_with_one_split_gets_the_validation_images_that_learning_holds_out(tmp_path):
    dataset, out = flat_set(tmp_path / "set"), tmp_path / "out"
    [repair] = convert_dataset(dataset, "yolo", out)
    assert "held out 2 of 10" in repair.kind
    settings = yaml.safe_load((out / "data.yaml").read_text())
    for split, samples in with_validation(dataset, 0).splits.items():
        assert (out / settings[split]).read_text().split() == [f"./images/train/{s.name}" for s in samples]
    assert contents(open_dataset(out)) == contents(with_validation(dataset, 0))


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_data_yaml_always_has_the_two_keys_that_trainers_need(tmp_path, split):
    dataset = flat_set(tmp_path / "set", "a")
    convert_dataset(replace(dataset, splits={split: dataset.splits["train"]}), "yolo", tmp_path / "out")
    settings = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert "train" in settings and (tmp_path / "out" / settings["val"] / "a.jpg").exists()
    assert contents(open_dataset(tmp_path / "out"))[split] == {"a.jpg": [CAT]}
