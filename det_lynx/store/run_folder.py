"""A benchmark run's folder: never overwritten by accident, and resumable until it is finished."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from det_lynx.classifier_config import ClassifyConfig
from det_lynx.config import RunConfig
from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.store.model_folder import SUFFIX, ModelFolder

# metrics.json is written last, and marks a finished run.
RESULT_FILES = ("metrics.json", "report.html", "coco_results.json", "coco_truth.json")


class RunFolder:
    """A benchmark run's model, log, checkpoints and results."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = ModelFolder(path / "model", keeps_history=False)
        self._unfinished = path / ".unfinished"

    @contextmanager
    def claim(
        self, config: RunConfig | ClassifyConfig, runtime: str, samples: Sequence[Sample], *, overwrite: bool
    ) -> Iterator[None]:
        """Hold the folder for a run. One with the same inputs that did not finish is taken up again."""
        inputs = _fingerprint(config, runtime, samples)
        resolved = yaml.safe_dump(config.model_dump(mode="json", exclude_none=True), allow_unicode=True)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise LynxError(f"Another run is writing to {self.path}. Choose another output=.") from None
        with lock:
            if overwrite:
                self._clear()
            self._refuse_other_work(inputs)
            write_atomically(self._unfinished / "inputs", inputs)
            write_atomically(self.path / "config.yaml", resolved)
            yield
            shutil.rmtree(self._unfinished)

    def learned(self, name: str) -> Path:
        """Where a task is kept as it was learned, until the run finishes."""
        return self._unfinished / f"{name}{SUFFIX}"

    def checkpoint(self, name: str) -> Path:
        return self._unfinished / f"{name}.pt"

    def log(self, **entry: object) -> None:
        with (self.path / "log.jsonl").open("a", encoding="utf-8") as lines:
            lines.write(json.dumps(entry) + "\n")

    def _refuse_other_work(self, inputs: str) -> None:
        started = self._unfinished / "inputs"
        if (self.path / "metrics.json").exists():
            problem = "holds a finished run"
        elif started.exists() and started.read_text() != inputs:
            problem = "holds an unfinished run with other settings, data or hardware"
        elif not started.exists() and any(self.path.glob("[!.]*")):
            problem = "is not empty"
        else:
            return
        raise LynxError(f"{self.path} {problem}. Choose another output=, or replace it with --overwrite.")

    def _clear(self) -> None:
        """Remove what a run writes, and only in a folder that holds one."""
        ours = {*RESULT_FILES, "config.yaml", "log.jsonl", "model"}
        found = {path.name for path in self.path.glob("[!.]*")}
        if found - ours or (found and not ("log.jsonl" in found or self._unfinished.exists())):
            raise LynxError(
                f"{self.path} holds files that no run wrote, such as {min(found - ours or found)}."
            )
        # This comes first, so that a run killed while clearing is never resumed on what is left.
        write_atomically(self._unfinished / "inputs", "")
        for path in [*(self.path / name for name in sorted(found)), self._unfinished]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _fingerprint(config: RunConfig | ClassifyConfig, runtime: str, samples: Sequence[Sample]) -> str:
    """Changes with anything that would make a resumed run a mixture of two."""
    digest = hashlib.sha256(f"{config.model_dump_json(exclude={'output', 'runtime'})} {runtime}".encode())
    for sample in samples:
        objects = sample.objects
        facts = (sample.name, sample.path.stat().st_size, objects.labels, objects.ignored.tolist())
        digest.update(ascii(facts).encode() + objects.boxes.tobytes())
    return digest.hexdigest()
