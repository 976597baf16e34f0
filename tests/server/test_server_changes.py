import shutil

import pytest
from server_kit import assert_answers, assert_refused, client_of, photo_in

from det_lynx import LynxError, Model
from det_lynx.store.model_folder import ModelFolder


@pytest.fixture(scope="module")
def cool(tmp_path_factory, settings, squares):
    """The file of a task that sorts before "warm"."""
    model = Model(tmp_path_factory.mktemp("cool"), settings)
    return model.learn(squares, name="cool", classes=["green", "blue"], settings={"train.steps": 2}).path


@pytest.fixture
def photo(squares):
    return photo_in(squares)


def test_tasks_are_added_replaced_and_removed_while_it_runs(model, settings, cool, taught, photo):
    other = Model(model.path, settings)
    with client_of(model) as client:

        def classes_seen():
            response = client.post("/v1/detect?threshold=0", content=photo)
            assert_answers(response, *other.predict(photo, threshold=0))
            listed = [name for task in client.get("/v1/tasks").json()["tasks"] for name in task["classes"]]
            assert all(listed[one["class_id"]] == one["class"] for one in response.json()["predictions"])
            return set(listed)

        assert classes_seen() == {"red", "yellow"}
        other.add_task(cool)
        assert classes_seen() == {"green", "blue", "red", "yellow"}
        named = client.post("/v1/detect?tasks=warm", content=photo)
        assert_answers(named, *Model(taught, settings).predict(photo))  # with the numbers that it had
        other.remove_task("cool")
        assert classes_seen() == {"red", "yellow"}
        other.add_task(cool, name="warm", replace=True)
        assert classes_seen() == {"green", "blue"}


@pytest.mark.parametrize("step", ["version", "read"])
def test_a_task_that_goes_after_it_was_listed(model, cool, photo, monkeypatch, step):
    [expected], original = model.predict(photo), getattr(ModelFolder, step)

    def after_its_removal(folder, name):
        folder.task_path("cool").unlink(missing_ok=True)
        return original(folder, name)

    with client_of(model) as client:
        model.add_task(cool)
        monkeypatch.setattr(ModelFolder, step, after_its_removal)
        assert_answers(client.post("/v1/detect", content=photo), expected)
    assert not (model.path / "tasks/cool.safetensors").exists()


def test_a_model_with_no_tasks_serves_prompts_and_waits_for_one(model, cool, photo):
    model.remove_task("warm")
    with client_of(model) as client:
        assert client.get("/ready").status_code == 503
        assert_refused(client.post("/v1/detect", content=photo), 409, "no tasks")
        asked = {"prompts": ["red"], "threshold": 0}
        assert_answers(client.post("/v1/detect", content=photo, params=asked), *model.predict(photo, **asked))
        model.add_task(cool)
        assert client.get("/ready").is_success


def test_the_models_faults_go_to_the_log_and_not_to_the_client(model, photo, caplog, own_logging):
    with client_of(model) as client:
        (model.path / "tasks/broken.safetensors").write_bytes(b"half a copy")
        for query in ("", "?prompts=cat"):
            assert_refused(client.post(f"/v1/detect{query}", content=photo), 503, "log says why")
        assert_refused(client.get("/ready"), 503, "log says why")
        assert caplog.text.count(f"cannot run: {model.path}/tasks/broken.safetensors") == 1
        assert client.post("/v1/detect?tasks=warm", content=photo).is_success
        shutil.rmtree(model.path)
        for response in (client.get("/v1/tasks"), client.post("/v1/detect?prompts=cat", content=photo)):
            assert response.json() == {"detail": "The model cannot run. The server's log says why."}


def test_a_refused_prompt_names_no_folder(model, photo, monkeypatch):
    def refusing(images, *, prompts, **options):
        if prompts:
            raise LynxError(f"{model.path} takes no prompts from /srv/bases/tiny.")

    with client_of(model) as client:
        monkeypatch.setattr(model, "stream", refusing)
        response = client.post("/v1/detect?prompts=cat", content=photo)
    assert_refused(response, 422, "The model takes no prompts from tiny.")
