"""Videos and cameras through the command line and Python, with the tiny model."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tiny
from camera_server import PASSWORD, Camera
from films import beep_time, film, overwrite, packets
from test_benchmarks import rows_of  # noqa: F401 - a fixture
from test_manual import ROOT, desk, run_commands, run_snippets  # noqa: F401 - `desk` is a fixture

from det_lynx import LynxError
from det_lynx.cli import main
from det_lynx.data.media.video import Video


def belt(index):
    """In turn, a red part goes right and a yellow one down. They jump a patch, as the model needs."""
    pixels = np.full((96, 96, 3), 128, np.uint8)
    along = 6 + 16 * (index % 10 // 2)
    if index % 20 < 10:
        pixels[6:22, along : along + 16] = tiny.COLOURS["red"]
    else:
        pixels[along : along + 16, 6:22] = tiny.COLOURS["yellow"]
    return pixels


@pytest.fixture
def clip(tmp_path):
    return film(tmp_path / "belt.mp4", 30, draw=belt, options={"crf": "5"}, beep=("aac", 1))


@pytest.fixture
def camera():
    with Camera(lambda _: belt(0)) as server:
        yield server


@pytest.fixture
def lynx(capsys, monkeypatch, tmp_path, own_logging, taught, runtime_arguments):
    """Runs a command on the model, and returns its exit value, its output and its notices."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        with pytest.raises(SystemExit) as stopped:
            main([command, str(taught), *map(str, arguments), *runtime_arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_parts_are_followed_and_counted(model, clip):
    results = model.predict(clip, track=True)
    assert [result.objects.track_ids.tolist() for result in results] == [[1]] * 10 + [[2]] * 10 + [[3]] * 10
    last = results[-1]
    assert (last.video, last.frame, last.time, last.counts) == ("belt.mp4", 29, 2.9, {"red": 2, "yellow": 1})


def test_standard_output_holds_rows_alone_and_the_same_as_a_file(lynx, clip):
    code, printed, notices = lynx("predict", clip, "--track", "--format", "csv")
    assert (code, notices) == (0, "Objects counted in belt.mp4: red (2), yellow (1).\n")
    row = list(csv.DictReader(io.StringIO(printed)))[12]
    assert (row["frame"], row["time"], row["track_id"], row["class"]) == ("12", "1.2", "2", "yellow")
    assert lynx("predict", clip, "--track", "--out", "rows.csv")[0] == 0
    assert Path("rows.csv").read_text() == printed
    assert lynx("predict", clip, "--format", "mot", "--out", "-")[1].startswith("1,1,")
    assert lynx("predict", clip, "--track")[1].splitlines()[-1].endswith("\t3")


def test_rows_replace_nothing_unasked_and_nothing_when_unfinished(model, clip, tmp_path):
    model.predict(clip, format="jsonl", out=tmp_path / "rows")
    out = tmp_path / "rows/predictions.jsonl"
    whole = out.read_text()
    with pytest.raises(LynxError, match="already exists"):
        model.stream(clip, out=out)
    with pytest.raises(LynxError, match="its own source"):
        model.stream(clip, format="csv", out=clip, overwrite=True)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(LynxError, match="not a file"):
        model.stream(clip, format="csv", out=tmp_path / "pipe", overwrite=True)
    unfinished = model.stream(clip, out=out, overwrite=True)
    next(unfinished)
    unfinished.close()
    assert (out.read_text(), len(whole.splitlines()), list(out.parent.iterdir())) == (whole, 30, [out])


@pytest.mark.parametrize(("command", "out"), [("predict", "o.jsonl"), ("visualize", "o.mp4")])
def test_a_damaged_video_is_named_and_its_other_frames_are_saved(lynx, tmp_path, command, out):
    path = film(tmp_path / "clip.mp4", draw=belt, options={"g": "1"})
    code, _, notices = lynx(command, overwrite(path, *packets(path)[6]), "--track", "--out", out)
    assert "1 of the files" in code and f"{path}: the video is damaged" in notices
    if command == "predict":
        assert [json.loads(line)["error"] is None for line in Path(out).read_text().splitlines()] == [
            True
        ] * 11 + [False]
    else:
        assert [time for time, _ in Video(Path(out)).frames()][4:8] == [0.4, 0.5, 0.7, 0.8]


def test_an_overlay_has_the_sound_and_shows_the_ids(model, clip, tmp_path):
    model.visualize(clip, out=tmp_path / "boxes.mp4", track=True)
    assert beep_time(tmp_path / "boxes.mp4") == pytest.approx(1, abs=0.01)
    frame = np.asarray(Video(tmp_path / "boxes.mp4").image_at(15), float)
    with_id, without = (
        np.abs(frame - model.predict(clip, track=one)[15].draw()).mean() for one in (True, False)
    )
    assert with_id < 0.8 * without


@pytest.mark.parametrize(
    ("command", "out", "stop"),
    [("predict", "o.jsonl", signal.SIGTERM), ("visualize", "o.mp4", signal.SIGINT)],
)
def test_stopping_a_camera_is_a_clean_end(
    taught, runtime_arguments, camera, tmp_path, monkeypatch, command, out, stop
):
    monkeypatch.chdir(tmp_path)
    # A shell's background jobs inherit a Ctrl-C that is ignored.
    program = "import signal as s, det_lynx.cli as c; s.signal(s.SIGINT, s.default_int_handler); c.main()"
    words = [command, taught, camera.address, "--track", "--out", out, *runtime_arguments]
    with subprocess.Popen(
        [sys.executable, "-c", program, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        deadline = time.monotonic() + 90
        while run.poll() is None and time.monotonic() < deadline:
            if Path(out).exists() and Path(out).stat().st_size > 2000:
                break
            time.sleep(0.02)
        run.send_signal(stop)
        printed, notices = run.communicate(timeout=60)
    assert (run.returncode, notices) == (0, f"Objects counted in {camera.name}: red (1).\n")
    assert PASSWORD.encode() not in Path(out).read_bytes() + printed.encode()
    saved = list(
        map(json.loads, Path(out).read_text().splitlines())
        if command == "predict"
        else Video(Path(out)).frames()
    )
    assert len(saved) > 3 and [path.name for path in tmp_path.iterdir()] == [out]


def test_a_slow_loop_over_a_camera_does_not_fall_behind(model, camera):
    for result in islice(model.stream(camera.address), 1, 5):
        assert camera.sent - result.frame < 20
        time.sleep(0.5)  # 25 frames


def test_a_camera_that_does_not_answer_costs_no_file(model, camera, tmp_path):
    camera.is_on = False
    for out, run in [("o.mp4", model.visualize), ("o.csv", model.stream)]:
        (tmp_path / out).write_text("earlier")
        with pytest.raises(LynxError, match=camera.name):
            list(run(camera.address, out=tmp_path / out, overwrite=True))
        assert (tmp_path / out).read_text() == "earlier"
    with pytest.raises(LynxError, match="never ends"):
        model.predict(camera.address)


@pytest.mark.parametrize(
    "command",
    [
        "predict {} a.jpg",
        "predict {model} a.jpg {}",
        "evaluate {model} {} --out o",
        "check {}",
        "check a {}",
        "learn m a {} --name t",
    ],
)
def test_an_address_in_the_wrong_place_is_not_repeated(camera, taught, own_logging, capsys, command):
    with pytest.raises(SystemExit) as stopped:
        main(command.format(camera.address, model=taught).split())
    assert stopped.value.code and PASSWORD not in f"{stopped.value.code} {capsys.readouterr()}"


@pytest.mark.usefixtures("desk")
def test_the_manual(clip, model, capsys):
    model.path.rename("my-model")
    run_commands(ROOT / "docs/video.md")
    capsys.readouterr()
    run_snippets(ROOT / "docs/video.md")
    assert capsys.readouterr().out.splitlines()[-1] == "{'red': 2, 'yellow': 1}"


def test_the_benchmark(rows_of, taught, clip, runtime_arguments):  # noqa: F811
    rows = rows_of("video.py", taught, clip, *runtime_arguments)
    assert rows["Frames in memory"][1] == "100%" and float(rows["`visualize --track`"][0]) > 0
