"""Against a stand-in for the parts of Label Studio 1.23 that the server calls."""

import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from PIL import Image
from server_kit import assert_refused, client_of, encoded

from det_lynx import Model
from det_lynx.server.guards import Access
from det_lynx.server.listening import listening

INTERFACE = """<View><Image name="picture" value="$photo"/>
<RectangleLabels name="boxes" toName="picture" model_score_threshold="0">{}</RectangleLabels></View>"""
BOTH = INTERFACE.format(
    '<Label value="Red"/><Label value="Warm" alias="w" predicted_values="ochre, yellow"/>'
)
PERSONAL_KEY = "head.body.signature"


def task(number, photo="/data/upload/1/a.png", created_at="2026-01-02T03:04:05.678901Z"):
    return {"id": number, "project": 1, "created_at": created_at, "data": {"photo": photo}, "meta": {}}


def predict(client, *tasks, interface=BOTH):
    request = {"tasks": tasks, "label_config": interface, "project": "1.17", "params": {"context": None}}
    return client.post("/label-studio/predict", json=request)


@pytest.fixture(scope="module")
def photo(squares):
    return encoded(Image.open(squares / "val/val0.png").resize((192, 96)))


@pytest.fixture(scope="module")
def served(taught, settings):
    return Model(taught, settings)


@pytest.fixture(scope="module")
def studio(photo):
    app, studio = FastAPI(), SimpleNamespace(asked=[], images={})

    @app.middleware("http")
    async def signed_in(request, answer):
        studio.asked.append(request.url.path)
        known = request.headers.get("authorization") in ("Bearer brief", "Token legacy")
        return await answer(request) if known or "refresh" in request.url.path else Response(status_code=401)

    @app.post("/api/token/refresh/")
    async def refresh(request: Request):
        return {"access": "brief" if await request.json() == {"refresh": PERSONAL_KEY} else "wrong"}

    @app.get("/api/tasks/")
    def tasks(project: int, review: bool, query: str):
        return {
            "tasks": [task(one, studio.images[one]) for one in json.loads(query)["selectedItems"]["included"]]
        }

    @app.get("/data/{name}")
    def file(name: str):
        if name == "moved":
            return RedirectResponse("/data/photo")
        return Response({"photo": photo, "huge": bytes(200_001)}[name])

    with listening(app, Access(), host="127.0.0.1", port=0) as server:
        studio.url = server.url
        by_another_name = server.url.replace("127.0.0.1", "localhost")
        studio.images = dict(
            enumerate(["/data/photo", "/data/moved", "/data/huge", f"{by_another_name}/data/photo"])
        )
        yield studio


def connected(model, studio, key):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABEL_STUDIO_URL", studio.url)
        patch.setenv("LABEL_STUDIO_API_KEY", key)
        with client_of(model, body_bytes=200_000) as client:
            yield client


@pytest.fixture(scope="module")
def client(served, studio):
    yield from connected(served, studio, PERSONAL_KEY)


def test_regions_are_pythons_boxes_in_percent_under_the_projects_labels(client, served, photo):
    [[prediction]] = predict(client, task(0)).json()["results"]
    found, regions = served.predict(photo, threshold=0)[0].objects, prediction["result"]
    values = [region.pop("value") for region in regions]
    assert set(found.labels) == {"red", "yellow"}
    assert [one["rectanglelabels"] for one in values] == [
        [{"red": "Red", "yellow": "w"}[one]] for one in found.labels
    ]
    corners = [[one["x"], one["y"], one["x"] + one["width"], one["y"] + one["height"]] for one in values]
    np.testing.assert_allclose(np.multiply(corners, [1.92, 0.96] * 2), found.boxes, atol=1e-2)
    assert regions[0] == {
        "type": "rectanglelabels",
        "from_name": "boxes",
        "to_name": "picture",
        "original_width": 192,
        "original_height": 96,
        "image_rotation": 0,
        "score": pytest.approx(found.scores[0]),
    }
    assert prediction["score"] == pytest.approx(found.scores.mean(), abs=1e-4)
    assert (
        prediction["model_version"]
        == client.post("/label-studio/setup", json={"schema": BOTH}).json()["model_version"]
    )


def test_a_class_with_no_label_is_left_out(client):
    [[prediction]] = predict(client, task(0), interface=INTERFACE.format('<Label value="red"/>')).json()[
        "results"
    ]
    assert {region["value"]["rectanglelabels"][0] for region in prediction["result"]} == {"red"}


def test_the_address_in_a_request_is_not_fetched(client, studio):
    studio.asked.clear()
    assert predict(client, task(0, f"{studio.url}/data/named-by-the-request")).is_success
    assert studio.asked == ["/api/token/refresh/", "/api/tasks/", "/data/photo"]


@pytest.mark.parametrize(
    ("wanted", "status", "cause"),
    [
        (task(1), 424, "answered 307"),
        (task(2), 413, "0.2 MB"),
        (task(3), 422, "no other host"),
        (task(0, created_at="2020-01-01T00:00:00Z"), 422, "does not have this task"),
        (task(0, photo=None), 422, "no image under 'photo'"),
        (task(0, photo="data:image/png;base64,a"), 422, "not base64"),
    ],
)
def test_an_image_that_cannot_be_had_costs_only_its_own_prediction(client, studio, wanted, status, cause):
    studio.asked.clear()
    assert_refused(predict(client, wanted), status, cause)
    assert "/data/photo" not in studio.asked
    assert list(map(len, predict(client, wanted, task(0)).json()["results"])) == [0, 1]


def test_many_tasks_get_the_answer_that_has_them_sent_singly(client):
    assert predict(client, *[task(0)] * 17).json() == {"results": [[]]}


@pytest.mark.parametrize(("key", "status"), [("legacy", 200), ("expired", 424)])
def test_other_keys(served, studio, key, status):
    for client in connected(served, studio, key):
        response = predict(client, task(0))
    assert response.status_code == status
    assert key not in response.text


@pytest.mark.parametrize(
    ("interface", "cause"),
    [
        ("<View>", "not XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><View>&b;</View>', "not XML"),
        ("<View/>", "<RectangleLabels>"),
        (INTERFACE.format('<Label value="car"/>'), "red, yellow"),
        (BOTH.replace('threshold="0"', 'threshold="high"'), "from 0 to 1"),
    ],
    ids=range(5),
)
def test_an_interface_that_does_not_fit(client, interface, cause, caplog, own_logging):
    assert_refused(client.post("/label-studio/setup", json={"schema": interface}), 422, cause)
    assert cause in caplog.text


def test_with_no_address_only_embedded_images_work_and_the_version_follows_the_tasks(
    model, photo, monkeypatch
):
    monkeypatch.delenv("LABEL_STUDIO_URL", raising=False)
    embedded = task(0, f"data:image/png;base64,{base64.b64encode(photo).decode()}")
    with client_of(model) as client:
        assert client.get("/label-studio/health").is_success
        assert_refused(predict(client, task(0)), 422, "LABEL_STUDIO_URL")
        [[before]] = predict(client, embedded).json()["results"]
        model.add_task(model.path / "tasks/warm.safetensors", name="again")
        [[after]] = predict(client, embedded).json()["results"]
    assert before["result"]
    assert before["model_version"] != after["model_version"]
