"""The frozen networks that tasks run on."""

from collections.abc import Callable
from threading import RLock

from det_lynx.backbones.frozen_vit import FrozenVit
from det_lynx.backbones.hub import find_checkpoint, same_base
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.config import VerifierSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.proposers.dense.detector import Dense
from det_lynx.proposers.protocol import Proposer
from det_lynx.verifier.describer import CropNetwork


class Networks:
    """The base, and the ViT of the verifier and the dense heads. Each loads when it is first needed."""

    def __init__(
        self, open_base: Callable[[], Proposer], settings: VerifierSettings, runtime: Runtime
    ) -> None:
        self.runtime, self._open_base, self._settings = runtime, open_base, settings
        self.loaded_base: Proposer | None = None
        self._vit: FrozenVit | None = None
        self._crops: CropNetwork | None = None
        self._dense: dict[int, Dense] = {}
        self._opening = RLock()

    @property
    def proposer(self) -> Proposer:
        """The base."""
        with self._opening:
            self.loaded_base = self.loaded_base or self._open_base()
            return self.loaded_base

    def vit(self, needed: BaseIdentity | None = None) -> FrozenVit:
        """The one that the settings name, or else the first that a task `needed`, or else the default."""
        with self._opening:
            if self._vit is None:
                name, revision = self._settings.base, None
                if needed and "base" not in self._settings.model_fields_set:
                    name, revision = needed.name, needed.revision
                self._vit = FrozenVit(find_checkpoint(name, revision, key="verifier.base"))
        if needed and not same_base(needed, self._vit.identity):
            raise LynxError(f"A task needs the verifier {needed}, but the model has {self._vit.identity}.")
        return self._vit

    def describer(self) -> CropNetwork:
        with self._opening:
            self._crops = self._crops or CropNetwork(self.vit(), self.runtime)
            return self._crops

    def dense(self, size: int) -> Dense:
        """One for each size, so that its tasks share a pass."""
        with self._opening:
            if size not in self._dense:
                self._dense[size] = Dense(self.vit(), size, self.runtime)
            return self._dense[size]
