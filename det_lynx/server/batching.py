"""One thread that takes concurrent jobs in batches."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from threading import Lock

MAX_BATCH = 16  # fills one pass on a GPU, and bounds the wait of jobs with other options


class Batcher[Options, Item, Answer]:
    """Jobs that are waiting with equal options run in one call. None is held back to fill a batch."""

    def __init__(self, run: Callable[[list[Item], Options], Iterable[Answer]]) -> None:
        self._run = run
        self._waiting: dict[Future[Answer], tuple[Item, Options]] = {}  # oldest first
        self._lock = Lock()
        self._thread = ThreadPoolExecutor(1, "det-lynx model")

    def submit(self, item: Item, options: Options) -> Future[Answer]:
        """Cancelling the future drops the job, unless its batch has begun."""
        future: Future[Answer] = Future()
        with self._lock:
            self._waiting[future] = item, options
        future.add_done_callback(self._forget)
        self._thread.submit(self._run_next_batch)
        return future

    def close(self) -> None:
        self._thread.shutdown()

    def _forget(self, future: Future[Answer]) -> None:
        with self._lock:
            self._waiting.pop(future, None)

    def _run_next_batch(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            _, options = next(iter(self._waiting.values()))
            alike = (future for future, job in self._waiting.items() if job[1] == options)
            taken = {future: self._waiting.pop(future)[0] for future in list(islice(alike, MAX_BATCH))}
        if batch := {future: item for future, item in taken.items() if future.set_running_or_notify_cancel()}:
            self._answer(batch, options)

    def _answer(self, batch: dict[Future[Answer], Item], options: Options) -> None:
        try:
            for future, answer in zip(batch, self._run(list(batch.values()), options), strict=True):
                future.set_result(answer)  # at once, so that its client can send the next
        except Exception as error:
            for future in [future for future in batch if not future.done()]:
                if len(batch) == 1:
                    future.set_exception(error)
                else:  # alone, so that one job's failure is no other's
                    self._answer({future: batch[future]}, options)
