"""Model-labelled images for a dense head to learn from."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch

from det_lynx.data.extras import needing_extra
from det_lynx.data.media.frames import Frame
from det_lynx.data.media.images import load_image
from det_lynx.data.media.sources import is_video
from det_lynx.data.records import Objects, Sample
from det_lynx.data.sketch import mark, marks
from det_lynx.errors import LynxError
from det_lynx.inference.merge import SAME_OBJECT
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import Task
from det_lynx.overlaps import nms
from det_lynx.progress import log, track

MOST_IMAGES = 600  # each costs a pass of both trunks
FRAMES_A_SECOND = 1  # at most: closer ones teach nothing new
LEAST_SCORE = 0.1  # a fainter box is taught as background


def model_labelled(
    teacher: Task, files: Sequence[Path], labelled: Sequence[Sample], folder: Path
) -> list[Sample]:
    """Each box has the teacher's score, which its student learns to give. Frames are saved in `folder`.

    Copies of the `labelled` images are left out, so no validation image is learned from.
    """
    frames, samples = _frames(files, set(marks(labelled))), list[Sample]()
    for frame, found in track(detect(Pipeline([teacher]), frames, LEAST_SCORE), f"{teacher.name}: labelling"):
        assert isinstance(frame, Frame)
        path = frame.path or folder / f"{len(samples)}.jpg"
        if not frame.path:
            frame.image.save(path, quality=95)
        samples.append(
            Sample(path, f"model-labelled/{len(samples)}", *frame.image.size, _one_name_each(found))
        )
    if not samples:
        raise LynxError("Every unlabelled image is unreadable, or is one of the labelled ones.")
    log.info("%s: %d more images are model-labelled.", teacher.name, len(samples))
    return samples


def _frames(files: Sequence[Path], known: Collection[str]) -> Iterator[Frame]:
    """About `MOST_IMAGES` at most, evenly over the images and the videos' time."""
    stills = [one for one in files if not is_video(one) and mark(one) not in known]
    videos = []
    if paths := list(filter(is_video, files)):
        with needing_extra("video", "Video"):
            from det_lynx.data.media.video import Video
        for path in paths:
            with _passing_over_damage():
                videos.append(Video(path))
    seconds = sum((video.frame_count or 0) / video.fps for video in videos)
    stride = max(1, (len(stills) + seconds * FRAMES_A_SECOND) / MOST_IMAGES)
    for at in range(round(len(stills) / stride)):
        with _passing_over_damage():
            yield Frame("", load_image(path := stills[int(at * stride)]), path)
    for video in videos:
        with _passing_over_damage():
            for _, image in islice(video.frames(every=stride / FRAMES_A_SECOND), MOST_IMAGES):
                yield Frame("", image, None)


@contextmanager
def _passing_over_damage() -> Iterator[None]:
    try:
        yield
    except LynxError as error:
        log.warning("Could not read %s", error)


def _one_name_each(found: Objects) -> Objects:
    kept = nms(torch.from_numpy(found.boxes), torch.from_numpy(found.scores), SAME_OBJECT)
    return found.take(kept.numpy())
