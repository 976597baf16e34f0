"""Tasks that are ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch

from det_lynx.backbones.trunk import Features
from det_lynx.data.tiles import Tiling, Window, windows
from det_lynx.errors import LynxError
from det_lynx.inference import domain_check
from det_lynx.inference.domain_check import Domain
from det_lynx.inference.networks import Networks
from det_lynx.proposers.protocol import OpenVocabulary, Proposals, Proposer, Tail
from det_lynx.store.task_file import TaskFile
from det_lynx.verifier import statistics
from det_lynx.verifier.scoring import TaskVerifier

PROMPT_THRESHOLD = 0.1  # transformers' own for OWL-ViT: a prompt has no images to choose a threshold on

type Size = tuple[int, int]  # an image's width and height


@dataclass(frozen=True, eq=False)
class Task:
    """A task file in memory, or some prompts."""

    name: str
    prompts: Mapping[str, str]  # by class, in the tail's order
    thresholds: Mapping[str, float]  # likewise
    tail: Tail
    tiling: Tiling | None = None
    verifier: TaskVerifier | None = None
    domain: Domain | None = None
    is_learned: bool = True

    @classmethod
    def load(cls, networks: Networks, file: TaskFile) -> Self:
        info, classes = file.info, len(file.info.classes)
        of_verifier = {name: one for name, one in file.tensors.items() if name.startswith(statistics.PREFIX)}
        others = (statistics.PREFIX, domain_check.PREFIX)
        of_tail = {name: one for name, one in file.tensors.items() if not name.startswith(others)}
        try:
            tail, verifier = networks.proposer.stored_tail(classes, info, of_tail), None
            if info.verifier:
                width = networks.describer(info.verifier.base).width
                verifier = TaskVerifier.stored(info.verifier, classes, width, of_verifier)
            domain = Domain.stored(file.tensors, classes)
        except ValueError as error:
            raise LynxError(f"The task {info.name!r} is damaged: {error}") from error
        prompts = dict(zip(info.classes, info.prompts, strict=True))
        thresholds = dict(zip(info.classes, info.thresholds, strict=True))
        return cls(info.name, prompts, thresholds, tail, info.tiling, verifier, domain)

    @classmethod
    def zero_shot(
        cls, proposer: Proposer, name: str, prompts: Mapping[str, str], *, truncate: bool = True
    ) -> Self:
        """The base as it is published, asked for each class by its prompt."""
        if not isinstance(proposer, OpenVocabulary):
            raise LynxError(
                "This model has no text tower, so it takes no prompts. Use `det-lynx learn` for the class."
            )
        tail = proposer.zero_shot_tail(list(prompts.values()), truncate=truncate)
        return cls(name, prompts, dict.fromkeys(prompts, PROMPT_THRESHOLD), tail, is_learned=False)

    @property
    def classes(self) -> list[str]:
        return list(self.thresholds)

    def windows(self, size: Size) -> list[Window]:
        return windows(*size, self.tiling)

    @torch.no_grad()
    def propose(self, features: Features) -> Proposals:
        boxes, scores = self.tail.propose(features)
        return Proposals(boxes.cpu().clamp(0, 1), scores.cpu())
