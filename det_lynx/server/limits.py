"""What a request may ask of the server. docs/server.md states the defaults."""

from dataclasses import dataclass

from det_lynx.server.refusals import Refusal

MAX_PROMPTS = 32  # in one request: each new one costs a pass of the text tower
MAX_PROMPT_LENGTH = 200


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on memory and waiting."""

    body_bytes: int = 32_000_000
    pixels: int = 64_000_000  # phones take 48 or 50 million in their full-size modes
    queue: int = 32  # requests that are being uploaded, waiting or running
    upload_seconds: float = 60  # or a stalled client would keep its place in the queue

    def too_large(self) -> Refusal:
        return Refusal(413, f"The body is over the limit of {self.body_bytes / 1e6:g} MB.")
