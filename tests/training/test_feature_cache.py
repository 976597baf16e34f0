import os
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

from det_lynx import Model
from det_lynx.cache import cache_folder
from det_lynx.config import LearnConfig
from det_lynx.data.augment import View
from det_lynx.data.formats.opening import open_dataset
from det_lynx.proposers.bases import open_proposer
from det_lynx.training.feature_cache import FeatureCache


@pytest.fixture(autouse=True)
def _empty():
    shutil.rmtree(cache_folder("features"))


@pytest.fixture
def views(squares, tmp_path):
    samples = open_dataset(shutil.copytree(squares, tmp_path / "data")).splits["train"]
    return [View.whole(sample) for sample in samples]


@pytest.fixture
def passes(proposer, monkeypatch):
    """Every image that the trunk is run on."""
    seen, trunk = [], type(proposer).trunk
    monkeypatch.setattr(
        type(proposer), "trunk", lambda self, views, needs: seen.extend(views) or trunk(self, views, needs)
    )
    return seen


def filled(proposer, views, max_gb=1):
    cache = FeatureCache(proposer, proposer.needs(LearnConfig()), max_gb)
    cache.fill(views, "")
    return cache


def bytes_used():
    return sum(path.stat().st_size for path in cache_folder("features").iterdir())


def test_cached_and_uncached_training_agree(tmp_path, settings, squares):
    def task_file(name, cache_gb):
        model = Model(
            tmp_path / name, settings | {"runtime.cache_gb": cache_gb, "train.steps": 8, "train.views": 2}
        )
        return model.learn(squares, name="task").path.read_bytes()

    uncached = task_file("uncached", 0)
    assert bytes_used() == 0
    assert task_file("cold", 1) == task_file("warm", 1) == uncached


def test_the_trunk_runs_once_an_image_for_all_tasks(tmp_path, settings, squares, passes):
    Model.train(
        "demo.yaml",
        settings | {"data.root": squares, "data.tasks": "2-1-1", "output": tmp_path, "train.steps": 5},
    )
    assert len(passes) == 16 + 8


def test_an_edited_image_is_not_stale_even_with_its_old_date(proposer, views):
    before = filled(proposer, views)[views[0]][0]["embeddings"]
    path, status = views[0].sample.path, views[0].sample.path.stat()
    Image.open(path).rotate(180).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(filled(proposer, views)[views[0]][0]["embeddings"], before)


def test_another_precision_has_entries_of_its_own(base, proposer, views, passes):
    filled(proposer, views)
    filled(open_proposer(LearnConfig(base=str(base)), replace(proposer.runtime, precision="bf16")), views)
    assert len(passes) == 2 * len(views)


def test_a_damaged_entry_is_recomputed(proposer, views):
    cache = filled(proposer, views[:1])
    before = cache[views[0]][0]["boxes"].clone()
    next(cache_folder("features").iterdir()).write_bytes(b"damaged")
    assert torch.equal(cache[views[0]][0]["boxes"], before)


def test_the_cap_holds_and_an_older_run_gives_way(proposer, views, passes):
    filled(proposer, views[:1])
    cap = 4.5 * bytes_used()
    filled(proposer, views[:4], cap / 1e9)
    for path in cache_folder("features").iterdir():
        os.utime(path, (0, 0))
    cache = filled(proposer, views[4:], cap / 1e9)
    passes.clear()
    for view in views[4:]:
        cache[view]
    assert len(passes) == len(views[4:]) - 4
    assert bytes_used() <= cap


def test_other_users_cannot_read_the_features():
    assert cache_folder("features").stat().st_mode & 0o077 == 0
