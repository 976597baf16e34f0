"""Suggestions, lessons, reviews and tasks, on the tiny model."""

import shutil

import numpy as np
import pytest
from studio_kit import PATIENCE, assert_refused, box, client_of

from det_lynx import Model
from det_lynx.data.boxes import iou
from det_lynx.data.records import Objects
from det_lynx.studio.suggester import Suggested, Suggester
from det_lynx.workflows.review import one_name_each, suspects, worth_labelling

THRESHOLDS = {"cat": 0.4, "dog": 0.4, "pet": 0.4}
LEFT, RIGHT, NEAR_LEFT = [0, 0, 10, 10], [20, 0, 30, 10], [4, 0, 14, 10]


def suggested(client, name):
    return [one for one in client.ask("suggestions", name=name) if one["score"] >= one["threshold"]]


def task_file(model, name):
    return (model.path / f"tasks/{name}.safetensors").read_bytes()


def test_a_name_gives_suggestions_before_there_is_a_model(client, new_model):
    assert client.ask("suggestions", name="train0.png") == []
    client.choose(add_class="red")
    assert {one["label"] for one in client.ask("suggestions", name="train0.png")} == {"red"}
    for unfit_as_a_prompt in ("red.jpg", "very " * 30 + "red"):
        client.choose(add_class=unfit_as_a_prompt)
    assert client.ask("suggestions", name="train0.png")
    assert not new_model.path.exists()


def test_look_alikes_are_others_of_the_examples_class(client, truth):
    example = truth["train0.png"][0]
    found = client.post("look-alikes?name=train0.png", json=example).raise_for_status().json()
    assert {one["label"] for one in found} == {example["label"]}
    assert iou(np.array([one["corners"] for one in found]), np.array([example["corners"]])).max() < 0.3


def test_learning_relearning_and_undoing(client, new_model, truth):
    assert "nothing to learn" in client.learn()["learning"]["error"]
    *first, last = truth
    client.save_all({name: truth[name] for name in first})
    client.save(last, [box("draft", 0, 0, 9, 9)], done=False)
    assert client.ask("overview")["unlearned"] == 15
    overview = client.learn()
    outcome, learned = overview["outcome"], task_file(new_model, "photos")
    assert (outcome["action"], outcome["images"], outcome["scored_images"]) == ("created", 15, 0)
    assert {one["name"] for one in outcome["classes"]} == {"red", "green", "blue", "yellow"}
    assert all(0 < one["after"]["found"] <= one["checked_boxes"] for one in outcome["classes"])
    assert overview["unlearned"] == 0
    assert {one["label"] for one in suggested(client, last)} & {one["label"] for one in truth[last]}

    client.save(last, truth[last])
    assert client.learn()["outcome"]["action"] == "relearned"
    assert task_file(new_model, "photos") != learned
    client.post("learning/undo").raise_for_status()
    assert task_file(new_model, "photos") == learned
    assert client.ask("overview")["unlearned"] == 1
    assert_refused(client.post("learning/undo"), 422, "no lesson to undo")


def test_a_task_from_elsewhere_is_updated_with_each_image_once(model, photos, truth):
    with client_of(model, photos) as client:
        for name in ("train0.png", "train4.png"):
            client.save(name, [one for one in truth[name] if one["label"] == "red"])
            outcome = client.learn()["outcome"]
            assert (outcome["task"], outcome["action"], outcome["images"]) == ("warm", "updated", 1)
            assert [one["name"] for one in outcome["classes"]] == ["red"]
        assert "yellow" in {one["label"] for one in suggested(client, "train3.png")}


def test_a_fast_studio_learns_and_suggests_without_the_base(dense_settings, photos, truth, tmp_path):
    model = Model(tmp_path / "model", dense_settings | {"train.steps": 5, "base": str(tmp_path / "absent")})
    with client_of(model, photos, fast=True) as client:
        client.save_all(truth)
        assert client.learn()["outcome"]["action"] == "created"
        assert client.get("suggestions?name=train0.png").is_success
    assert [task.base for task in model.tasks()] == [None]


def test_labelling_goes_on_during_a_lesson_which_can_be_cancelled(client, new_model, truth, monkeypatch):
    learn = new_model.learn

    def held(*data, cancel, **options):
        assert cancel.wait(PATIENCE)
        return learn(*data, cancel=cancel, **options)

    monkeypatch.setattr(new_model, "learn", held)
    client.save_all(truth)
    client.post("learning").raise_for_status()
    assert_refused(client.post("learning"), 409, "under way")
    assert client.save("train0.png", []).is_success
    client.delete("learning")
    overview = client.ended("learning")
    assert (overview["learning"]["phase"], overview["tasks"]) == ("cancelled", [])


def test_a_review_ranks_what_remains_and_finds_a_forgotten_box(model, photos, truth):
    warm = {name: [one for one in truth[name] if one["label"] in ("red", "yellow")] for name in truth}
    (photos / "broken.png").write_bytes(b"not an image")
    with client_of(model, photos) as client:
        client.save_all({"train3.png": warm["train3.png"], "train4.png": []})
        client.post("review").raise_for_status()
        assert client.ended("reviewing")["reviewing"]["phase"] == "finished"
        review = client.ask("review")
    assert set(review["order"]) == truth.keys() - {"train3.png", "train4.png"}
    assert [(one["image"], one["kind"], one["detected"]["label"]) for one in review["doubts"]] == [
        ("train4.png", "missing", "red")
    ]


def test_a_lesson_reads_the_label_files_as_they_are_now(client, photos):
    client.save("train0.png", [box("red", 0, 0, 9, 9)])
    (photos / "studio-labels/train0.png.json").unlink()
    assert "nothing to learn" in client.learn()["learning"]["error"]


@pytest.mark.parametrize(
    ("job", "route", "error"),
    [("reviewing", "review", None), ("learning", "learning", "The folder has no image 'train1.png'.")],
)
def test_images_that_are_removed_during_a_job(client, photos, monkeypatch, job, route, error):
    def emptying_the_folder(*_):
        for image in photos.glob("*.png"):
            image.unlink()
        client.ask("images")
        return Suggested(Objects.of(), {})

    monkeypatch.setattr(Suggester, "_find", emptying_the_folder)
    client.save_all({name: [box("red", 0, 0, 9, 9)] for name in ("train0.png", "train1.png")})
    client.post(route).raise_for_status()
    assert client.ended(job)[job]["error"] == error


@pytest.mark.parametrize(
    ("boxes", "labels", "expected"),
    [
        ([LEFT], ["cat"], []),
        ([LEFT], ["dog"], ["misnamed"]),
        ([LEFT, LEFT], ["cat", "dog"], []),
        ([NEAR_LEFT], ["cat"], ["misplaced"]),
        ([RIGHT], ["cat"], ["stray", "missing"]),
        ([LEFT, RIGHT], ["cat", "pet"], []),
    ],
)
def test_each_kind_of_mistake(boxes, labels, expected):
    found = Objects.of(boxes, labels, scores=[0.9] * len(labels))
    doubts = suspects(Objects.of([LEFT], ["cat"]), found, THRESHOLDS, {"cat", "dog"})
    assert [one.kind for one in doubts] == expected


def test_doubtful_detections_of_rare_classes_are_worth_most():
    def worth(label, score):
        return worth_labelling(Objects.of([LEFT], [label], scores=[score]), THRESHOLDS, {"cat": 50})

    assert worth("dog", 0.4) > worth("cat", 0.4) > max(worth("cat", 0.95), worth("cat", 0.05))


def test_an_object_gets_one_name_from_each_task():
    found = Objects.of([LEFT] * 3, ["cat", "dog", "pet"], scores=[0.6, 0.8, 0.5])
    assert one_name_each(found, THRESHOLDS, {"cat": "a", "dog": "a", "pet": "b"}).labels == ("dog", "pet")


def test_tasks_are_switched_off_downloaded_removed_and_added(model, photos):
    with client_of(model, photos) as client:
        assert suggested(client, "train0.png")
        client.choose(switch_off="warm")
        assert client.ask("suggestions", name="train0.png") == []
        client.choose(switch_on="warm")
        content = client.get("task?name=warm").content
        assert content == task_file(model, "warm")
        assert_refused(client.post("task", content=content), 422, "Remove it first")
        assert_refused(client.post("task", content=b"junk"), 422, "The file is damaged")
        client.delete("task?name=warm").raise_for_status()
        assert client.ask("overview")["tasks"] == []
        assert client.post("task", content=content).json() == "warm"
        assert suggested(client, "train0.png")
        assert_refused(client.patch("choices", json={"task": "../up"}), 422, "cannot name a task")


def test_a_photo_that_is_dropped_in_gets_the_boxes_of_predict(model, photos):
    with client_of(model, photos) as client:
        found = client.post("trial", content=(photos / "train0.png").read_bytes()).json()["found"]
        assert_refused(client.post("trial", content=b"words"), 415, "no image")
    [result] = model.predict(photos / "train0.png")
    shown = [one["corners"] for one in found if one["score"] >= one["threshold"]]
    assert len(shown)
    np.testing.assert_allclose(shown, result.objects.boxes, atol=1e-3)


def test_an_update_from_validation_images_alone_names_the_cause(model, squares, tmp_path):
    with client_of(model, shutil.copytree(squares, tmp_path / "set")) as client:
        client.choose(task="warm")
        assert client.learn(force=True)["outcome"]["action"] == "updated"
        client.save("val/val0.png", [box("red", 0, 0, 9, 9)])
        assert "Mark a training image as done" in client.learn()["learning"]["error"]
