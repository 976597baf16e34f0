"""The commands that keep running until they are stopped."""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from det_lynx.cli.arguments import ModelPath, Settings, open_model, stopping_is_success
from det_lynx.data.extras import needing_extra

if TYPE_CHECKING:
    pass

app = Typer()


@app.command()
def serve(
    model: ModelPath,
    settings: Settings = None,
    host: Annotated[
        str, Option(help="The address to listen on. Beyond loopback, give a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    token: Annotated[str | None, Option(envvar="DET_LYNX_TOKEN", help="What clients must send.")] = None,
) -> None:
    """Answer requests for detections over HTTP."""
    with needing_extra("serve", "The server"):
        from det_lynx.server.serving import serving

    opened = open_model(model, settings, "serve")
    with stopping_is_success(), serving(opened, host=host, port=port, token=token) as server:
        print(f"Ready at {server.url}, with its manual at /docs. Ctrl-C stops it.", flush=True)
        server.wait()
