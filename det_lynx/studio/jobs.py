"""Long work that goes on while the page is used."""

from collections.abc import Callable
from threading import Event, Lock, Thread
from typing import Literal

from pydantic import BaseModel

from det_lynx.errors import Cancelled, LynxError
from det_lynx.progress import OnProgress, Progress, log
from det_lynx.server.refusals import Refusal

type Work = Callable[[OnProgress, Event], object]  # is given what to report to, and what tells it to stop


class JobState(BaseModel):
    """How far a job has come, or how it ended."""

    phase: Literal["idle", "running", "cancelling", "finished", "cancelled", "failed"] = "idle"
    stage: str = ""
    done: int = 0
    total: int | None = None
    error: str | None = None


class Job:
    """One kind of work, of which one run goes on at a time."""

    def __init__(self, name: str) -> None:
        self.state = JobState()
        self._name, self._lock, self._cancel = name, Lock(), Event()
        self._thread: Thread | None = None

    def start(self, work: Work) -> None:
        with self._lock:
            self.refuse_if_running()
            self._cancel.clear()
            self.state = JobState(phase="running")
            self._thread = Thread(target=self._run, args=(work,), name=f"det-lynx {self._name}")
            self._thread.start()

    def refuse_if_running(self) -> None:
        if self.state.phase in ("running", "cancelling"):
            raise Refusal(409, f"{self._name.capitalize()} is under way. Wait for it, or cancel it.")

    def cancel(self) -> None:
        with self._lock:
            if self.state.phase == "running":
                self._cancel.set()
                self.state.phase = "cancelling"

    def close(self) -> None:
        self.cancel()
        if self._thread:
            self._thread.join()

    def _report(self, progress: Progress) -> None:
        self.state.stage, self.state.done, self.state.total = progress

    def _run(self, work: Work) -> None:
        try:
            work(self._report, self._cancel)
            end = JobState(phase="finished")
        except Cancelled:
            end = JobState(phase="cancelled")
        except (LynxError, OSError) as error:
            end = JobState(phase="failed", error=str(error))
        except Refusal as refusal:
            end = JobState(phase="failed", error=refusal.detail)
        except Exception:
            log.exception("%s failed.", self._name.capitalize())
            end = JobState(phase="failed", error="Something went wrong. The studio's terminal says what.")
        with self._lock:
            self.state = end
