"""What `learn` trains on and scores, from several data sets and `--val`, and what it says of the score."""

import json
import shutil

import pytest
import tiny
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.workflows.datasets import read_material

QUICK = {"train.steps": 1, "verifier.enabled": False}


def unsplit(folder, classes, count, **options):
    """A VOC set with no validation split."""
    made = tiny.make_dataset(folder.with_suffix(".made"), classes, train=count, val=0, **options)
    return (made / "train").rename(folder)


def without_labels_of(name, folder):
    for path in folder.rglob("*.xml"):
        start, *objects = path.read_text().removesuffix("\n").removesuffix("</annotation>").split("<object>")
        kept = "".join(f"<object>{one}" for one in objects if f">{name}<" not in one)
        path.write_text(f"{start}{kept}</annotation>")
    return folder


@pytest.fixture
def photos(tmp_path):
    """Five images with no label file."""
    folder = unsplit(tmp_path / "photos", ["red"], 5, per_image=0, seed=9)
    for label in folder.glob("*.xml"):
        label.unlink()
    return folder


def test_a_set_that_does_not_list_a_class_is_no_negative_for_it(settings, tmp_path):
    """Every image shows both colours, and each set labels one."""
    reds = without_labels_of("blue", unsplit(tmp_path / "reds", ["red", "blue"], 24, seed=1))
    blues = without_labels_of("red", unsplit(tmp_path / "blues", ["red", "blue"], 8, seed=2))
    Model.convert(blues, format="coco", out=tmp_path / "coco")
    val = unsplit(tmp_path / "both", ["red", "blue"], 10, seed=3)
    model = Model(tmp_path / "model", settings | {"verifier.enabled": False, "train.folds": 1})
    lesson = model.learn([reds, str(tmp_path / "coco")], name="task", val=val)
    assert [(one.name, one.training_boxes) for one in lesson.classes] == [("red", 24), ("blue", 8)]
    assert (lesson.training_images, lesson.validation_images) == (32, 10)
    # Taught as background in three images of four, blue would score about a quarter.
    found = [result.objects.only(["blue"]) for result in model.predict(val, threshold=0.5)]
    assert sum(len(one) > 0 for one in found) >= 9


def test_the_command_line_takes_sets_among_the_settings(lynx, squares, arguments, tmp_path):
    odd = unsplit(tmp_path / "day=2", ["red"], 5, seed=1)
    code, printed = lynx(
        "learn", "m", squares, *arguments, odd.name, "--name", "t", "train.steps=1", "--val", squares / "val"
    )
    [version] = Model("m").tasks()[0].versions
    low, high = version.score.interval
    assert (code, version.images, version.score.images) == (0, 21, 8)
    assert low <= version.score.map50 <= high
    assert f"on 8 validation images (95% interval {low:.1f} to {high:.1f})" in printed
    assert f"mAP50 {version.score.map50:.1f} (95% interval" in lynx("tasks", "list", "m")[1]
    assert "missing: no such file" in lynx("learn", "m", squares, "missing", "--name", "u")[0]


def test_a_handful_of_images_gives_no_score(model, lynx, arguments, tmp_path):
    data = unsplit(tmp_path / "five", ["red"], 5)
    lesson = model.learn(data, name="few", settings=QUICK)
    [red] = lesson.classes
    assert (lesson.validation_images, red.validation_boxes) == (1, 2)
    assert {lesson.interval, lesson.map50, lesson.map50_before, red.ap_before, red.ap_after} == {None}
    assert model.tasks()[0].versions[0].score is None
    _, printed = lynx("learn", "m", data, "--name", "t", *arguments, "train.steps=1")
    assert "There is no score from 1 validation image." in printed


def test_a_known_class_under_a_new_name_points_to_update(model, squares, caplog):
    model.learn(squares, name="WARM", classes="red", replace=True, settings=QUICK)
    assert "--update" not in caplog.text
    model.learn(squares, name="again", classes=["red", "blue"], settings=QUICK)
    assert "'warm' already knows red." in caplog.text and "--name warm --update" in caplog.text


def test_no_picture_of_val_trains_under_any_name_or_format(tmp_path, caplog):
    data, val = unsplit(tmp_path / "set", ["red"], 10), unsplit(tmp_path / "scored", ["red"], 4, seed=1)
    for index in range(2):
        Image.open(data / f"train{index}.png").save(val / f"copy{index}.bmp")
        label = (data / f"train{index}.xml").read_text()
        (val / f"copy{index}.xml").write_text(label.replace(f"train{index}.png", f"copy{index}.bmp"))
    material = read_material(data, None, val=val)
    assert {one.path.stem for one in material.training} == {f"train{index}" for index in range(2, 10)}
    assert len(material.validation) == 6 and "2 of the images" in caplog.text
    with pytest.raises(LynxError, match="none is left to learn"):
        read_material(data, None, val=data)


def test_what_one_set_holds_out_does_not_train_from_another(tmp_path):
    first = unsplit(tmp_path / "first", ["red"], 20)
    second = shutil.copytree(first, tmp_path / "second" / "deeper").parent
    unsplit(second / "more", ["blue"], 5, seed=1)
    material = read_material([first, second, first], None)
    training, validation = (
        {one.path.read_bytes() for one in part} for part in (material.training, material.validation)
    )
    assert training and validation and training.isdisjoint(validation)
    assert len({one.name for one in material.training}) == len(material.training)


def test_evaluate_scores_what_learn_held_out_of_each_set(settings, tmp_path):
    large, small = unsplit(tmp_path / "large", ["red"], 150), unsplit(tmp_path / "small", ["red"], 5, seed=1)
    for path in list(small.iterdir()):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    held = {
        one.path.name for one in read_material([large, small], None).validation if one.path.parent == small
    }
    model = Model(tmp_path / "model", settings | QUICK)
    model.learn([large, small], name="task")
    model.evaluate(small, out=tmp_path / "report")
    scored = json.loads((tmp_path / "report/coco_truth.json").read_text())["images"]
    assert {one["file_name"] for one in scored} == held == {name := max(held), f"copy of {name}"}


def test_images_that_are_all_one_group_all_train_and_give_no_score(settings, tmp_path, caplog):
    data = unsplit(tmp_path / "still", ["red"], 1)
    for index in range(11):
        for suffix in (".png", ".xml"):
            shutil.copy(data / f"train0{suffix}", data / f"frame{index}{suffix}")
    lesson = Model(tmp_path / "model", settings | {"train.steps": 2}).learn(data, name="task")
    assert (lesson.training_images, lesson.validation_images, lesson.map50) == (12, 0, None)
    assert "none held out, as too many of the images are near-identical" in caplog.text


def test_an_update_trains_on_every_image_and_assumes_nothing_of_other_classes(tmp_path):
    data = unsplit(tmp_path / "new", ["red", "blue"], 10)
    material = read_material(data, None, update_of=["red", "green"])
    assert (material.classes, len(material.training), material.validation) == (["blue", "red"], 10, [])
    assert {one.unlabelled for one in material.training} == {frozenset(["green"])}
    material = read_material(data, ["blue", "green"], update_of=["red", "green"])
    assert {(one.unlabelled, one.objects.labels) for one in material.training} == {
        (frozenset(["red"]), ("blue",))
    }
    with pytest.raises(LynxError, match="Did you mean 'green'"):
        read_material(data, ["gren"], update_of=["red", "green"])


def test_an_update_is_scored_on_every_class_that_its_validation_images_list(squares, photos):
    for data, val in ((squares, None), (photos, squares)):
        material = read_material(data, ["red"], val=val, update_of=["red", "blue", "pink"])
        assert {one.unlabelled for one in material.training} == {frozenset(["blue", "pink"])}
        assert [one.unlabelled for one in material.validation] == [{"pink"}] * 8


@pytest.mark.parametrize(
    ("files", "classes", "labelled"),
    [
        ({"README.txt": "From the yard."}, ["red"], ["red"]),
        ({"train{}.txt": ""}, None, ["red", "blue"]),
        ({"train{}.txt": "", "classes.txt": "blue\npink"}, None, ["blue"]),
        ({"train{}.xml": "<annotation></annotation>"}, None, ["red", "blue"]),
    ],
    ids=["no labels", "empty text files", "YOLO", "VOC"],
)
def test_an_update_may_hold_no_object(photos, files, classes, labelled):
    for name, text in files.items():
        for index in range(5):
            (photos / name.format(index)).write_text(text)
    material = read_material(photos, classes, update_of=["red", "blue"])
    assert material.classes == labelled
    assert [(len(one.objects), one.unlabelled) for one in material.training] == [
        (0, {"red", "blue"} - set(labelled))
    ] * 5
    with pytest.raises(LynxError, match=r"no labels found|no boxes found|need class names"):
        read_material(photos, classes)


def test_images_whose_labels_were_not_read_are_not_taken_for_background(photos, squares, tmp_path):
    for data, update_of in ((photos, ["red"]), ([squares, photos], None)):
        with pytest.raises(LynxError, match="name it with --classes"):
            read_material(data, None, update_of=update_of)
    (tmp_path / "set/labels").mkdir(parents=True)
    (tmp_path / "set/labels/train0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(LynxError, match="no labels found"):
        read_material(photos.rename(tmp_path / "set/images"), ["red"], update_of=["red"])


def test_data_that_is_no_data_set_for_the_task_is_refused(model, squares, tmp_path):
    for data, val, message in [
        ([], None, "Give a data set"),
        ([squares, 3], None, "given by its path"),
        (squares, [squares], "given by its path"),
        (squares, unsplit(tmp_path / "blues", ["blue"], 2, seed=1), "none of the task's classes"),
    ]:
        with pytest.raises(LynxError, match=message):
            model.learn(data, name="task", val=val, classes="red")


@pytest.mark.parametrize(("flags", "images"), [((), 8), (("--no-hold-out",), 10)])
def test_every_image_trains_when_none_is_held_out(lynx, arguments, tmp_path, flags, images):
    data = unsplit(tmp_path / "data", ["red"], 10)
    assert lynx("learn", "model", data, "--name", "red", *flags, *arguments, "train.steps=1")[0] == 0
    assert Model("model").tasks()[0].versions[-1].images == images
