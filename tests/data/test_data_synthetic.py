from itertools import combinations

import numpy as np
import pytest
from label_fixtures import contents

from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.provided import synthetic
from det_lynx.data.provided.parts import PARTS, draw_part
from det_lynx.data.provided.synthetic import generate_demo
from det_lynx.errors import LynxError


def test_the_demo_is_a_clean_voc_data_set(tmp_path):
    dataset = open_dataset(generate_demo(tmp_path / "demo", train=4, val=2))
    assert (dataset.format, dataset.classes, dataset.repairs) == ("voc", tuple(PARTS), [])
    assert {split: len(samples) for split, samples in dataset.splits.items()} == {"train": 4, "val": 2}
    for sample in dataset.splits["train"] + dataset.splits["val"]:
        boxes = sample.objects.boxes
        assert (sample.width, sample.height) == (640, 480) and 4 <= len(boxes) <= 7
        assert all(60 <= max(box[2:] - box[:2]) <= 150 for box in boxes)
        assert all((a[:2] >= b[2:]).any() or (b[:2] >= a[2:]).any() for a, b in combinations(boxes, 2))


def test_the_seed_decides_the_data_and_a_finished_demo_is_reused(tmp_path, monkeypatch):
    def demo(name, seed):
        return contents(open_dataset(generate_demo(tmp_path / name, train=1, val=0, seed=seed)))

    first = demo("a", 0)
    assert first == demo("b", 0) != demo("c", 1)
    monkeypatch.setattr(synthetic, "draw_part", lambda *_: pytest.fail("drawn again"))
    assert demo("a", 0) == first
    with pytest.raises(LynxError, match="other than this demo"):
        demo("a", 1)


@pytest.mark.parametrize("name", PARTS)
def test_parts_are_tight_and_anti_aliased(name):
    alpha = np.asarray(draw_part(name, 100, 0.5))[..., 3]
    assert abs(max(alpha.shape) - 100) <= 4
    assert all(edge.max() > 127 for edge in (alpha[:3], alpha[-3:], alpha[:, :3], alpha[:, -3:]))
    assert ((alpha > 0) & (alpha < 255)).any()
