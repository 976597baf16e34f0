"""A saved classifier in memory. The backbone loads once, and the tasks again whenever their files change."""

from collections.abc import Sequence

from det_lynx.backbones.hub import find_checkpoint
from det_lynx.classification.backbone import Backbone
from det_lynx.classification.classifier import Classifier
from det_lynx.classifier_config import ClassifierSettings
from det_lynx.config import LearnConfig
from det_lynx.data.media.sources import Source
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.progress import track
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.findings import Found


class LoadedClassifier:
    """Labels frames with a model folder's tasks."""

    def __init__(self, folder: ModelFolder, settings: ClassifierSettings, config: LearnConfig) -> None:
        self._folder = folder
        checkpoint, base = find_checkpoint(*folder.checkpoint(config)), folder.base()
        assert base
        self._backbone = Backbone(
            checkpoint, base.preprocessing.size, settings, Runtime.choose(config.runtime)
        )
        self._loaded: tuple[object, Classifier] | None = None

    def find(
        self, frames: Source, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> tuple[Found, list[str]]:
        """Each frame's best class among those of the tasks `names`, and the classes that it may be."""
        folder = self._folder
        folder.refuse_other_base(self._backbone.identity, "The base that was loaded")
        if prompts:
            raise LynxError(f"{folder.path} is a classifier, which takes no prompts.")
        if not names:
            raise LynxError(f"{folder.path} has no tasks.")
        # Tasks that build on each other all have to run, whichever is asked for.
        needed = folder.names() if self._backbone.settings.is_cumulative else sorted(names)
        versions = {name: folder.version(name) for name in needed}
        loaded = self._loaded  # another thread may put other tasks there
        if loaded is None or loaded[0] != versions:
            self._loaded = loaded = versions, Classifier(self._backbone, list(map(folder.read, needed)))
        classifier = loaded[1]
        found = track(classifier.label(frames, names, threshold or 0), "Labelling", frames.total)
        return found, list(dict.fromkeys(classifier.classes))
