"""`tasks edit`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

from det_lynx import LynxError, Model
from det_lynx.data.records import Objects

STORED = Path(__file__).parent / "stored/version-1-several-tasks"


def found(model, source, **options):
    return Objects.join([one.objects for one in model.predict(source, **options)])


def test_two_classes_swap_names_and_keep_their_boxes(model, squares):
    before, swap = found(model, squares / "val"), {"red": "yellow", "yellow": "red"}
    model.edit_task("warm", rename=swap)
    after = found(model, squares / "val")
    assert after.labels == tuple(map(swap.get, before.labels)) != ()
    np.testing.assert_allclose(after.boxes, before.boxes)


def test_two_names_renamed_to_one_are_one_class(model, squares):
    before = found(model, squares / "val")
    assert model.edit_task("warm", rename={"red": "hot", "yellow": "hot"}).classes == ("hot",)
    assert found(model, squares / "val").labels == ("hot",) * len(before)


def test_a_dropped_class_goes_and_its_objects_get_no_other_name(model, squares):
    before = model.predict(squares / "val")
    model.edit_task("warm", drop="red")
    expected = Objects.join([one.objects.only(["yellow"]) for one in before])
    np.testing.assert_allclose(found(model, squares / "val").boxes, expected.boxes)
    model.undo_task("warm")
    assert tiny.same(model.predict(squares / "val"), before)


def test_the_command_sets_a_threshold_and_records_the_version(lynx, model, squares):
    code, printed = lynx(
        "tasks", "edit", model.path, "warm", "--rename", "red=[b]ruby", "--threshold", "red=1"
    )
    assert code == 0 and "[b]ruby" in printed
    assert set(found(model, squares / "val").labels) == {"yellow"}
    assert model.tasks()[0].versions[-1].action == "edited"
    for words, message in [
        (["--threshold", "yellow=0,5"], "such as 0.5"),
        (["--rename", "yellow"], "OLD=NEW"),
    ]:
        assert message in lynx("tasks", "edit", model.path, "warm", *words)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what to change"),
        ({"drop": ["red", "yellow"]}, "tasks remove"),
        ({"drop": "pink"}, "Its classes: red, yellow"),
        ({"drop": "red", "rename": {"red": "ruby"}}, "both renamed and dropped"),
        ({"rename": {"red": " "}}, "expected a class name"),
        ({"rename": "red=ruby"}, "are maps"),
        ({"thresholds": {"red": 30}}, "from 0 to 1"),
        ({"thresholds": {"red": float("nan")}}, "from 0 to 1"),
    ],
)
def test_a_bad_edit_changes_nothing(model, options, message):
    before = (model.path / "tasks/warm.safetensors").read_bytes()
    with pytest.raises(LynxError, match=message):
        model.edit_task("warm", **options)
    assert tiny.every_step_back(model, "warm") == [before]


def test_a_version_1_task_is_edited(settings, tmp_path):
    model = Model(shutil.copytree(STORED / "model", tmp_path / "model"), settings)
    before = found(model, STORED / "day0.png")
    model.edit_task("warm", rename={"red": "ruby"}, drop="yellow")
    np.testing.assert_allclose(
        found(model, STORED / "day0.png").only(["ruby"]).boxes, before.only(["red"]).boxes
    )
    assert "red" in before.labels and "ruby" not in found(model, STORED / "night.png").labels
