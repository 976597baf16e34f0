"""A `Model` for requests: they are batched, they outlast changes of tasks, and its errors become refusals."""

import asyncio
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from PIL import Image

from det_lynx.api import Model
from det_lynx.data.paths import folded
from det_lynx.errors import LynxError
from det_lynx.progress import log
from det_lynx.server.batching import Batcher
from det_lynx.server.limits import Limits
from det_lynx.server.refusals import Refusal
from det_lynx.server.schema import Options
from det_lynx.server.uploads import check_image
from det_lynx.store.task_file import ClassifierInfo, TaskInfo
from det_lynx.workflows.result import Result

ATTEMPTS = 4
_FOLDERS_OF_A_PATH = re.compile(r"(?<![^\s(])(/|[A-Z]:\\)\S*[/\\]")
_MODEL_ERRORS = (LynxError, OSError)


class ServedModel:
    """What the routes ask of a model. Nothing is answered until `load` has returned."""

    def __init__(self, model: Model, limits: Limits, *, fast: bool = False) -> None:
        self.limits, self.fast = limits, fast
        self._model = model
        self._batcher = Batcher(self._stream)
        self._is_loaded = False
        self._last_logged = ""
        blank = io.BytesIO()
        Image.new("RGB", (64, 64)).save(blank, "PNG")
        self._blank = blank.getvalue()

    def load(self) -> None:
        """Run the model once, so that the first request waits for no download or compiler."""
        if retried(self._model.tasks):
            self._stream([self._blank], Options())  # a download belongs in this thread, which Ctrl-C reaches
            self._batcher.submit(self._blank, Options()).result()
        self._is_loaded = True

    def close(self) -> None:
        self._batcher.close()

    def check_ready(self) -> None:
        """Refuses unless a request with no parameters would run."""
        self._check_loaded()
        if fault := self._fault(Options()):
            raise self._unavailable(fault)

    def tasks(self) -> list[TaskInfo | ClassifierInfo]:
        try:
            return retried(self._model.tasks)
        except _MODEL_ERRORS as error:
            raise self._unavailable(str(error)) from None

    async def detect(self, image: bytes, options: Options) -> Result:
        self._check_loaded()
        await asyncio.to_thread(check_image, image, self.limits)
        try:
            result = await asyncio.wrap_future(self._batcher.submit(image, options))
        except _MODEL_ERRORS as error:
            raise await asyncio.to_thread(self._refusal, error, options) from None
        if result.error:
            raise Refusal(422, result.error)
        return result

    def _stream(self, images: list[bytes], options: Options) -> Iterator[Result]:
        """This call settles the tasks. Images go in encoded: the model decodes ahead of its network."""
        return retried(partial(self._model.stream, images, fast=self.fast, **options.model_dump()))

    def _fault(self, options: Options) -> str | None:
        """Why the model would not run, found without running it."""
        try:
            self._stream([self._blank], options)
        except _MODEL_ERRORS as error:
            return str(error)
        return None

    def _refusal(self, error: Exception, options: Options) -> Refusal:
        """Tells the request's mistakes from the model's faults, which one exception stands for."""
        names = [task.name for task in self.tasks()]
        if unknown := [name for name in options.tasks if folded(name) not in map(folded, names)]:
            return Refusal(422, f"There is no task {unknown[0]!r}. The tasks: {', '.join(names) or 'none'}.")
        if not names and not options.prompts:
            return Refusal(409, "The model has no tasks. Add one, or give a prompt.")
        is_about_prompts = options.prompts and self._fault(Options(tasks=options.tasks)) != str(error)
        if is_about_prompts and isinstance(error, LynxError):
            cause = str(error).replace(str(self._model.path), "The model")
            return Refusal(422, _FOLDERS_OF_A_PATH.sub("", cause))
        return self._unavailable(str(error))

    def _check_loaded(self) -> None:
        if not self._is_loaded:
            raise Refusal.for_now(503, "The model is loading.")

    def _unavailable(self, cause: str) -> Refusal:
        if cause != self._last_logged:  # probes repeat every few seconds
            self._last_logged = cause
            log.error("The model cannot run: %s", cause)
        return Refusal.for_now(503, "The model cannot run. The server's log says why.")


def retried[Value](read: Callable[[], Value]) -> Value:
    """A task can be removed after the model has listed it and before it is read. The next list lacks it."""
    for _ in range(ATTEMPTS - 1):
        with suppress(LynxError, FileNotFoundError):
            return read()
    return read()
