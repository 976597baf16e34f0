import os
import re
import socket
import subprocess
import sys

import httpx2
import pytest
from server_kit import PATIENCE, assert_answers, photo_in

from det_lynx.cli import main

pytestmark = pytest.mark.usefixtures("own_logging")


def test_it_serves_on_loopback_keeps_its_token_and_stops_cleanly(model, runtime_arguments, squares):
    token, photo = "k3pt-qu1et", photo_in(squares)
    command = [sys.executable, "-m", "det_lynx", "serve", model.path, "--port=0", *runtime_arguments]
    environment = os.environ | {"DET_LYNX_TOKEN": token}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            ready = server.stdout.readline()
            url = re.search(r"Ready at (http://127\.0\.0\.1:\d+)", ready)[1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
                assert client.post(f"/v1/detect?token={token}", content=photo).status_code == 401
                answer = client.post(
                    "/v1/detect", content=photo, headers={"Authorization": f"Bearer {token}"}
                )
        finally:
            server.terminate()
        said = server.communicate(timeout=PATIENCE)
    assert server.returncode == 0
    assert_answers(answer, model.predict(photo)[0])
    assert token not in "".join([ready, *said])


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["train.steps=5"], "serve does not use the setting train.steps"),
        (["--host=0.0.0.0"], "set DET_LYNX_TOKEN"),
        (["--token="], "A token is"),
        (["--token=two words"], "A token is"),
    ],
)
def test_mistakes_are_refused(taught, monkeypatch, more, cause):
    monkeypatch.delenv("DET_LYNX_TOKEN", raising=False)
    with pytest.raises(SystemExit, match=cause):
        main(["serve", str(taught), "--port=0", *more])


def test_a_missing_model_ends_the_server(tmp_path):
    with pytest.raises(SystemExit, match="is not a model folder"):
        main(["serve", str(tmp_path), "--port=0"])


def test_a_taken_port_is_named(taught):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SystemExit, match=rf"Cannot listen on '127.0.0.1', port {port}"):
            main(["serve", str(taught), f"--port={port}"])


def test_a_missing_extra_names_its_command(taught, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("det_lynx.server.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(SystemExit, match=r'needs fastapi.*pip install "\.\[serve\]"'):
        main(["serve", str(taught)])
