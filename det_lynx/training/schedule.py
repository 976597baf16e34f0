"""How far and how long a tail trains. docs/how-it-works.md says where the numbers come from."""

import math

from det_lynx.config import TrainSettings

# Augmented views cost a trunk pass each, and pay where classes are new to the base and have few boxes.
AUGMENTED_FROM_NOVELTY, WANTED_BOXES, MOST_VARIANTS, MOST_VIEWS = 0.5, 900, 8, 600
EPOCHS, FEWEST_STEPS, MOST_STEPS = 10, 500, 6000  # for classes that the base knows nothing of
LEAST_NOVELTY = 0.1


def variants(plain_views: int, boxes_a_class: float, settings: TrainSettings, novelty: float) -> int:
    """How many versions of each view are cached, the plain one among them."""
    if settings.views != "auto":
        return settings.views
    if novelty < AUGMENTED_FROM_NOVELTY:
        return 1
    return max(1, min(math.ceil(WANTED_BOXES / boxes_a_class), MOST_VARIANTS, MOST_VIEWS // plain_views))


def steps(plain_views: int, settings: TrainSettings, novelty: float) -> int:
    if settings.steps != "auto":
        return settings.steps
    return round(
        min(max(EPOCHS * plain_views / settings.batch_size, FEWEST_STEPS), MOST_STEPS) * math.sqrt(novelty)
    )
