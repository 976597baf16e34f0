"""The usual ways to run OWL-ViT, for the benchmarks to time. Each goes from image files to final boxes.

They get what a careful user would give them: text vectors computed once, one preprocessing for all
adapters, and for OpenVINO a queue that keeps every core busy.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_convert
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from det_lynx.cache import cache_folder
from det_lynx.data.records import Objects
from det_lynx.files import replacing
from det_lynx.hardware import Runtime, import_openvino

Prompts = Mapping[str, str]  # by class

HEADS = r"class_head\.dense0|box_head\.dense[01]"
ALL_BLOCKS = rf"owlvit\.vision_model\.encoder\.layers\.\d+\.(self_attn\.\w+_proj|mlp\.fc\d)|{HEADS}"
LAST_MLP = rf"owlvit\.vision_model\.encoder\.layers\.11\.mlp\.fc\d|{HEADS}"


class Transformers(nn.Module):
    """transformers' own model and processor, with the queries given as vectors."""

    def __init__(self, base: str) -> None:
        super().__init__()
        self.model = OwlViTForObjectDetection.from_pretrained(base).requires_grad_(False).eval()
        self.processor = OwlViTProcessor.from_pretrained(base)

    def queries(self, prompts: Prompts) -> Tensor:
        tokens = self.processor(text=list(prompts.values()), padding=True, return_tensors="pt").to(
            self.model.device
        )
        return self.model.owlvit.get_text_features(**tokens).pooler_output

    def pixels(self, image: Image.Image) -> Tensor:
        return self.processor(images=image, return_tensors="pt")["pixel_values"].to(self.model.device)

    def forward(self, pixels: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, P, C), and xyxy boxes (B, P, 4) in fractions of the image."""
        grid, _ = self.model.image_embedder(pixels.to(self.model.dtype))
        features = grid.flatten(1, 2)
        logits, _ = self.model.class_predictor(features, queries[None].to(features.dtype))
        boxes = self.model.box_predictor(features, grid)
        return logits.float(), box_convert(boxes.float(), "cxcywh", "xyxy")

    def add_loras(self, names: Sequence[str], layers: str) -> PeftModel:
        config = LoraConfig(r=8, lora_alpha=8, target_modules=layers)
        adapted = get_peft_model(self.model, config, adapter_name=names[0])
        for name in names[1:]:
            adapted.add_adapter(name, config)
        return adapted


def final_boxes(scores: Tensor, boxes: Tensor, classes: Sequence[str], size: tuple[int, int]) -> Objects:
    """The best 300 pairs of scores (P, C), NMS within each class, and the best 100 of what is left."""
    best, pairs = scores.flatten().topk(min(300, scores.numel()))
    labels, found = pairs % len(classes), boxes[pairs // len(classes)].clamp(0, 1)
    kept = batched_nms(found, best, labels, 0.5)[:100]
    names = [classes[label] for label in labels[kept].tolist()]
    return Objects.of(found[kept].cpu().numpy(), names, scores=best[kept].cpu().numpy()).scaled(*size)


class LoraPerTask:
    """One full pass for each adapter. They are untrained, which changes the boxes and not the time."""

    def __init__(self, base: str, tasks: Mapping[str, Prompts], layers: str, runtime: Runtime) -> None:
        self._tasks, self._network = tasks, Transformers(base)
        self._queries = {name: self._network.queries(one).to(runtime.device) for name, one in tasks.items()}
        self.adapted = self._network.add_loras(list(tasks), layers).to(runtime.device, runtime.dtype).eval()

    def __call__(self, paths: Sequence[Path]) -> Iterator[Objects]:
        for path in paths:
            image = Image.open(path).convert("RGB")
            pixels, parts = self._network.pixels(image), []
            for name, prompts in self._tasks.items():
                self.adapted.set_adapter(name)
                with torch.inference_mode():
                    logits, boxes = self._network(pixels, self._queries[name])
                    parts.append(final_boxes(logits[0].sigmoid(), boxes[0], list(prompts), image.size))
            yield Objects.join(parts)


class OpenVinoZeroShot:
    """The whole detector as one OpenVINO graph: a single pass, and nothing learned."""

    def __init__(self, base: str, prompts: Prompts, runtime: Runtime) -> None:
        self._classes, self._network = list(prompts), Transformers(base)
        self._queries = self._network.queries(prompts)
        graph = cache_folder("benchmarks") / f"{Path(base).name}-{len(prompts)}.onnx"
        if not graph.exists():
            example = (self._network.pixels(Image.new("RGB", (64, 64))), self._queries)
            with replacing(graph) as partial:
                torch.onnx.export(self._network.eval(), example, partial, external_data=False, verbose=False)
        openvino = import_openvino()
        precision = {"INFERENCE_PRECISION_HINT": runtime.precision.replace("fp", "f")}
        self._queues = {
            hint: openvino.AsyncInferQueue(
                openvino.Core().compile_model(graph, "CPU", precision | {"PERFORMANCE_HINT": hint})
            )
            for hint in ("LATENCY", "THROUGHPUT")
        }

    def __call__(self, paths: Sequence[Path]) -> Iterator[Objects]:
        outputs: dict[int, tuple[Any, ...]] = {}

        def keep(request: Any, about: tuple[int, tuple[int, int]]) -> None:
            outputs[about[0]] = (*(np.array(one.data[0]) for one in request.output_tensors), about[1])

        queue = self._queues["LATENCY" if len(paths) == 1 else "THROUGHPUT"]
        queue.set_callback(keep)
        for index, path in enumerate(paths):
            image = Image.open(path).convert("RGB")
            inputs = [self._network.pixels(image).numpy(), self._queries.numpy()]
            queue.start_async(inputs, (index, image.size))
        queue.wait_all()
        for _, (logits, boxes, size) in sorted(outputs.items()):
            yield final_boxes(torch.tensor(logits).sigmoid(), torch.tensor(boxes), self._classes, size)
