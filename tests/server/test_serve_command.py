import os
import re
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
from server_kit import PATIENCE, assert_answers

from det_lynx.cli import main

pytestmark = pytest.mark.usefixtures("own_logging")


def test_it_serves_on_loopback_keeps_its_token_and_stops_cleanly(model, runtime_arguments, squares):
    token, photo = "k3pt-qu1et", (squares / "val/val0.png").read_bytes()
    command = [sys.executable, "-m", "det_lynx", "serve", model.path, "--port=0", *runtime_arguments]
    with subprocess.Popen(
        command,
        env=os.environ | {"DET_LYNX_TOKEN": token},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            said = server.stdout.readline()
            url = re.match(r"Ready at (http://127\.0\.0\.1:\d+)", said)[1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
                assert client.post(f"/v1/detect?token={token}", content=photo).status_code == 401
                answer = client.post(
                    "/v1/detect", content=photo, headers={"Authorization": f"Bearer {token}"}
                )
            server.send_signal(signal.SIGTERM)
            said += server.communicate(timeout=PATIENCE)[0]
        finally:
            server.kill()
    assert_answers(answer, *model.predict(photo))
    assert server.returncode == 0
    assert token not in said
    assert "Traceback" not in said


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
