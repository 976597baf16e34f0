"""A classification run's `report.html`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from det_lynx.data.extras import needing_extra
from det_lynx.reporting import tables
from det_lynx.reporting.report import write_page
from det_lynx.reporting.style import class_colour

# On import, so that a run does not train for hours before it learns of this.
with needing_extra("classification", "The classification benchmark"):
    from sklearn.manifold import TSNE

MOST_POINTS = 1000
PERPLEXITY = 20


class Scatter(NamedTuple):
    """Feature vectors to be plotted in a plane."""

    title: str
    vectors: np.ndarray  # (n, D)
    labels: Sequence[str]


def write_report(metrics: tables.Metrics, scatters: Sequence[Scatter], path: Path) -> None:
    classes = tuple(next(iter(metrics["tasks"].values())))
    write_page(
        "classifier.html",
        path,
        metrics=metrics,
        sheets=[*tables.classifier_sheets(metrics), tables.size_sheet(metrics)],
        colours={name: class_colour(name, classes) for name in classes},
        plots={
            one.title: list(zip(_laid_out(one.vectors), one.labels, strict=True))
            for one in scatters
            if len(one.labels) > 2
        },
    )


def _laid_out(vectors: np.ndarray) -> list[list[float]]:
    """t-SNE, in a square of side 100."""
    perplexity = min(PERPLEXITY, len(vectors) / 3)
    points = TSNE(perplexity=perplexity, metric="cosine", random_state=0).fit_transform(vectors).astype(float)
    points -= points.min(axis=0)
    return (100 * points / points.max(axis=0).clip(min=1e-9)).round(1).tolist()
