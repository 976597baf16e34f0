"""Results as lines of text: JSON Lines, CSV, and the MOTChallenge format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from det_lynx.workflows.result import Result

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[-+=@'＋－＝＠].*|[\t\r\n].*|true|false"
    r"|(?=.*\d)[\d\s.,:/%$€£¥()-]+([ap]m)?|[\d.]+e[-+]?\d+"
    rf"|{_MONTH}[ ./-]?\d+|\d+[ ./-]?{_MONTH}([ ./-]\d+)?",
    re.IGNORECASE | re.DOTALL,
)
_SHOWN_AS_WRITTEN = re.compile(r"0|[1-9][0-9]{0,10}")


class RowFormat(NamedTuple):
    """A file's extension, its first line, and the lines for a result."""

    suffix: str
    header: str
    lines: Callable[[Result], str]


def _objects(result: Result) -> list[dict[str, Any]]:
    found = result.objects
    return [
        {
            "class": label,
            "score": round(score, 4),
            "box": [round(side, 2) for side in box],
            "track_id": number,
        }
        for label, score, box, number in zip(
            found.labels, found.scores.tolist(), found.boxes.tolist(), found.listed_ids(), strict=True
        )
    ]


def _json_line(result: Result) -> str:
    facts = {key: getattr(result, key) for key in ("video", "frame", "time", "width", "height")}
    rest = {"objects": _objects(result), "counts": result.counts, "error": result.error}
    return json.dumps({"image": result.name} | facts | rest) + "\n"


def _csv_lines(result: Result) -> str:
    place = [_as_text(result.name), _as_text(result.video or ""), result.frame, result.time]
    return _comma_separated(
        [*place, one["track_id"], _as_text(one["class"]), one["score"], *one["box"]]
        for one in _objects(result)
    )


def _mot_lines(result: Result) -> str:
    """Frames count from 1 here. The last three columns are a place in the world, which -1 leaves out."""
    rows = []
    for one in _objects(result):
        left, top, right, bottom = one["box"]
        if one["track_id"] is not None:
            box = [left, top, round(right - left, 2), round(bottom - top, 2)]
            rows.append([(result.frame or 0) + 1, one["track_id"], *box, one["score"], -1, -1, -1])
    return _comma_separated(rows)


def _as_text(name: str) -> str:
    """A leading apostrophe keeps a cell text. A name with one gets another, so that this can be undone."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) and not _SHOWN_AS_WRITTEN.fullmatch(name) else name


def _comma_separated(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


ROW_FORMATS = {
    "jsonl": RowFormat(".jsonl", "", _json_line),
    "csv": RowFormat(
        ".csv", "image,video,frame,time,track_id,class,score,left,top,right,bottom\n", _csv_lines
    ),
    "mot": RowFormat(".txt", "", _mot_lines),
}
