"""The studio, put together: its page and routes, behind the server's guards."""

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from starlette.staticfiles import StaticFiles

from det_lynx.api import Model
from det_lynx.data.paths import absolute
from det_lynx.errors import LynxError
from det_lynx.server.guards import NO_TELEMETRY, Access, guard
from det_lynx.server.limits import Limits
from det_lynx.server.listening import Listening, listening
from det_lynx.server.refusals import Refusal
from det_lynx.studio.routes import labelling_routes, learning_routes, suggestion_routes, task_routes
from det_lynx.studio.workspace import Workspace

PAGE = Path(__file__).with_name("page")  # built from studio/ by `make page`


def create_app(workspace: Workspace, access: Access) -> FastAPI:
    app, limits = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY), Limits()
    guard(app, access, limits, public=("/", "/assets"), headers={"Cache-Control": "no-store"})
    for router in (
        labelling_routes(workspace),
        suggestion_routes(workspace, limits),
        learning_routes(workspace),
        task_routes(workspace),
    ):
        app.include_router(router, prefix="/api")
    app.mount("/assets", StaticFiles(directory=PAGE / "assets"))

    @app.get("/")
    def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    # Whoever has the token started the studio, so unlike the server's clients they may be told of files.
    @app.exception_handler(LynxError)
    def explain(_: Request, error: LynxError) -> Response:
        return Refusal(422, str(error)).response()

    @app.exception_handler(OSError)
    def explain_disk(_: Request, error: OSError) -> Response:
        return Refusal(
            507, ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
        ).response()

    return app


@contextmanager
def studio(model: Model, images: Path, *, port: int, fast: bool = False) -> Iterator[Listening]:
    """Run for the length of the block. The token is in the address's fragment, which browsers never send."""
    access = Access(token=secrets.token_urlsafe(24))
    with (
        closing(Workspace(model, absolute(images), fast=fast)) as workspace,
        listening(create_app(workspace, access), access, host="127.0.0.1", port=port) as server,
    ):
        yield server._replace(url=f"{server.url}/#token={access.token}")
