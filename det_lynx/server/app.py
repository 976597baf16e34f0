"""The routes, and the page that describes them."""

from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from det_lynx.server.guards import NO_TELEMETRY, Access, guard
from det_lynx.server.label_studio.images import LabelStudio
from det_lynx.server.label_studio.routes import label_studio_routes
from det_lynx.server.queueing import QUEUE_REFUSALS, queued_route
from det_lynx.server.refusals import documented
from det_lynx.server.schema import Detections, Options, Status, Task, Tasks
from det_lynx.server.served_model import ServedModel
from det_lynx.server.uploads import uploaded_image

_PUBLIC = ("/health", "/ready", "/docs", "/openapi.json")
_NOT_READY = {503: "The model is loading, or cannot run."}
_DETECT_REFUSALS = QUEUE_REFUSALS | {
    409: "The model has no tasks, and no prompt was given.",
    415: "The body is not an image.",
    422: "A parameter is wrong, or the image is damaged.",
}
_FILE = {"type": "string", "format": "binary"}
_IMAGE_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "properties": {"file": _FILE},
                "required": ["file"],
                "additionalProperties": False,
            }
        },
    },
}


def create_app(model: ServedModel, access: Access, label_studio: LabelStudio | None) -> FastAPI:
    app = FastAPIOffline(
        title="det-lynx",
        version=version("det-lynx"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_oauth2_redirect_url="/docs/oauth2-redirect",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        responses=documented({403: "The Host or the Origin is not this server's."}),
        telemetry=NO_TELEMETRY,
    )
    guard(app, access, model.limits, public=_PUBLIC, inline_scripts=True)  # /docs starts with one
    # The guard checks the token. This only describes it, and gives the page its Authorize button.
    described_token = [Depends(HTTPBearer(auto_error=False))] if access.token else []
    refusals, queue = (
        documented({401: "The token is missing or wrong."} | _NOT_READY),
        queued_route(model.limits),
    )
    for router in (_detection(model, queue), _tasks(model), label_studio_routes(model, label_studio, queue)):
        app.include_router(router, dependencies=described_token, responses=refusals)
    app.include_router(_probes(model))
    return app


def _detection(model: ServedModel, queue: type[APIRoute]) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Detection"], route_class=queue)

    @router.post(
        "/detect", responses=documented(_DETECT_REFUSALS), openapi_extra={"requestBody": _IMAGE_BODY}
    )
    async def detect(request: Request, options: Annotated[Options, Query()]) -> Detections:
        """Find the objects in one image."""
        return Detections.of(await model.detect(await uploaded_image(request), options))

    return router


def _tasks(model: ServedModel) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Detection"])

    @router.get("/tasks")
    def list_tasks() -> Tasks:
        """The tasks that the model has now, and their classes."""
        return Tasks(tasks=[Task(name=task.name, classes=list(task.classes)) for task in model.tasks()])

    return router


def _probes(model: ServedModel) -> APIRouter:
    router = APIRouter(tags=["Probes"])

    @router.get("/health")
    async def health() -> Status:
        """Passes while the process answers."""
        return Status()

    @router.get("/ready", responses=documented(_NOT_READY))
    def ready() -> Status:
        """Passes when the model has loaded and its tasks can run."""
        model.check_ready()
        return Status()

    return router
