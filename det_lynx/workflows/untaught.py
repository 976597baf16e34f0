"""Finding objects that no task has learned: by their name, or by their likeness to one box."""

from functools import lru_cache
from pathlib import Path

import torch
import torch.nn.functional as F

from det_lynx.config import prompt_for
from det_lynx.data.media.frames import Unreadable
from det_lynx.data.media.images import load_image
from det_lynx.data.media.sources import open_source
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import PROMPT_THRESHOLD, Task
from det_lynx.overlaps import box_area, box_iou, nms
from det_lynx.proposers.owlvit.tail import base_patches
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.workflows.loaded_detector import LoadedDetector

# Scores by name vary much between images. This took the fewest edits on 32 of aquarium and VOC.
NAME_SHARE_OF_BEST = 0.5

# For look-alikes, chosen on one box in each of 36 images of aquarium, bccd and chess.
MOST_CROPS = 40
SIZE_RATIO = 3  # a look-alike's side is within this factor of the example's
APART = 0.3  # boxes that overlap more are of one object
OBJECTNESS_POWER = 0.2
LEAST_LIKENESS, SHARE_OF_BEST = 0.3, 0.8  # what the threshold is at least


def by_name(
    detector: LoadedDetector, image: Path | bytes, names: tuple[str, ...], floor: float
) -> tuple[Objects, float]:
    """Objects and a threshold for them, with no need of a model's folder. A base with no text finds none."""
    networks = detector.networks()
    if not isinstance(networks.proposer, OpenVocabulary):
        return Objects.of(), PROMPT_THRESHOLD
    [(frame, objects)] = detect(_asking_for(networks, names), open_source(image), floor)
    if isinstance(frame, Unreadable):
        raise LynxError(frame.reason)
    return objects, max(PROMPT_THRESHOLD, NAME_SHARE_OF_BEST * float(objects.scores.max(initial=0)))


@lru_cache(2)
def _asking_for(networks: Networks, names: tuple[str, ...]) -> Pipeline:
    """Unlike a prompt, a class's name may be any text, so one that is too long is cut short."""
    return Pipeline([Task.zero_shot(networks.proposer, "", {name: prompt_for(name, {}) for name in names})])


@torch.no_grad()
def look_alikes(detector: LoadedDetector, path: Path, example: Objects) -> tuple[Objects, float]:
    """The image's other objects, scored by their likeness to the one `example`, and a threshold for them.

    OWL-ViT's patch embeddings choose the candidates, and the verifier's network compares their crops.
    """
    networks, image = detector.networks(), load_image(path)
    proposer = networks.proposer
    if not isinstance(proposer, OpenVocabulary):
        raise LynxError("Look-alikes need a model whose base is OWL-ViT.")
    anything = proposer.zero_shot_tail(["object"], truncate=True)
    pixels = proposer.identity.preprocessing.pixels(image)
    [features] = proposer.trunk([pixels], anything.needs)
    proposals = anything.propose(features)
    boxes, objectness = proposals.boxes.cpu().clamp(0, 1), proposals.scores.cpu()
    drawn = torch.from_numpy(example.scaled(1 / image.width, 1 / image.height).boxes)

    embeddings, overlaps = base_patches(features).embeddings.cpu(), box_iou(drawn, boxes)[0]
    embeddings = F.normalize(embeddings - embeddings.mean(0))
    query = embeddings[overlaps >= 0.8 * overlaps.max()].mean(0, keepdim=True)  # as in OWL-ViT's paper
    likeness = F.cosine_similarity(query, embeddings).clamp(min=0)
    ratios = (box_area(boxes) / box_area(drawn)).sqrt()
    rows = ((ratios > 1 / SIZE_RATIO) & (ratios < SIZE_RATIO) & (overlaps < APART)).nonzero()[:, 0]
    if not len(rows := rows[nms(boxes[rows], likeness[rows], 0.5)][:MOST_CROPS]):
        return Objects.of(), LEAST_LIKENESS

    boxes, objectness = boxes[rows], objectness[rows, 0]
    described = networks.describer()(torch.from_numpy(pixels), torch.cat([drawn, boxes])).flatten(1)
    scores = likeness[rows] * F.cosine_similarity(described[:1], described[1:]).clamp(min=0)
    scores *= (objectness / objectness.max().clamp(min=1e-12)) ** OBJECTNESS_POWER
    kept = nms(boxes, scores, APART)
    found = Objects.of(boxes[kept].numpy(), example.labels * len(kept), scores=scores[kept].numpy())
    return found.scaled(*image.size), max(LEAST_LIKENESS, SHARE_OF_BEST * float(scores.max()))
