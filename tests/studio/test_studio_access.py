"""Who may use a studio, and what it hands out."""

import re
import subprocess
import sys

import httpx2
import pytest
from studio_kit import PATIENCE, Client, assert_refused, box, client_of

from det_lynx.cli import main
from det_lynx.server.guards import Access
from det_lynx.studio.app import PAGE, create_app
from det_lynx.studio.workspace import Workspace


def test_every_route_needs_this_starts_token(client, new_model, photos):
    paths = create_app(Workspace(new_model, photos, fast=False), Access()).openapi()["paths"]
    routes = [(method, path) for path in paths if path != "/" for method in paths[path]]
    assert len(routes) > 15
    with client_of(new_model, photos) as other:
        for method, path in routes:
            url, token = client.base_url.join(path), other.headers["Authorization"]
            assert client.request(method, url, headers={"Authorization": token}).status_code == 401


@pytest.mark.parametrize("header", [{"Origin": "http://localhost:1"}, {"Host": "elsewhere.example"}])
def test_other_sites_are_refused_even_with_the_token(client, header):
    assert_refused(client.get("images", headers=header), 403, next(iter(header)))


def test_the_page_is_public_and_may_load_only_its_own_files(client):
    page = httpx2.get(client.page_url, trust_env=False)
    assert page.content == (PAGE / "index.html").read_bytes()
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert client.get("picture?name=train0.png").headers["Cache-Control"] == "no-store"


def test_nothing_outside_the_folder_is_served_or_written(client, photos, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (photos / "train0.png").rename(secret := outside / "secret.png")
    (photos / "train0.png").symlink_to(secret)  # after it was listed
    (photos / "linked").symlink_to(outside)
    (photos / "notes.md").write_text("private")
    for name in ("train0.png", "linked/secret.png", "../outside/secret.png", str(secret), "notes.md"):
        for route in ("picture", "thumbnail", "labels", "suggestions"):
            assert_refused(client.get(route, params={"name": name}), 404, "no image")
        assert client.save(name, [box("red", 0, 0, 9, 9)], revision="").status_code == 404
    assert len(client.ask("images")) == 15
    assert "left out: 2" in client.ask("overview")["notices"][0]
    assert_refused(client.get("task", params={"name": "../../outside/secret"}), 422, "not a model")


def test_the_command_prints_its_address_and_stops_cleanly(photos, tmp_path):
    command = [sys.executable, "-m", "det_lynx", "studio", tmp_path / "model", photos, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as studio:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/#token=\S{32}", studio.stdout.readline())[0]
            with Client(url) as client:
                assert len(client.ask("images")) == 16
        finally:
            studio.terminate()
        assert studio.wait(PATIENCE) == 0


def test_mistakes_in_the_command_are_refused(photos, tmp_path, own_logging):
    for model, images, cause in [
        (tmp_path / "model", tmp_path / "missing", "is not a folder"),
        (photos / "train0.png", photos, "is a file"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            main(["studio", str(model), str(images), "--port=0"])
