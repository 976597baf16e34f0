"""Labelling new images with a saved classifier."""

from collections.abc import Sequence

from det_lynx.backbones.hub import find_checkpoint
from det_lynx.classification.backbone import Backbone
from det_lynx.classification.classifier import Classifier
from det_lynx.config import LearnConfig
from det_lynx.data.sources import Source
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.progress import track
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.outputs import Found


class Labeller:
    """Keeps the backbone loaded, and the tasks for as long as their files do not change."""

    def __init__(self, folder: ModelFolder, config: LearnConfig) -> None:
        base, settings = folder.base(), folder.classifier()
        assert settings
        moved = "base" in config.model_fields_set
        checkpoint = find_checkpoint(config.base) if moved else find_checkpoint(base.name, base.revision)
        runtime = Runtime.choose(config.runtime)
        self._folder, self._backbone = (
            folder,
            Backbone(checkpoint, base.preprocessing.size, settings, runtime),
        )
        self._loaded: tuple[object, Classifier] | None = None

    def label(self, frames: Source, tasks: Sequence[str], threshold: float) -> tuple[Found, list[str]]:
        """Each frame's best class, among those of `tasks` if it names any, and the classes that it may be."""
        folder = self._folder
        folder.refuse_other_base(self._backbone.identity, "The base that was loaded")
        chosen = list(map(folder.require, tasks)) or folder.names()
        if not chosen:
            raise LynxError(f"{folder.path} has no tasks.")
        # Tasks that build on each other all have to run, whichever is asked for.
        needed = folder.names() if self._backbone.settings.is_cumulative else sorted(set(chosen))
        versions = {name: folder.version(name) for name in needed}
        if self._loaded is None or self._loaded[0] != versions:
            self._loaded = versions, Classifier(self._backbone, list(map(folder.read, needed)))
        classifier = self._loaded[1]
        found = track(classifier.label(frames, chosen, threshold), "Labelling", frames.total)
        return found, list(dict.fromkeys(classifier.classes))
