import subprocess
import sys
import time
import traceback
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path

import pytest
from camera_server import FPS, PASSWORD, Camera
from films import number_of

from det_lynx.data.media import camera as cameras
from det_lynx.data.media.addresses import camera_address
from det_lynx.data.media.sources import open_source
from det_lynx.errors import LynxError


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setattr(cameras, "RETRY_DELAY", 0.02)
    with Camera() as server:
        yield server


@pytest.fixture
def frames(camera):
    with closing(iter(open_source(camera.address))) as stream:
        yield stream


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_slow_reader_gets_the_newest_frame(camera, frames):
    next(frames)
    for _ in range(3):
        before = camera.sent
        wait_until(lambda: camera.sent >= before + 20)  # noqa: B023
        frame = next(frames)
        assert frame.moment.index > before + 10
        assert number_of(frame.image) == frame.moment.index % 25
        assert frame.moment.time == pytest.approx(frame.moment.index / FPS, abs=0.03)


@pytest.mark.parametrize(("switch", "broken"), [("is_on", False), ("is_frozen", True)])
def test_a_camera_that_hangs_up_or_falls_silent_is_reconnected(camera, monkeypatch, caplog, switch, broken):
    monkeypatch.setattr(cameras, "TIMEOUT", 1.0)
    with closing(iter(open_source(camera.address))) as frames:
        taken = [next(frames)]
        setattr(camera, switch, broken)
        wait_until(lambda: "Reconnecting" in caplog.text)
        time.sleep(0.1)
        setattr(camera, switch, not broken)
        taken += islice(frames, 4)
    assert all(a.moment.index < b.moment.index and a.moment.time < b.moment.time for a, b in pairwise(taken))
    assert len({frame.moment.clip for frame in taken}) == 1
    assert caplog.text.count(f"Lost {camera.name}") == caplog.text.count(f"{camera.name} is back") == 1
    assert PASSWORD not in caplog.text + repr(taken)


def test_closing_the_stream_releases_the_camera(camera, frames):
    next(frames)
    assert camera.viewers == 1
    frames.close()
    wait_until(lambda: camera.viewers == 0)


def test_a_program_may_end_with_its_stream_open(camera):
    script = (
        "import sys, det_lynx.data.media.sources as s; kept = iter(s.open_source(sys.argv[1])); next(kept)"
    )
    done = subprocess.run([sys.executable, "-c", script, camera.address], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_first_connection_that_fails_is_an_error_without_the_password(camera, capfd):
    address = camera.address.replace("admin", "guest")
    with pytest.raises(LynxError, match=f"^{camera.name}: .*401") as raised:
        list(open_source(address))
    assert raised.value.__context__ is None
    assert PASSWORD not in "".join([*traceback.format_exception(raised.value), *capfd.readouterr()])


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:s3cret@127.0.0.1:9/live",
        " RTSP://admin:s3@cret@127.0.0.1:9\n",
        "rtsp://127.0.0.1:9/user=admin&password=s3cret&channel=1",
        "rtsp://127.0.0.1:9?password=s3cret",
    ],
)
def test_a_cameras_name_is_its_host(address):
    found = camera_address(address)
    assert (found.name, found.stem) == ("rtsp://127.0.0.1:9", "rtsp-127.0.0.1-9")
    assert "cret" not in repr(found)


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin:s3/cret@127.0.0.1:9/live",
        "rtsp://admin:12#cret@127.0.0.1:9/live",
        "rtsp://admin:s3cret/live",
        "rtsp:/admin:s3cret@127.0.0.1:9",
        "rstp://admin:s3cret@127.0.0.1:9",
        Path("rtsp://admin:s3cret@127.0.0.1:9"),
        ["rtsp://admin:s3cret@127.0.0.1:9", "photo.jpg"],
    ],
)
def test_a_mistaken_address_is_refused_and_not_repeated(source):
    with pytest.raises(LynxError, match="rtsp://") as raised:
        open_source(source)
    assert "cret" not in str(raised.value)


def test_a_webcam_is_read_through_ffmpegs_devices(monkeypatch):
    monkeypatch.setattr(cameras, "_webcam", lambda number: (f"color=red:64x{number}0,realtime", "lavfi", {}))
    with closing(iter(open_source(4))) as frames:
        first, second = islice(frames, 2)
    assert (first.moment.clip.name, first.image.size) == ("webcam 4", (64, 40))
    assert first.image.getpixel((0, 0))[0] > 250 and first.moment.time < second.moment.time


def test_a_missing_webcam_is_named():
    with pytest.raises(LynxError, match="webcam 9999: the camera cannot be read"):
        list(open_source(9999))
