"""Telling a camera from a file, and naming it without its password."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from det_lynx.errors import LynxError

_ADDRESS = re.compile(r"\s*([a-z][a-z0-9+]+)://", re.IGNORECASE)
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d+)?")


@dataclass(frozen=True)
class CameraAddress:
    """A webcam's number or device, or an RTSP address. Only `name` may be shown."""

    name: str
    target: int | str = field(repr=False)

    @property
    def stem(self) -> str:
        """The name, as the start of a file's."""
        return re.sub(r"[^\w.]+", "-", self.name).strip("-")


def masked(word: str) -> str:
    """A command's argument, less all that follows the scheme if it is an address."""
    return re.sub(rf"^((--[\w-]+=)?{_ADDRESS.pattern}).*", r"\1...", word, flags=re.IGNORECASE | re.DOTALL)


def camera_address(source: object) -> CameraAddress | None:
    """None for a source that is not a camera."""
    if isinstance(source, int) and not isinstance(source, bool) and source >= 0:
        return CameraAddress(f"webcam {source}", source)
    if not isinstance(source, Path | str):
        return None
    text = str(source)
    if re.match(r"/dev/(video\d+$|v4l/)", text):
        return CameraAddress(text, text)
    if scheme := _ADDRESS.match(text):
        return _network_camera(scheme[1].lower(), text[scheme.end() :].strip())
    if re.match(r"rtsps?:/", text, re.IGNORECASE):
        raise LynxError("A camera's address starts with rtsp://, and in Python it is a str, not a Path.")
    return None


def _network_camera(scheme: str, rest: str) -> CameraAddress:
    """The name leaves out the path too, since some cameras take their password there."""
    if scheme != "rtsp":
        raise LynxError(f"{scheme}:// is not a source. Give a file, or a camera's rtsp:// address.")
    authority = re.split(r"[/?#]", rest)[0]
    host = authority.rpartition("@")[2]
    # With a later @, what looks like the host may be the start of a password that holds a slash.
    if not _HOST.fullmatch(host) or "@" in rest.removeprefix(authority):
        raise LynxError(
            "A camera's address has the form rtsp://user:password@host:port/path. "
            "Elsewhere in it, write @ as %40, and in the password also / as %2F, ? as %3F and # as %23."
        )
    return CameraAddress(f"{scheme}://{host}", f"{scheme}://{rest}")
