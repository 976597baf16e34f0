"""The calls that Label Studio makes: health, setup and predict."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field

from det_lynx.progress import log
from det_lynx.server.label_studio.controls import Control, read_controls
from det_lynx.server.label_studio.images import LabellingTask, LabelStudio, image_of
from det_lynx.server.queueing import QUEUE_REFUSALS
from det_lynx.server.refusals import Refusal, documented
from det_lynx.server.schema import Status
from det_lynx.server.served_model import ServedModel

_INTERFACE = "The labelling interface: XML with a RectangleLabels tag that names a class of the model."
MAX_TASKS_AT_ONCE = 16  # Label Studio waits 100 s for a call, and then drops all of its predictions


class Setup(BaseModel):
    """Comes before each call for predictions."""

    interface: str = Field(alias="schema", description=_INTERFACE)


class Version(BaseModel):
    """Label Studio does not ask again about a task that has a prediction of this version."""

    model_version: str


class PredictionsWanted(BaseModel):
    """Tasks to predict for, and the project's labelling interface."""

    tasks: list[LabellingTask] = Field(min_length=1)
    label_config: str = Field(description=_INTERFACE)


class TaskPrediction(Version):
    """One task's regions, and their mean score."""

    result: list[dict[str, Any]]
    score: float


class Predictions(BaseModel):
    """For each task, its one prediction, or none if its image could not be had."""

    results: list[list[TaskPrediction]]


def label_studio_routes(model: ServedModel, source: LabelStudio | None, queue: type[APIRoute]) -> APIRouter:
    def read(interface: str) -> tuple[list[Control], str]:
        tasks = model.tasks()
        controls = read_controls(
            interface, list(dict.fromkeys(name for one in tasks for name in one.classes))
        )
        facts = [task.model_dump_json() for task in tasks], controls, model.fast
        digest = hashlib.sha256(ascii(facts).encode())
        return controls, f"det-lynx-{digest.hexdigest()[:12]}"

    async def predict_one(task: LabellingTask, controls: list[Control], version: str) -> TaskPrediction:
        regions = []
        for control in controls:
            image = await image_of(task, control.data_key, source, model.limits)
            regions += control.regions(await model.detect(image, control.options))
        score = fmean(region["score"] for region in regions) if regions else 0
        return TaskPrediction(result=regions, score=score, model_version=version)

    queued = APIRouter(
        route_class=queue,
        responses=documented(QUEUE_REFUSALS | {422: "The interface or the task does not fit the model."}),
    )

    @queued.post("/setup")
    def setup(project: Setup) -> Version:
        """Check a labelling interface against the model."""
        with _logged("project"):
            return Version(model_version=read(project.interface)[1])

    @queued.post(
        "/predict",
        responses=documented({415: "The file is not an image.", 424: "Label Studio did not give the image."}),
    )
    async def predict(wanted: PredictionsWanted) -> Predictions:
        """Rectangles for each task. Too many tasks get one empty result, which has them sent one by one."""
        if len(wanted.tasks) > MAX_TASKS_AT_ONCE:
            return Predictions(results=[[]])
        with _logged("request"):
            controls, version = await asyncio.to_thread(read, wanted.label_config)
        results: list[list[TaskPrediction]] = []
        refusals = []
        for task in wanted.tasks:
            try:
                with _logged(f"task {task.id}"):
                    results.append([await predict_one(task, controls, version)])
            except Refusal as refusal:
                results.append([])
                refusals.append(refusal)
        if not any(results):
            raise refusals[0]
        return Predictions(results=results)

    router = APIRouter(prefix="/label-studio", tags=["Label Studio"])

    @router.get("/health")
    def backend_health() -> Status:
        """As /ready, but with the token, so that Label Studio tells of a wrong one."""
        model.check_ready()
        return Status()

    router.include_router(queued)
    return router


@contextmanager
def _logged(what: str) -> Iterator[None]:
    """Label Studio shows a refusal's status and not its cause, and sends its users to our log."""
    try:
        yield
    except Refusal as refusal:
        log.warning("Label Studio's %s was refused: %s", what, refusal.detail)
        raise
