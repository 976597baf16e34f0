"""A damaged cache entry is rebuilt, and never gives another result."""

import pytest
import tiny

from det_lynx import Model
from det_lynx.cache import cache_folder, cached


@pytest.fixture(autouse=True)
def _empty(tmp_path, monkeypatch):
    monkeypatch.setenv("DET_LYNX_CACHE", str(tmp_path / "cache"))


def flip_bits(path):
    content = bytearray(path.read_bytes())
    for place in range(len(content) // 2, len(content), 97):
        content[place] ^= 0x41
    path.write_bytes(content)


def test_flipped_bits_in_every_entry_change_nothing(taught, settings, squares, tmp_path):
    def results(name):
        model = Model(taught, settings | {"runtime.engine": "openvino"})
        metrics = model.evaluate(squares, out=tmp_path / name)
        return metrics["task_free"], model.predict(squares / "val", prompts="cup", threshold=0)

    metrics, found = results("before")
    entries = list(tmp_path.glob("cache/*/*"))
    assert {"compiled", "factors", "features", "digests", "words"} <= {one.parent.name for one in entries}
    for path in entries:
        flip_bits(path)
    metrics_after, found_after = results("after")
    assert metrics_after == metrics
    assert tiny.same(found_after, found)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-1], lambda content: content + b"\0"]
)
def test_an_entry_of_the_wrong_length_is_computed_again(damage):
    assert cached("some", "key", lambda: b"first") == cached("some", "key", lambda: b"second") == b"first"
    [path] = cache_folder("some").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cached("some", "key", lambda: b"third") == b"third"


def test_a_folder_with_a_limit_stops_growing():
    assert [cached("some", key, lambda: b"fresh", most=2) for key in range(4)] == [b"fresh"] * 4
    assert len(list(cache_folder("some").iterdir())) == 2
