"""The commands that keep running until they are stopped."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import det_lynx
from det_lynx.cli.arguments import Fast, ModelPath, Settings, open_model, stopping_is_success
from det_lynx.data.extras import needing_extra

Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]

app = Typer()


@app.command()
def serve(
    model: ModelPath,
    settings: Settings = None,
    host: Annotated[
        str, Option(help="The address to listen on. Beyond loopback, give a token.")
    ] = "127.0.0.1",
    port: Port = 8000,
    token: Annotated[str | None, Option(envvar="DET_LYNX_TOKEN", help="What clients must send.")] = None,
    fast: Fast = False,
) -> None:
    """Answer requests for detections over HTTP."""
    with needing_extra("serve", "The server"):
        from det_lynx.server.serving import serving

    opened = open_model(model, settings, "serve")
    with stopping_is_success(), serving(opened, host=host, port=port, token=token, fast=fast) as server:
        print(f"Ready at {server.url}, with its manual at /docs. Ctrl-C stops it.", flush=True)
        server.wait()


@app.command()
def studio(
    model: ModelPath,
    images: Annotated[Path, Argument(metavar="IMAGES", help="A folder of images, labelled or not.")],
    settings: Settings = None,
    port: Port = 8001,
    fast: Annotated[bool, Option("--fast", help="Learn and suggest with dense heads alone.")] = False,
    browser: Annotated[bool, Option(help="Open the page, if there is a terminal and a screen.")] = True,
) -> None:
    """Label images, learn from them and correct the model, in a browser."""
    with needing_extra("studio", "The studio"):
        from det_lynx.studio.app import studio
        from det_lynx.studio.browser import opened_in_browser

    opened = det_lynx.Model(model, settings or ())
    with stopping_is_success(), studio(opened, images, port=port, fast=fast) as server:
        print(f"The studio is at {server.url}\nThat address is its key. Ctrl-C stops it.", flush=True)
        with opened_in_browser(server.url) if browser else nullcontext():
            server.wait()
