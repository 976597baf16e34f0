"""Real studios on loopback, and the true boxes that a user would draw."""

import time
from contextlib import contextmanager

import httpx2

from det_lynx.data.formats.opening import open_dataset
from det_lynx.studio.app import studio

PATIENCE = 60  # seconds; only a failing test waits that long


class Client(httpx2.Client):
    """Calls the routes as the page does."""

    def __init__(self, url):
        self.page_url, (address, _, token) = url, url.partition("/#token=")
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{address}/api", headers=headers, trust_env=False, timeout=PATIENCE)

    def ask(self, route, **query):
        return self.get(route, params=query).raise_for_status().json()

    def choose(self, **change):
        self.patch("choices", json=change).raise_for_status()

    def save(self, name, boxes, *, done=True, revision=None):
        revision = self.ask("labels", name=name)["revision"] if revision is None else revision
        body = {"labels": {"boxes": boxes, "done": done}, "revision": revision}
        return self.put("labels", params={"name": name}, json=body)

    def save_all(self, truth):
        for name, boxes in truth.items():
            self.save(name, boxes).raise_for_status()

    def ended(self, job):
        """The overview, once the job has ended."""
        deadline = time.monotonic() + PATIENCE
        while (overview := self.ask("overview"))[job]["phase"] in ("running", "cancelling"):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return overview

    def learn(self, **query):
        self.post("learning", params=query).raise_for_status()
        return self.ended("learning")


@contextmanager
def client_of(model, folder, *, port=0, **options):
    with studio(model, folder, port=port, **options) as server, Client(server.url) as client:
        yield client


def box(label, *corners):
    return {"label": label, "corners": list(corners), "rest": {}}


def boxes_in(data):
    """By image, as `learn` reads them."""
    return {
        sample.name: [
            box(label, *corners)
            for label, corners in zip(sample.objects.labels, sample.objects.boxes.tolist(), strict=True)
        ]
        for split in open_dataset(data).splits.values()
        for sample in split
    }


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_refused(response, status, cause):
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
