"""The verifier's step of the pipeline: one crop for each object, whichever tasks saw it."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from det_lynx.inference.merge import clusters, objectness
from det_lynx.inference.suppression import NMS_OVERLAP
from det_lynx.inference.tasks import Task
from det_lynx.overlaps import box_iou
from det_lynx.proposers.protocol import Proposals
from det_lynx.verifier.calibration import Budget
from det_lynx.verifier.describer import WHOLE_VIEW
from det_lynx.verifier.naming import Member, Naming, related
from det_lynx.verifier.scoring import unverified

LIKELY = 0.25  # an object with this score gets a crop, however crowded the view


def worth_a_crop(candidates: Proposals, budget: Budget) -> Tensor:
    """One task's candidates in a view, strongest first, to a mask (n,)."""
    strengths = objectness(candidates.scores)
    ranks = torch.ones_like(strengths).cumsum(0)
    is_second = ((box_iou(candidates.boxes, candidates.boxes) > NMS_OVERLAP) & (ranks < ranks[:, None])).any(
        dim=1
    )
    return (strengths >= budget.floor) & ((ranks <= budget.crops) | (strengths >= LIKELY) & ~is_second)


class Verification:
    """Rescores and names the candidates of tasks whose verifiers have one describer."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._verifiers = {task: task.verifier for task in tasks if task.verifier}
        members = [Member(task.outputs, verifier) for task, verifier in self._verifiers.items()]
        groups = related(list(self._verifiers.values())) if len(members) > 1 else []
        self._namings = [
            (Naming([members[at] for at in group]), [list(self._verifiers)[at] for at in group])
            for group in groups
        ]

    def __call__(
        self, found: Mapping[Task, Proposals], describe: Callable[[Tensor], Tensor], least: float
    ) -> dict[Task, Proposals]:
        """One view's candidates with their final scores. An object that cannot reach `least` gets no crop."""
        verifiers = {task: verifier for task, verifier in self._verifiers.items() if task in found}
        if not verifiers:
            return dict(found)
        strengths = {task: objectness(found[task].scores) for task in verifiers}
        wanted = torch.cat(
            [
                worth_a_crop(found[task], verifier.calibration.budget)
                & (verifier.best_case(found[task].scores) >= least)
                for task, verifier in verifiers.items()
            ]
        )
        scores = {
            task: unverified(found[task].scores, one.calibration.trust) for task, one in verifiers.items()
        }
        if torch.compiler.is_exporting() or wanted.any():
            boxes = torch.cat([found[task].boxes for task in verifiers])
            leaders, owners = clusters(boxes, torch.cat(list(strengths.values())))
            seen = torch.zeros_like(leaders).scatter_add(0, owners, wanted.long()) > 0
            descriptions = describe(torch.cat([WHOLE_VIEW, boxes[leaders[seen]]]))
            # A candidate's row of the descriptions. The first is the view's, and stands for none.
            places = (seen.cumsum(0) * seen)[owners].split([one.shape[0] for one in strengths.values()])
            rows = dict(zip(verifiers, places, strict=True))
            for task, verifier in verifiers.items():
                verified = verifier(found[task].scores, descriptions[rows[task]], descriptions[:1])
                scores[task] = verified.where(rows[task][:, None] > 0, scores[task])
            scores |= self._named(found, scores, rows, descriptions)
        return dict(found) | {task: Proposals(found[task].boxes, scores[task]) for task in verifiers}

    def _named(
        self,
        found: Mapping[Task, Proposals],
        scores: Mapping[Task, Tensor],
        rows: Mapping[Task, Tensor],
        descriptions: Tensor,
    ) -> dict[Task, Tensor]:
        def by_object(task: Task, values: Tensor | None) -> Tensor:
            table = torch.zeros(descriptions.shape[0], len(task.outputs))
            if values is None:  # the task does not look at this view
                return table
            return table.scatter_reduce(0, rows[task][:, None].expand_as(values), values, "amax")

        named = {}
        for naming, tasks in self._namings:
            proposed = torch.cat(
                [by_object(task, found[task].scores if task in rows else None) for task in tasks], 1
            )
            verified = torch.cat([by_object(task, scores.get(task)) for task in tasks], 1)
            factors = naming(proposed, verified, descriptions).split([len(task.outputs) for task in tasks], 1)
            for task, factor in zip(tasks, factors, strict=True):
                if task in rows:
                    named[task] = scores[task] * factor[rows[task]].where(rows[task][:, None] > 0, 1)
        return named
