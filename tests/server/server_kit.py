"""Real servers on loopback, and ways to hold their model still."""

import io
import socket
import time
from contextlib import contextmanager
from threading import Event

import httpx2
import numpy as np
from PIL import Image

from det_lynx.server.limits import Limits
from det_lynx.server.serving import serving

PATIENCE = 30  # seconds; only a failing test waits that long


@contextmanager
def client_of(model, *, token=None, fast=False, **limits):
    with (
        serving(model, host="127.0.0.1", port=0, token=token, fast=fast, limits=Limits(**limits)) as server,
        httpx2.Client(base_url=server.url, trust_env=False, timeout=PATIENCE) as client,
    ):
        yield client


def photo_in(squares, number=0):
    return (squares / f"val/val{number}.png").read_bytes()


@contextmanager
def half_sent(client, length, body=b""):
    """A connection on which a request has begun."""
    with socket.create_connection((client.base_url.host, client.base_url.port), PATIENCE) as connection:
        connection.sendall(
            b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (length, body)
        )
        yield connection


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.new("RGB", image) if isinstance(image, tuple) else image).save(file, format, **options)
    return file.getvalue()


def assert_answers(response, result):
    """The response holds what Python found, which is something."""
    assert response.status_code == 200, response.text
    answer, found = response.json(), result.objects
    assert len(found)
    assert answer["image"] == {"width": result.width, "height": result.height}
    rows = answer["predictions"]
    assert [(row["class"], result.classes[row["class_id"]]) for row in rows] == [
        (one, one) for one in found.labels
    ]
    centres, sizes = (np.array([[row[a], row[b]] for row in rows]) for a, b in ("xy", ("width", "height")))
    np.testing.assert_allclose(np.hstack([centres - sizes / 2, centres + sizes / 2]), found.boxes, atol=1e-2)
    np.testing.assert_allclose([row["confidence"] for row in rows], found.scores, atol=1e-4)


def assert_refused(response, status, cause):
    assert (response.status_code, list(response.json())) == (status, ["detail"]), response.text
    assert cause in response.json()["detail"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def held(model):
    """`model.stream` waits until the block ends. Yields the list of each call's images."""
    calls, released, stream = [], Event(), model.stream

    def waiting(images, **options):
        calls.append(images)
        assert released.wait(PATIENCE)
        return stream(images, **options)

    model.stream = waiting
    try:
        yield calls
    finally:
        released.set()
