"""Taking an image from a request, and judging it without decoding it."""

import re

from fastapi import Request
from starlette.datastructures import UploadFile

from det_lynx.data.media.images import read_header
from det_lynx.errors import LynxError
from det_lynx.server.limits import Limits
from det_lynx.server.refusals import Refusal

# Pillow opens many more. It hands PostScript to Ghostscript, and decodes an icon before it tells the size.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "AVIF, HEIC": rb"\x00\x00..ftyp",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "JPEG 2000": rb"\x00\x00\x00\x0cjP  ",
    "PNM": rb"P[1-6]\s",
}
_KNOWN_FORMAT = re.compile(b"|".join(_SIGNATURES.values()), re.DOTALL)


def check_image(content: bytes, limits: Limits) -> None:
    if not content:
        raise Refusal(422, "There is no image. Send its bytes as the body, or as a multipart upload.")
    if not _KNOWN_FORMAT.match(content):
        raise Refusal(415, f"These bytes are no image in one of the formats {', '.join(_SIGNATURES)}.")
    try:
        width, height, _ = read_header(content)
    except LynxError as error:
        raise Refusal(422, str(error)) from None
    if width * height > limits.pixels:
        limit = f"{limits.pixels / 1e6:g} megapixels"
        raise Refusal(413, f"The image is {width} × {height}, which is over the limit of {limit}.")


async def uploaded_image(request: Request) -> bytes:
    """The one file of a multipart form, or else the body, whatever type it claims to be."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await request.body()
    async with request.form(max_files=1, max_fields=8) as form:
        match form.multi_items():
            case [(_, UploadFile() as file)]:
                return await file.read()
    raise Refusal(422, "A form holds one file and nothing else. Parameters go in the address, after `?`.")
