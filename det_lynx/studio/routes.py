"""What the page asks for. These routes are the page's own, and may change with it."""

import asyncio
import base64
import tempfile
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel
from starlette.background import BackgroundTask

from det_lynx.data.media.images import load_image
from det_lynx.server.limits import Limits
from det_lynx.server.queueing import queued_route
from det_lynx.server.uploads import check_image
from det_lynx.studio.choices import Change
from det_lynx.studio.images import as_jpeg
from det_lynx.studio.labels import Box, Labels
from det_lynx.studio.reviewer import Review
from det_lynx.studio.suggester import Search, Suggestion
from det_lynx.studio.workspace import ImageRow, Overview, Workspace

TRIAL_SIDE = 2048


class Revised(BaseModel):
    """Labels, and the revision of the file that they are based on."""

    labels: Labels
    revision: str


class Stored(Revised):
    """An image's labels, and its upright size."""

    width: int
    height: int


class Trial(BaseModel):
    """A photo that was dropped in, as a JPEG in Base64, and what the model finds in it."""

    picture: str
    width: int
    height: int
    found: list[Suggestion]


def labelling_routes(workspace: Workspace) -> APIRouter:
    router, images, store = APIRouter(), workspace.images, workspace.store

    @router.get("/overview")
    def overview() -> Overview:
        return workspace.overview()

    @router.patch("/choices")
    def choose(change: Change) -> None:
        if change.task is not None:
            workspace.tasks.check_name(change.task)
        workspace.choices.apply(change)

    @router.get("/images")
    def list_images() -> list[ImageRow]:
        return workspace.image_rows()

    @router.get("/picture")
    def picture(name: str) -> Response:
        return Response(images.picture(name), media_type="image/jpeg")

    @router.get("/thumbnail")
    def thumbnail(name: str) -> Response:
        return Response(images.thumbnail(name), media_type="image/jpeg")

    @router.get("/labels")
    def read_labels(name: str) -> Stored:
        width, height = images.size(name)
        return Stored(**store.read(name)._asdict(), width=width, height=height)

    @router.put("/labels")
    def save_labels(name: str, revised: Revised) -> Revised:
        return Revised(**store.save(name, revised.labels, revised.revision)._asdict())

    @router.get("/export")
    def export(format: Literal["coco", "yolo", "voc"]) -> FileResponse:
        folder = tempfile.TemporaryDirectory(prefix="det-lynx-")  # also goes with its last reference
        archive = workspace.export(format, Path(folder.name))
        return FileResponse(archive, filename=archive.name, background=BackgroundTask(folder.cleanup))

    return router


def suggestion_routes(workspace: Workspace, limits: Limits) -> APIRouter:
    """Queued, so that the work for an image that the page has left is dropped."""
    router, suggester = APIRouter(route_class=queued_route(limits)), workspace.suggester

    @router.get("/suggestions")
    async def suggest(name: str) -> list[Suggestion]:
        path, search = workspace.images.path(name), await asyncio.to_thread(workspace.search)
        return (await asyncio.wrap_future(suggester.submit(path, search))).listed()

    @router.post("/look-alikes")
    def look_alikes(name: str, example: Box) -> list[Suggestion]:
        return suggester.look_alikes(workspace.images.path(name), example).listed()

    @router.post("/trial")
    async def try_photo(request: Request) -> Trial:
        photo = await request.body()

        def run() -> Trial:
            check_image(photo, limits)
            found = suggester.submit(photo, Search.of(workspace.search().tasks))
            image = load_image(photo)
            width, height = image.size
            picture = base64.b64encode(as_jpeg(image, TRIAL_SIDE)).decode()
            return Trial(picture=picture, width=width, height=height, found=found.result().listed())

        return await asyncio.to_thread(run)

    return router


def learning_routes(workspace: Workspace) -> APIRouter:
    router = APIRouter()

    @router.post("/learning")
    def learn(force: bool = False) -> None:
        workspace.start_learning(force=force)

    @router.delete("/learning")
    def cancel_learning() -> None:
        workspace.learning.cancel()

    @router.post("/learning/undo")
    def undo_lesson() -> None:
        workspace.learning.refuse_if_running()
        workspace.teacher.undo()

    @router.get("/review")
    def review() -> Review:
        return workspace.reviewer.review()

    @router.post("/review")
    def start_review() -> None:
        workspace.start_review()

    @router.delete("/review")
    def cancel_review() -> None:
        workspace.reviewing.cancel()

    return router


def task_routes(workspace: Workspace) -> APIRouter:
    router = APIRouter()

    @router.get("/task")
    def download_task(name: str) -> Response:
        return Response(workspace.tasks.content(name), media_type="application/octet-stream")

    @router.post("/task")
    async def add_task(request: Request) -> str:
        return await asyncio.to_thread(workspace.tasks.add, await request.body())

    @router.delete("/task")
    def remove_task(name: str) -> None:
        workspace.model.remove_task(name)

    @router.post("/task/undo")
    def restore_task(name: str) -> None:
        workspace.model.undo_task(name)

    return router
