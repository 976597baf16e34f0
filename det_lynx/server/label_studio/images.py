"""A task's image. Label Studio sends only its address, and an address in a request is never fetched.

The Label Studio that the server was started with is asked for the task by number, and then for its image.
"""

import base64
import json
import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import httpx2
from pydantic import BaseModel

from det_lynx.errors import LynxError
from det_lynx.server.limits import Limits
from det_lynx.server.refusals import Refusal


class LabellingTask(BaseModel):
    """One item to label, which Label Studio calls a task."""

    id: int
    project: int
    created_at: datetime
    data: dict[str, Any]


class _Page(BaseModel):
    tasks: list[LabellingTask]


class _Grant(BaseModel):
    access: str


@dataclass(frozen=True)
class LabelStudio:
    """The one host that the server contacts, if its operator names it."""

    url: httpx2.URL
    key: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self | None:
        url, key = (os.environ.get(f"LABEL_STUDIO_{name}", "").strip() for name in ("URL", "API_KEY"))
        if not (url and key):
            return None
        try:
            base = httpx2.URL(f"{url.rstrip('/')}/")
        except httpx2.InvalidURL:
            base = httpx2.URL()
        if not (base.scheme in ("http", "https") and base.host):
            raise LynxError("LABEL_STUDIO_URL is an address such as http://localhost:8080.")
        return cls(base, key)

    async def image(self, task: LabellingTask, data_key: str, limits: Limits) -> bytes:
        try:
            # With no proxy and no redirect, the key reaches no other host.
            async with httpx2.AsyncClient(
                base_url=self.url, trust_env=False, follow_redirects=False, timeout=limits.upload_seconds
            ) as client:
                client.headers["Authorization"] = await self._authorization(client)
                address = self._own_address((await _stored(client, task)).data.get(data_key))
                return await _download(client, address, limits)
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            hint = " Check LABEL_STUDIO_API_KEY." if status in (400, 401) else ""
            raise Refusal(424, f"Label Studio answered {status} when asked for the image.{hint}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            kind = type(error).__name__
            raise Refusal(424, f"No usable answer came from LABEL_STUDIO_URL ({kind}).") from None

    async def _authorization(self, client: httpx2.AsyncClient) -> str:
        if "." not in self.key:  # a legacy token; a personal one is a JWT, which buys a short-lived one
            return f"Token {self.key}"
        response = await client.post("api/token/refresh/", json={"refresh": self.key})
        return f"Bearer {_Grant.model_validate_json(response.raise_for_status().content).access}"

    def _own_address(self, value: object) -> httpx2.URL:
        if isinstance(value, str):
            address = self.url.join(value)
            if (address.scheme, address.netloc) == (self.url.scheme, self.url.netloc):
                return address
        raise Refusal(422, "The image is not at LABEL_STUDIO_URL, and no other host is contacted.")


async def image_of(task: LabellingTask, data_key: str, source: LabelStudio | None, limits: Limits) -> bytes:
    value = task.data.get(data_key)
    if not isinstance(value, str):
        raise Refusal(422, f"The task's data has no image under {data_key!r}.")
    if value.startswith("data:"):
        try:
            return base64.b64decode(value.partition(";base64,")[2])
        except ValueError:
            raise Refusal(422, "The image's data: address is not base64.") from None
    if source is None:
        raise Refusal(422, "To get images, start the server with LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.")
    return await source.image(task, data_key, limits)


async def _stored(client: httpx2.AsyncClient, task: LabellingTask) -> LabellingTask:
    # Asked in any other way for a task with no prediction, Label Studio asks us for one first, without end.
    query = json.dumps({"selectedItems": {"all": False, "included": [task.id]}})
    response = await client.get("api/tasks/", params={"project": task.project, "review": 1, "query": query})
    for stored in _Page.model_validate_json(response.raise_for_status().content).tasks:
        if (stored.id, stored.created_at) == (task.id, task.created_at):  # another one has the same numbers
            return stored
    raise Refusal(422, "The Label Studio at LABEL_STUDIO_URL does not have this task.")


async def _download(client: httpx2.AsyncClient, address: httpx2.URL, limits: Limits) -> bytes:
    content = bytearray()
    async with client.stream("GET", address) as response:
        async for chunk in response.raise_for_status().aiter_bytes():
            content += chunk
            if len(content) > limits.body_bytes:
                raise limits.too_large()
    return bytes(content)
