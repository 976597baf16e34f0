"""Each class's default threshold, from its curve on the training images."""

import numpy as np

from det_lynx.evaluation.ap import Curve

CANDIDATES = np.arange(5, 91) / 100
USUAL = 0.3
USUAL_WEIGHT = 20  # in true boxes: a class with fewer stays near the usual threshold
F1_TOLERANCE = 0.02


def choose_threshold(curve: Curve) -> float:
    """The middle of the range in which F1 is near its best.

    The single best threshold would sit right under one training box's score, and new images score lower.
    """
    kept = (curve.scores >= CANDIDATES[:, None]).sum(axis=1)
    f1 = np.append(0, curve.f1)[kept]
    if not f1.any():
        return USUAL
    middle = float(np.median(CANDIDATES[f1 >= f1.max() - F1_TOLERANCE]))
    return round((middle * curve.positives + USUAL * USUAL_WEIGHT) / (curve.positives + USUAL_WEIGHT), 2)
