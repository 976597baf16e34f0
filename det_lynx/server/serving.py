"""A model's server, put together."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from det_lynx.api import Model
from det_lynx.errors import LynxError
from det_lynx.server.app import create_app
from det_lynx.server.guards import Access
from det_lynx.server.label_studio.images import LabelStudio
from det_lynx.server.limits import Limits
from det_lynx.server.listening import Listening, listening
from det_lynx.server.served_model import ServedModel


@contextmanager
def serving(
    model: Model,
    *,
    host: str,
    port: int,
    token: str | None = None,
    fast: bool = False,
    limits: Limits | None = None,
) -> Iterator[Listening]:
    """Serve for the length of the block, which begins once the model is ready. Probes answer before that."""
    names = os.environ.get("DET_LYNX_HOSTS", "").replace(",", " ").split()
    if names and token is None:
        raise LynxError("DET_LYNX_HOSTS lets other machines in, so set DET_LYNX_TOKEN or give --token.")
    access = Access(token=token, names=[host, *names])
    label_studio = LabelStudio.from_environment()
    with (
        closing(ServedModel(model, limits or Limits(), fast=fast)) as served,
        listening(create_app(served, access, label_studio), access, host=host, port=port) as server,
    ):
        served.load()
        yield server
