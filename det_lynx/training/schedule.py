"""How far and how long a tail trains. docs/how-it-works.md says where the numbers come from."""

import math
from collections.abc import Collection

from det_lynx.config import TrainSettings

NOVEL = 0.5  # the novelty from which classes count as new to the base
# Augmented views cost a trunk pass each, and pay where classes are new to the base and have few boxes.
WANTED_BOXES, MOST_VARIANTS, MOST_VIEWS = 900, 8, 600
EPOCHS, FEWEST_STEPS, MOST_STEPS = 10, 500, 6000  # for classes that the base knows nothing of
LEAST_NOVELTY = 0.1

# A dense head starts from nothing, so it always gets augmented views, within a budget of the trunk's work.
DENSE_PATCHES, DENSE_VARIANTS = 450_000, (2, 12)
DENSE_EPOCHS, DENSE_STEPS = 20, (500, 4000)
GRIDS, PATCHES_AN_OBJECT = (16, 24, 32, 40), 2.1  # along a side
NEAR_GRIDS = (0.74, 1.7)  # another task's pass is shared if its grid is within these shares of the best
BLENDS = (0.25, 0.5, 0.75)  # the dense head's shares that are tried

UPDATE_EPOCHS, FEWEST_UPDATE_STEPS, UPDATE_VARIANTS = 12, 60, 3
FEWEST_STEPS_FOR_A_CLASS = 250  # that an update adds


def variants(plain_views: int, boxes_a_class: float, settings: TrainSettings, novelty: float) -> int:
    """How many versions of each view are cached, the plain one among them."""
    if settings.views != "auto":
        return settings.views
    if novelty < NOVEL:
        return 1
    return max(1, min(math.ceil(WANTED_BOXES / boxes_a_class), MOST_VARIANTS, MOST_VIEWS // plain_views))


def steps(plain_views: int, settings: TrainSettings, novelty: float) -> int:
    if settings.steps != "auto":
        return settings.steps
    return round(
        min(max(EPOCHS * plain_views / settings.batch_size, FEWEST_STEPS), MOST_STEPS) * math.sqrt(novelty)
    )


def dense_grid(smallest_side: float, in_use: Collection[int]) -> int:
    """A view's side in patches, from that of the smallest class's usual box, in fractions of the view."""
    best = next((grid for grid in GRIDS if grid * smallest_side >= PATCHES_AN_OBJECT), GRIDS[-1])
    near = [grid for grid in in_use if NEAR_GRIDS[0] <= grid / best <= NEAR_GRIDS[1]]
    return min(near, key=lambda grid: (abs(grid - best), -grid), default=best)


def dense_variants(plain_views: int, grid: int, settings: TrainSettings) -> int:
    if settings.views != "auto":
        return settings.views
    return _within(DENSE_PATCHES / (plain_views * grid**2), *DENSE_VARIANTS)


def dense_steps(plain_views: int, settings: TrainSettings) -> int:
    if settings.steps != "auto":
        return settings.steps
    return _within(DENSE_EPOCHS * plain_views / settings.batch_size, *DENSE_STEPS)


def update_steps(plain_views: int, settings: TrainSettings, *, adds_a_class: bool) -> int:
    if settings.steps != "auto":
        return settings.steps
    fewest = FEWEST_STEPS_FOR_A_CLASS if adds_a_class else FEWEST_UPDATE_STEPS
    return _within(UPDATE_EPOCHS * plain_views / settings.batch_size, fewest, DENSE_STEPS[1])


def _within(value: float, least: int, most: int) -> int:
    return round(min(max(value, least), most))
