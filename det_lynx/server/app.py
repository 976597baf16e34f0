"""The routes, and the page that describes them."""

from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from det_lynx.server.guards import Access, guard
from det_lynx.server.refusals import documented
from det_lynx.server.schema import Detections, Options, Status, Task, Tasks
from det_lynx.server.served_model import ServedModel
from det_lynx.server.uploads import in_time, uploaded_image, while_connected

_PUBLIC = ("/health", "/ready", "/docs", "/openapi.json")
_NOT_READY = {503: "The model is loading, or cannot run."}
_DETECT_REFUSALS = {
    400: "The multipart form is malformed.",
    408: "The upload took too long.",
    409: "The model has no tasks, and no prompt was given.",
    413: "The body or the image is over its limit.",
    415: "The body is not an image.",
    422: "A parameter is wrong, or the image is damaged.",
    429: "The queue is full.",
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


def create_app(model: ServedModel, access: Access) -> FastAPI:
    app = FastAPIOffline(
        title="det-lynx",
        version=version("det-lynx"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_oauth2_redirect_url="/docs/oauth2-redirect",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        responses=documented({403: "The Host or the Origin is not this server's."}),
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    guard(app, access, model.limits, public=_PUBLIC)
    # The guard checks the token. This only describes it, and gives the page its Authorize button.
    described_token = [Depends(HTTPBearer(auto_error=False))] if access.token else []
    app.include_router(
        _model_routes(model),
        dependencies=described_token,
        responses=documented({401: "The token is missing or wrong."} | _NOT_READY),
    )
    app.include_router(_probes(model))
    return app


def _model_routes(model: ServedModel) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Detection"])

    @router.post(
        "/detect", responses=documented(_DETECT_REFUSALS), openapi_extra={"requestBody": _IMAGE_BODY}
    )
    async def detect(request: Request, options: Annotated[Options, Query()]) -> Detections:
        """Find the objects in one image."""
        with model.places.take():
            async with in_time(model.limits):
                image = await uploaded_image(request)
            return Detections.of(await while_connected(request, model.detect(image, options)))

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
