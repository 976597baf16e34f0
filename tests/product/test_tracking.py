"""Parts whose paths are known, given to the tracker as a detector with faults would give them."""

import logging
import sys
from collections import Counter

import numpy as np
import pytest
from films import film
from PIL import Image

from det_lynx.data.media.sources import Frame, open_source
from det_lynx.data.records import NO_TRACK, Objects
from det_lynx.errors import LynxError
from det_lynx.workflows.findings import findings

CLASSES = ["bolt", "nut"]
BLANK = np.zeros((16, 16, 3), np.uint8)


@pytest.fixture
def follow(tmp_path):
    """Tracks `scene(step)`, a list of (part, class, box), in a video that has frames at these steps."""

    def run(scene, steps, copies=1):
        times = [step / 10 for step in steps]
        videos = [film(tmp_path / f"{copy}.mkv", times, draw=lambda _: BLANK) for copy in range(copies)]
        parts = []

        def detect(frame):
            seen = scene(round(frame.moment.time * 10))
            parts.append([part for part, _, _ in seen])
            return Objects.of([box for _, _, box in seen], [name for _, name, _ in seen])

        def find(frames):
            return ((frame, detect(frame)) for frame in frames if isinstance(frame, Frame)), CLASSES

        results = [one.result for one in findings(open_source(videos), find, track=True)[0]]
        ids = {}
        for result, present in zip(results, parts, strict=True):
            for part, number in zip(present, result.objects.track_ids.tolist(), strict=True):
                ids.setdefault(part, Counter())[number] += 1
        return results, ids

    return run


def square(left, top, side=40):
    return np.array([left, top, left + side, top + side], float)


@pytest.mark.parametrize(("speed", "most_dropped"), [(5, 0), (20, 0), (10, 2)])
def test_each_part_on_a_belt_keeps_one_id_and_is_counted_once(follow, speed, most_dropped):
    random = np.random.default_rng(0)

    def belt(step):
        lefts = {part: (step - 7 * part) * speed - 20 for part in range(15)}
        return [
            (
                part,
                CLASSES[part % 3 == 0],
                square(left, 60 * (part % 4)).clip(0, 640) + random.normal(0, 1, 4),
            )
            for part, left in lefts.items()
            if -20 <= left < 620 and random.random() > 0.1
        ]

    steps = np.cumsum(random.integers(1, most_dropped + 2, 240)) - 1
    results, ids = follow(belt, (steps - steps[0]).tolist())
    assert results[-1].counts == {"bolt": 10, "nut": 5}
    assert sorted(number for seen in ids.values() for number in seen if number != NO_TRACK) == list(
        range(1, 16)
    )


def test_parts_that_cross_or_hide_keep_their_ids_from_their_first_frame(follow):
    def scene(step):
        crossing = [("right", "bolt", square(10 * step, 0)), ("left", "bolt", square(300 - 10 * step, 15))]
        return crossing + ([] if 12 <= step < 19 else [("hidden", "nut", square(8 * step, 200))])

    _, ids = follow(scene, range(30))
    assert ids == {"right": {1: 30}, "left": {2: 30}, "hidden": {3: 23}}


def test_a_part_that_is_misnamed_at_times_is_counted_once_under_its_usual_name(follow):
    misnamed = {0, 1, 2, 3, 9, 15, 16, 17, 18}
    results, ids = follow(lambda step: [("part", CLASSES[step in misnamed], square(5 * step, 0))], range(30))
    assert (ids, results[-1].counts) == ({"part": {1: 30}}, {"bolt": 1})


def test_two_classes_that_are_both_right_are_both_counted(follow):
    results, ids = follow(lambda step: [(name, name, square(5 * step, 0)) for name in CLASSES], range(10))
    assert (ids, results[-1].counts) == ({"bolt": {1: 10}, "nut": {2: 10}}, {"bolt": 1, "nut": 1})


def test_a_flicker_is_kept_but_gets_no_id(follow):
    results, ids = follow(lambda step: [("ghost", "nut", square(0, 0))] * (step % 8 < 2), range(20))
    assert (ids, results[-1].counts) == ({"ghost": {NO_TRACK: 6}}, {})


def test_a_part_put_where_another_was_long_ago_is_a_new_one(follow):
    results, _ = follow(lambda step: [] if 5 <= step < 20 else [("part", "nut", square(0, 0))], range(25))
    assert [results[index].counts for index in (4, 19, 24)] == [{"nut": 1}, {"nut": 1}, {"nut": 2}]


def test_each_video_has_its_own_count_and_ids(follow, caplog):
    caplog.set_level(logging.INFO, "det_lynx")
    _, ids = follow(lambda step: [("part", "nut", square(0, 0))], range(5), copies=2)
    assert ids == {"part": {1: 5, 2: 5}}
    assert caplog.messages == [f"Objects counted in {copy}.mkv: nut (1)." for copy in range(2)]


def test_still_images_and_a_missing_extra_are_refused_before_the_model_loads(tmp_path, monkeypatch):
    with pytest.raises(LynxError, match="needs a video or a camera"):
        findings(open_source(Image.new("RGB", (9, 9))), None, track=True)
    monkeypatch.delitem(sys.modules, "det_lynx.workflows.tracking", raising=False)
    monkeypatch.setitem(sys.modules, "trackforge", None)
    with pytest.raises(LynxError, match=r'pip install "\.\[track\]"'):
        findings(open_source(film(tmp_path / "a.mp4")), None, track=True)
