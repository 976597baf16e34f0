"""Tasks that are ready to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from det_lynx.data.tiles import Tiling, Window, windows
from det_lynx.errors import LynxError
from det_lynx.inference.domain_check import Domain
from det_lynx.inference.looks import Branch, Look
from det_lynx.inference.merge import blended, merged
from det_lynx.inference.networks import Networks
from det_lynx.inference.token_describer import TokenDescriber
from det_lynx.proposers.protocol import OpenVocabulary, Proposals, Proposer
from det_lynx.store.task_file import TaskFile, TaskInfo
from det_lynx.verifier.describer import CropDescriber, Describer
from det_lynx.verifier.scoring import TaskVerifier

PROMPT_THRESHOLD = 0.1  # transformers' own for OWL-ViT: a prompt has no images to choose a threshold on

type Size = tuple[int, int]  # an image's width and height


@dataclass(frozen=True, eq=False)
class Task:
    """A task file in memory, or some prompts."""

    name: str
    prompts: Mapping[str, str]  # by class
    thresholds: Mapping[str, float]  # likewise
    branches: Sequence[Branch]
    outputs: Sequence[str | None]  # the class that each of the tails' outputs counts for
    tiling: Tiling | None = None
    verifier: TaskVerifier | None = None
    describer: Describer | None = None  # the verifier's
    domain: Domain | None = None
    is_learned: bool = True

    @classmethod
    def load(cls, networks: Networks, file: TaskFile, *, fast: bool = False) -> Self:
        """With `fast`, only the dense head runs, and no crop is described."""
        try:
            return cls._load(networks, file, fast=fast or file.info.base is None)
        except ValueError as error:
            raise LynxError(f"The task {file.info.name!r} is damaged: {error}") from error

    @classmethod
    def _load(cls, networks: Networks, file: TaskFile, *, fast: bool) -> Self:
        info, count, branches = file.info, len(file.info.output_classes), []
        if fast:
            info.require_dense_head()
        if info.vit:
            networks.vit(info.vit)
        share = 1 if fast else info.dense.share if info.dense else 0
        if share < 1:
            base = networks.proposer
            branches.append(Branch(base, base.stored_tail(count, info, file.section(None)), 1 - share))
        if share and info.dense:
            dense = networks.dense(info.dense.size)
            branches.append(Branch(dense, dense.stored_tail(count, info, file.section("dense")), share))
        chosen = info.dense if fast and info.dense else info
        verifier, describer = None, None
        if chosen.verifier:
            describer = describer_of(networks, info, fast=fast)
            values = file.section("dense_verifier" if fast else "verifier")
            verifier = TaskVerifier.stored(chosen.verifier, count, describer.shape, values)
        prompts = dict(zip(info.classes, info.prompts, strict=True))
        thresholds = dict(zip(info.classes, chosen.thresholds, strict=True))
        domain = Domain.stored(file.section("domain"), count)
        return cls(
            info.name,
            prompts,
            thresholds,
            branches,
            info.output_classes,
            info.tiling,
            verifier,
            describer,
            domain,
        )

    @classmethod
    def zero_shot(
        cls, proposer: Proposer, name: str, prompts: Mapping[str, str], *, truncate: bool = True
    ) -> Self:
        """The base as it is published, asked for each class by its prompt."""
        if not isinstance(proposer, OpenVocabulary):
            raise LynxError(
                "This model has no text tower, so it takes no prompts. Use `det-lynx learn` for the class."
            )
        branch = Branch(proposer, proposer.zero_shot_tail(list(prompts.values()), truncate=truncate))
        thresholds = dict.fromkeys(prompts, PROMPT_THRESHOLD)
        return cls(name, prompts, thresholds, [branch], list(prompts), is_learned=False)

    @property
    def classes(self) -> list[str]:
        return list(self.thresholds)

    @property
    def sizes(self) -> set[int]:
        """Those at which it reads a view."""
        of_trunks = {branch.source.identity.preprocessing.size for branch in self.branches}
        return of_trunks | ({self.describer.size} if self.describer else set())

    def windows(self, size: Size) -> list[Window]:
        return windows(*size, self.tiling)

    def candidates(self, look: Look) -> Proposals:
        """One box for each object, with a score for each of the `outputs`."""
        if not self.is_learned:  # the base's own answers stay as they are published, to be a fair baseline
            return look.proposals(self.branches[0])
        return blended([(merged(look.proposals(branch)), branch.share) for branch in self.branches])

    def by_class(self, scores: Tensor) -> Tensor:
        """From a score for each of the `outputs`, to one for each of the `classes`."""
        return scores if self._counts_for is None else (scores @ self._counts_for).clamp(max=1)

    @cached_property
    def _counts_for(self) -> Tensor | None:
        if list(self.outputs) == self.classes:
            return None
        return torch.tensor([[float(output == name) for name in self.classes] for output in self.outputs])


def describer_of(networks: Networks, info: TaskInfo, *, fast: bool) -> Describer:
    if fast and info.dense:
        return TokenDescriber(networks.dense(info.dense.size))
    assert info.base
    return CropDescriber(networks.describer(), info.base.preprocessing.size)
