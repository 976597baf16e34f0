"""Box voting (Gidaris and Komodakis, 2015): one candidate for the many regions on an object.

Faster R-CNN teaches every region on an object to claim it, so their scores must not add up.
"""

from det_lynx.overlaps import box_iou, nms
from det_lynx.proposers.protocol import Proposals

# A tensor by which a task file says that it votes. One without had its thresholds chosen on every region.
VOTING = "adapted.voting"
SAME_OBJECT = 0.5  # the overlap from which training takes a region for the object
SCORE_POWER = 4  # of a vote's weight: with a lower one, loose regions blur the box


def voted(regions: Proposals) -> Proposals:
    """What NMS keeps among regions of one best class, each with the weighted mean box of its neighbours."""
    boxes, (scores, classes) = regions.boxes.clamp(0, 1), regions.scores.max(dim=1)
    apart = boxes + 2 * classes[:, None]
    kept = nms(apart, scores, SAME_OBJECT)
    votes = box_iou(apart[kept], apart) >= SAME_OBJECT
    votes[range(len(kept)), kept] = True  # a box with no area does not overlap itself
    weights = (SCORE_POWER * scores.clamp(min=1e-30).log()).where(votes, float("-inf")).softmax(dim=1)
    return Proposals(weights @ boxes, regions.scores[kept])
