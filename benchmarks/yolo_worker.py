"""The child process of yolo.py, and the only code that imports Ultralytics.

It answers each line of [YOLO, engine, files] with [seconds, boxes]. It resizes and suppresses with
Ultralytics' functions but calls the engines itself, since `YOLO.predict` cannot set their precision.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import torch
import torchvision  # noqa: F401 (Ultralytics uses its faster NMS only if it is already imported)
from common import timed
from torch import Tensor, nn
from ultralytics import YOLO, settings
from ultralytics.data.augment import LetterBox
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import scale_boxes

from det_lynx.hardware import Runtime, import_onnxruntime, import_openvino

Shape = tuple[int, ...]
Forward = Callable[[Tensor], Tensor]

SIDE = 640
NMS_IOU = 0.7  # Ultralytics' default
OBJECTS, POINTS_AN_OBJECT = 3, 10  # its training assigns each object ten points, all of which reach NMS


@dataclass(frozen=True)
class Setup:
    classes: int
    precision: str
    threads: int
    square: bool


def is_nms_free(name: str) -> bool:
    return name.startswith("YOLO26")


def untrained(name: str, classes: int) -> YOLO:
    """As built, its activations fade and all scores tie, so its batch norms are fitted to noise."""
    torch.manual_seed(0)
    yolo = YOLO(f"{name.lower()}.yaml")
    network = DetectionModel(f"{name.lower()}.yaml", nc=classes, verbose=False)
    network.args, network.task = yolo.model.args, yolo.task
    yolo.model = network
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    # Noise of every coarseness, like a photo: white noise alone would leave a photo's activations huge.
    layers = (
        nn.functional.interpolate(torch.rand(2, 3, cells, cells), SIDE // 2) for cells in (2, 8, 32, 128)
    )
    with torch.no_grad():
        network.train()(sum(layers) / 2 - 0.5)
    network.eval()
    return yolo


def exported(name: str, classes: int) -> Path:
    """An ONNX file for any input size, kept in the working folder."""
    path = Path(f"{name}-{classes}-classes.onnx").resolve()
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as scratch, chdir(scratch):
            head = {"nms": False} if is_nms_free(name) else {}
            made = untrained(name, classes).export(format="onnx", dynamic=True, simplify=False, **head)
            Path(made).replace(path)
    return path


def by_pytorch(name: str, setup: Setup, shape: Shape) -> Forward:
    network = untrained(name, setup.classes).model
    network.end2end = is_nms_free(name)
    dtype = Runtime(torch.device("cpu"), setup.precision, "torch").dtype
    network = network.fuse(verbose=False).to(dtype, memory_format=torch.channels_last)
    return lambda pixels: network(pixels.to(dtype, memory_format=torch.channels_last))[0].float()


def by_onnxruntime(name: str, setup: Setup, shape: Shape) -> Forward:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next contestant
    for axis, size in zip(("batch", "channels", "height", "width"), shape, strict=True):
        options.add_free_dimension_override_by_name(axis, size)
    session = onnxruntime.InferenceSession(exported(name, setup.classes), options, ["CPUExecutionProvider"])
    return lambda pixels: torch.from_numpy(session.run(None, {"images": pixels.numpy()})[0])


def by_openvino(name: str, setup: Setup, shape: Shape, *, streams: int = 1) -> Forward:
    core = import_openvino().Core()
    graph = core.read_model(exported(name, setup.classes))
    graph.reshape(list(shape))
    options = {
        "INFERENCE_PRECISION_HINT": setup.precision.replace("fp", "f"),
        "INFERENCE_NUM_THREADS": setup.threads,
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": streams,
    }
    compiled = core.compile_model(graph, "CPU", options)
    request_of = cache(lambda thread: compiled.create_infer_request())  # one serves one thread at a time
    return lambda pixels: torch.from_numpy(
        request_of(threading.get_ident()).infer([pixels.numpy()], share_inputs=True)[0]
    )


class Detector:
    """One YOLO on one engine, compiled for each input shape that it meets."""

    def __init__(self, name: str, engine: str, setup: Setup) -> None:
        streams = setup.threads if engine == "OpenVINO for throughput" else 1
        build = {"PyTorch": by_pytorch, "ONNX Runtime": by_onnxruntime}.get(engine)
        build = build or partial(by_openvino, streams=streams)
        self._forward_for = cache(partial(build, name, setup))
        self._is_nms_free, self._letterbox = is_nms_free(name), LetterBox(SIDE, auto=not setup.square)
        self._compiling, self._running = threading.Lock(), threading.Semaphore(streams)
        self._pool = ThreadPoolExecutor(streams + 1)  # one more decodes while the others run the network
        self._thresholds: dict[str, float] = {}

    def count_boxes(self, paths: Sequence[str]) -> int:
        return sum(map(len, (self._pool.map if len(paths) > 1 else map)(self._detect, paths)))

    @torch.no_grad()
    def _detect(self, path: str) -> Tensor:
        image = cv2.imread(path)
        pixels = torch.from_numpy(cv2.dnn.blobFromImage(self._letterbox(image=image), 1 / 255, swapRB=True))
        with self._compiling:
            forward = self._forward_for(tuple(pixels.shape))
        with self._running:
            output = forward(pixels)
        if path not in self._thresholds:
            self._thresholds[path] = self._threshold(output[0])
        [found] = non_max_suppression(output, self._thresholds[path], NMS_IOU, end2end=self._is_nms_free)
        found[:, :4] = scale_boxes(pixels.shape[2:], found[:, :4], image.shape)
        return found

    def _threshold(self, output: Tensor) -> float:
        """What passes as many candidates as trained weights would: a fixed one passes none or thousands."""
        scores = output[:, 4] if self._is_nms_free else output[4:].amax(0)
        candidates = OBJECTS * (1 if self._is_nms_free else POINTS_AN_OBJECT)
        return scores.topk(candidates + 1).values[-1].item()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the libraries print must not pass for an answer
    settings.update(sync=False)  # its analytics
    setup = Setup(**json.loads(sys.argv[1]))
    detector_for = cache(partial(Detector, setup=setup))
    for line in sys.stdin:
        name, engine, paths = json.loads(line)
        torch.set_num_threads(setup.threads)  # Ultralytics changes it on import and on export
        print(json.dumps(timed(detector_for(name, engine).count_boxes, paths)), file=answers, flush=True)


if __name__ == "__main__":
    main()
