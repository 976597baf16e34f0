import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pillow_heif import from_pillow
from server_kit import assert_answers, assert_refused, client_of, encoded, photo_in

from det_lynx import Model


@pytest.fixture(scope="module")
def served(taught, settings):
    return Model(taught, settings)


@pytest.fixture(scope="module")
def client(served):
    with client_of(served) as client:
        yield client


@pytest.fixture
def photo(squares):
    return photo_in(squares)


@pytest.mark.parametrize(
    "kind", [None, "image/jpeg", "application/x-www-form-urlencoded", "application/json"]
)
def test_a_body_is_an_image_whatever_it_claims(client, served, photo, kind):
    response = client.post("/v1/detect", content=photo, headers={"Content-Type": kind} if kind else {})
    assert_answers(response, *served.predict(photo))


def test_an_upload_and_its_name_is_no_path(client, served, photo, squares):
    response = client.post("/v1/detect", files={"image": (str(squares / "val/val1.png"), photo)})
    assert_answers(response, *served.predict(photo))


@pytest.mark.parametrize(
    "options",
    [{"threshold": 0}, {"tasks": ["WARM"]}, {"prompts": ["a, b", "<é>"], "threshold": 0}],
    ids=str,
)
def test_parameters_act_as_in_python(client, served, photo, options):
    assert_answers(
        client.post("/v1/detect", content=photo, params=options), *served.predict(photo, **options)
    )


def test_boxes_are_in_the_upright_image(client, served, squares):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(Image.open(squares / "val/val0.png").resize((96, 120)), "JPEG", exif=exif)
    response = client.post("/v1/detect?threshold=0", content=sideways)
    assert response.json()["image"] == {"width": 120, "height": 96}
    assert_answers(response, *served.predict(sideways, threshold=0))


@pytest.mark.parametrize("format", ["WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "HEIC"])
def test_every_format_that_predict_reads(client, format):
    if format == "HEIC":
        from_pillow(Image.new("RGB", (40, 30))).save(file := io.BytesIO())
    content = file.getvalue() if format == "HEIC" else encoded((40, 30), format)
    assert client.post("/v1/detect", content=content).json()["image"] == {"width": 40, "height": 30}


@pytest.mark.parametrize("threshold", [0, 1])
def test_supervision_reads_the_answer(client, served, photo, threshold):
    from supervision import Detections

    read = Detections.from_inference(client.post(f"/v1/detect?threshold={threshold}", content=photo).json())
    own = served.predict(photo, threshold=threshold)[0].to_supervision()
    assert bool(len(read)) == (threshold == 0)
    np.testing.assert_allclose(read.xyxy, own.xyxy, atol=1e-2)
    assert read.class_id.tolist() == own.class_id.tolist()
    assert read["class_name"].tolist() == own["class_name"].tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": 1.5}, "threshold"),
        ({"threshold": "nan"}, "threshold"),
        ({"treshold": 0.5}, "treshold"),
        ({"tasks": "../cold"}, "There is no task '../cold'. The tasks: warm."),
        ({"prompts": " "}, "blank"),
        ({"prompts": "/photos/cat.jpg"}, "'/photos/cat.jpg' is a file's name"),
        ({"prompts": "long " * 30}, "Shorten it"),
        ({"prompts": "x" * 201}, "200 characters"),
        ({"prompts": list(map(str, range(33)))}, "32 items"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_parameters(client, served, photo, options, cause):
    response = client.post("/v1/detect", content=photo, params=options)
    assert_refused(response, 422, cause)
    assert str(served.path) not in response.text


def test_bad_bodies(client, photo, squares):
    def post(**request):
        return client.post("/v1/detect", **request)

    assert_refused(post(), 422, "no image")
    assert_refused(post(content=photo[: len(photo) // 2]), 422, "cut short")
    assert_refused(post(content=photo[:12]), 422, "The image")
    assert_refused(post(content=str(squares / "val/val0.png")), 415, "JPEG, PNG")
    assert_refused(post(content=str(client.base_url.join("/docs/static/favicon.png"))), 415, "JPEG, PNG")
    assert_refused(post(content=encoded((8, 8), "EPS")), 415, "JPEG, PNG")
    assert_refused(post(files={"file": photo}, data={"threshold": "0.5"}), 422, "after `?`")
    assert_refused(post(files={"one": photo, "two": photo}), 400, "Too many files")
    assert_refused(post(content=photo, headers={"Content-Type": "multipart/form-data"}), 400, "boundary")


def test_the_manuals_client(client, served, photo, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/server.md").read_text(encoding="utf-8")
    [snippet] = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    Path("photo.jpg").write_bytes(photo)
    exec(snippet.replace("http://127.0.0.1:8000", str(client.base_url)), {})
    assert served.predict(photo)[0].objects.labels[0] in capsys.readouterr().out


def test_a_classifier_is_served_too(vit, colours, photo, tmp_path):
    runtime = {"base": str(vit), "runtime.engine": "torch"}
    small = {"size": 32, "adapter.blocks": 1, "data.root": colours, "data.tasks": 2, "output": tmp_path}
    Model.classify("cifar100_10task.yaml", runtime | small)
    classifier = Model(tmp_path / "model", runtime)
    with client_of(classifier) as client:
        assert_answers(client.post("/v1/detect", content=photo), *classifier.predict(photo))
        refused = client.post("/v1/detect?prompts=cat", content=photo)
    assert_refused(refused, 422, "The model is a classifier")


def test_the_list_of_tasks(client):
    assert client.get("/v1/tasks").json() == {"tasks": [{"name": "warm", "classes": ["red", "yellow"]}]}


def test_the_manual_loads_nothing_from_elsewhere(client):
    page = client.get("/docs")
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
    assert len(addresses) == 4
    assert all(re.match(r"/\w", address) and client.get(address).is_success for address in addresses)
    assert page.headers["content-security-policy"].startswith("default-src 'self'")


def test_the_schema_names_the_fields_that_are_sent(client, photo):
    described = client.get("/openapi.json").json()["components"]["schemas"]["Prediction"]["required"]
    [first, *_] = client.post("/v1/detect", content=photo).json()["predictions"]
    assert described == list(first) == ["x", "y", "width", "height", "class", "class_id", "confidence"]


def test_a_fast_server_answers_as_predict_does_and_refuses_prompts(dense_settings, squares, photo, tmp_path):
    model = Model(tmp_path / "model", dense_settings | {"train.steps": 5})
    model.learn(squares, name="quick", fast=True)
    with client_of(model, fast=True) as client:
        [result] = model.predict(photo, threshold=0, fast=True)
        assert_answers(client.post("/v1/detect?threshold=0", content=photo), result)
        assert_refused(client.post("/v1/detect?prompts=cat", content=photo), 422, "--fast")
