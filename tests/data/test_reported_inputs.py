"""Cases made after public bug reports, which lie beside the data sets that DET_LYNX_TEST_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.media.images import load_image

DATA = os.environ.get("DET_LYNX_TEST_DATA")
ANSWERS = sorted(Path(DATA).parent.glob("inputs/*/expected.json")) if DATA else []
CASES = {path.parent: json.loads(path.read_bytes()) for path in ANSWERS}


def cases_with(key):
    return pytest.mark.parametrize(
        "case", [case for case in CASES if key in CASES[case]], ids=lambda c: c.name
    )


@cases_with("boxes")
def test_labels(case):
    expected = CASES[case]
    splits = open_dataset(case / expected["source"]).splits
    found = sorted(
        [sample.path.stem, name, *box]
        for samples in splits.values()
        for sample in samples
        for name, box in zip(sample.objects.labels, sample.objects.boxes.tolist(), strict=True)
    )
    true = sorted(expected["boxes"])
    assert [row[:2] for row in found] == [row[:2] for row in true]
    np.testing.assert_allclose([row[2:] for row in found], [row[2:] for row in true], atol=1.5)
    if "splits" in expected:
        stems = {split: sorted(sample.path.stem for sample in samples) for split, samples in splits.items()}
        assert stems == expected["splits"]


@cases_with("grey")
def test_pictures(case):
    darkest, lightest = CASES[case]["grey"]
    assert darkest <= np.median(load_image(case / CASES[case]["source"])) <= lightest
