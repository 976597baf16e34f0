import logging
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from server_kit import PATIENCE, assert_answers, photo_in, wait_until

from det_lynx.cli import main

pytestmark = pytest.mark.usefixtures("own_logging")


def test_it_serves_on_loopback_keeps_its_token_and_stops_cleanly(
    model, runtime_arguments, squares, monkeypatch, capsys, caplog
):
    token, photo, said = "k3pt-qu1et", photo_in(squares), []
    monkeypatch.setenv("DET_LYNX_TOKEN", token)
    caplog.set_level(logging.INFO, "uvicorn")

    def has_spoken():
        said.extend(capsys.readouterr())
        return "Ready" in "".join(said)

    def call_and_stop():
        wait_until(has_spoken)
        try:
            url = re.search(r"Ready at (http://127\.0\.0\.1:\d+)", "".join(said))[1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
                assert client.post(f"/v1/detect?token={token}", content=photo).status_code == 401
                return client.post("/v1/detect", content=photo, headers={"Authorization": f"Bearer {token}"})
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    [expected] = model.predict(photo)
    with ThreadPoolExecutor(1) as pool, pytest.raises(SystemExit, match=r"^0$"):
        answer = pool.submit(call_and_stop)
        main(["serve", str(model.path), "--port=0", *runtime_arguments])
    assert_answers(answer.result(), expected)
    assert "Finished server process" in caplog.text
    assert token not in "".join([*said, *capsys.readouterr(), caplog.text])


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
