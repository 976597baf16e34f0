"""The frozen networks that tasks run on."""

from threading import Lock

from torch import Tensor

from det_lynx.backbones.hub import find_checkpoint, same_base
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.config import VerifierSettings
from det_lynx.errors import LynxError
from det_lynx.proposers.protocol import Proposer
from det_lynx.verifier.describer import Describer


class Networks:
    """A proposer, and the verifier's network once a task needs it."""

    def __init__(self, proposer: Proposer, settings: VerifierSettings) -> None:
        self.proposer, self._settings = proposer, settings
        self._describer: Describer | None = None
        self._opening = Lock()

    def describer(self, needed: BaseIdentity | None = None) -> Describer:
        """The one that the settings name, or else the first that a task `needed`, or else the default."""
        with self._opening:
            if self._describer is None:
                is_set = needed is None or "base" in self._settings.model_fields_set
                name, revision = (
                    (self._settings.base, None) if is_set or not needed else (needed.name, needed.revision)
                )
                self._describer = Describer(
                    find_checkpoint(name, revision, key="verifier.base"), self.proposer.runtime
                )
        if needed and not same_base(needed, self._describer.identity):
            raise LynxError(
                f"A task needs the verifier {needed}, but the model has {self._describer.identity}."
            )
        return self._describer

    def describe(self, view: Tensor, boxes: Tensor) -> Tensor:
        return self.describer()(view, boxes)
