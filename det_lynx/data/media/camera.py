"""A webcam or a network camera, read so that a slow consumer gets the newest frame and never a backlog."""

import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import av
from av.container import InputContainer

from det_lynx.data.media.addresses import CameraAddress
from det_lynx.data.media.decoding import TICK, Pictures, Timeline
from det_lynx.data.media.frames import Clip, Frame, Moment
from det_lynx.errors import LynxError
from det_lynx.progress import log

TIMEOUT = 10.0  # seconds of silence after which a camera is taken to be gone
RETRY_DELAY = 1.0  # seconds
_RTSP = {
    "rtsp_transport": "tcp",  # UDP loses packets, which smears the picture
    "allowed_media_types": "video",
    "analyzeduration": "500000",  # microseconds; the first frame waits for this
}


class _Shot(NamedTuple):
    """A frame as it was decoded. Most are dropped, so only those that are taken are converted."""

    frame: av.VideoFrame
    pictures: Pictures
    moment: Moment


def camera_frames(address: CameraAddress) -> Generator[Frame]:
    """The newest frame, each time that one is asked for, without end. The first connection must succeed."""
    receiver = _Receiver(address)
    receiver.start()
    try:
        while True:
            frame, pictures, moment = receiver.take()
            yield Frame.at(moment, pictures.upright(frame))
    finally:
        receiver.stop()


class _Receiver(threading.Thread):
    """Decodes every frame, as each builds on those before it, and keeps the last."""

    def __init__(self, address: CameraAddress) -> None:
        super().__init__(name=address.name, daemon=True)
        self._address = address
        self._newest: _Shot | Exception | None = None
        self._arrival, self._stopping = threading.Condition(), threading.Event()

    def take(self) -> _Shot:
        with self._arrival:
            while self._newest is None:
                self._arrival.wait(0.5)  # on Windows, Ctrl-C cannot end a wait without a limit
            newest, self._newest = self._newest, None
        if isinstance(newest, Exception):
            raise newest
        return newest

    def stop(self) -> None:
        self._stopping.set()
        if not sys.is_finalizing():  # a program may end without closing its stream
            self.join(1)  # enough to release a camera that is sending; a silent one times out later

    def run(self) -> None:
        try:
            for shot in self._shots():
                self._offer(shot)
        except Exception as error:
            self._offer(error)

    def _offer(self, newest: _Shot | Exception) -> None:
        with self._arrival:
            self._newest = newest
            self._arrival.notify()

    def _shots(self) -> Iterator[_Shot]:
        """One count of frames and one clock, through any number of connections."""
        name, indices = self._address.name, count()
        last: Moment | None = None
        began = 0.0
        while not self._stopping.is_set():
            offset, reason = None, "no picture came"
            try:
                for frame, pictures, seconds in self._connection():
                    if last is None:
                        clip = Clip(name, self._address.stem, pictures.fps, None)
                        began, offset = time.monotonic(), 0.0
                    elif offset is None:
                        log.warning("%s is back.", name)
                        offset = max(time.monotonic() - began, last.time + TICK)
                    last, reason = Moment(clip, next(indices), round(offset + seconds, 6)), "the stream ended"
                    yield _Shot(frame, pictures, last)
            except av.FFmpegError as error:
                reason = error.strerror or reason  # the error itself holds the address, with its password
            except LynxError:
                reason = "it has no video that can be decoded"
            if last is None:
                raise LynxError(f"{name}: the camera cannot be read ({reason}).")
            if offset is not None and not self._stopping.is_set():
                log.warning("Lost %s (%s). Reconnecting.", name, reason)
            self._stopping.wait(RETRY_DELAY)

    def _connection(self) -> Iterator[tuple[av.VideoFrame, Pictures, float]]:
        with _open(self._address.target) as container:
            pictures, timeline = Pictures(container, self._address.name), Timeline(container)
            for packet in container.demux(pictures.stream):
                if self._stopping.is_set():
                    return
                with suppress(av.InvalidDataError):  # as is every frame before the first key frame
                    for frame in packet.decode():
                        yield frame, pictures, timeline.place(frame, 1 / pictures.fps)


def _open(target: int | str) -> InputContainer:
    if isinstance(target, str) and target.startswith("rtsp"):
        return av.open(target, format="rtsp", container_options=_RTSP, timeout=TIMEOUT)
    device, driver, options = _webcam(target)
    return av.open(device, format=driver, container_options=options, timeout=TIMEOUT)


def _webcam(target: int | str) -> tuple[str, str, dict[str, str]]:
    """A device's name, FFmpeg's driver for it on this system, and that driver's options."""
    if sys.platform == "darwin":
        return f"{target}:none", "avfoundation", {"framerate": "30"}  # few cameras offer its default, 29.97
    if sys.platform == "win32":
        cameras = [one.name for one in av.enumerate_input_devices("dshow") if "video" in one.media_types]
        return f"video={dict(enumerate(cameras)).get(int(target), target)}", "dshow", {}
    return f"/dev/video{target}" if isinstance(target, int) else target, "v4l2", {}
