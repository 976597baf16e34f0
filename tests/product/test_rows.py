import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from det_lynx.data.records import NO_TRACK, Objects
from det_lynx.workflows.result import Result
from det_lynx.workflows.rows import ROW_FORMATS

FOUND = Objects.of([[10, 20, 40.5, 60], [1, 2, 3, 4]], ["bolt", "nut"], scores=[0.9, 0.25])
TRACKED = replace(FOUND, track_ids=np.array([7, NO_TRACK]))
FRAME = Result("a_000003.jpg", 64, 48, TRACKED, video="a.mp4", frame=3, time=0.12, counts={"bolt": 1})


def written(format, result):
    return ROW_FORMATS[format].header + ROW_FORMATS[format].lines(result)


def cells(name):
    result = Result(name, 9, 9, Objects.of([[0, 0, 1, 1]], [name]), video=name)
    [row] = csv.DictReader(io.StringIO(written("csv", result), newline=""))
    return {row["image"], row["video"], row["class"]}


def test_csv_has_a_row_for_each_box():
    assert written("csv", FRAME).splitlines() == [
        "image,video,frame,time,track_id,class,score,left,top,right,bottom",
        "a_000003.jpg,a.mp4,3,0.12,7,bolt,0.9,10.0,20.0,40.5,60.0",
        "a_000003.jpg,a.mp4,3,0.12,,nut,0.25,1.0,2.0,3.0,4.0",
    ]


def test_mot_counts_frames_from_one_and_has_only_tracked_boxes():
    assert written("mot", FRAME) == "4,7,10.0,20.0,30.5,40.0,0.9,-1,-1,-1\n"


def test_jsonl_has_a_line_for_each_image_whatever_its_name():
    line = json.loads(written("jsonl", FRAME))
    assert line["objects"][0] == {"class": "bolt", "score": 0.9, "box": [10, 20, 40.5, 60], "track_id": 7}
    assert (line["frame"], line["time"], line["counts"]) == (3, 0.12, {"bolt": 1})
    name = "=é\n\u2028\udcff.jpg"
    [text] = written("jsonl", Result(name, 0, 0, Objects.of(), "damaged")).encode().decode().splitlines()
    assert (json.loads(text)["image"], json.loads(text)["error"]) == (name, "damaged")


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "+a",
        "-a.jpg",
        "@a",
        " =a",
        "\ta",
        "＝a",
        "'a",
        "007",
        "1.50",
        "1e5",
        "3-4",
        "1/2",
        "TRUE",
        "MARCH1",
        "123456789012",
    ],
)
def test_a_name_that_a_spreadsheet_would_run_or_convert_is_marked_as_text(name):
    assert cells(name) == {f"'{name}"}


@pytest.mark.parametrize(
    "name", ["bolt", "10", "0001.jpg", "m8-20", "may", 'a,"b"\nc', "a\r=b", "é ж", "a=b"]
)
def test_other_names_stay_as_they_are(name):
    assert cells(name) == {name}
