"""A real OWL-ViT with a few thousand random weights, and pictures simple enough for it to learn."""

import json
import os
import socket
import subprocess
import sys
import zlib

import numpy as np
from PIL import Image, ImageDraw
from safetensors.numpy import save_file

from det_lynx.data.formats.writers import open_writer
from det_lynx.data.records import Objects, Sample
from det_lynx.errors import LynxError
from det_lynx.store.task_file import TaskFile

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 60), "blue": (40, 60, 230), "yellow": (235, 220, 40)}


def make_base(folder, seed=0):
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tower = {"intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    special = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = OwlViTConfig(
        text_config=tower
        | special
        | {"hidden_size": 24, "vocab_size": len(tokens), "max_position_embeddings": 32},
        vision_config=tower | {"hidden_size": 32, "image_size": 96, "patch_size": 16},
        projection_dim=24,
    )
    folder.mkdir(parents=True)
    config.to_json_file(folder / "config.json", use_diff=False)
    shapes = {
        name: tuple(value.shape) for name, value in OwlViTForObjectDetection(config).state_dict().items()
    }
    save_file(
        {name: _weights(name, shape, seed) for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    processor = {
        "image_mean": [0.5, 0.45, 0.4],
        "image_std": [0.27, 0.26, 0.28],
        "size": [96, 96],
        "resample": 3,
    }
    for name, content in {
        "preprocessor_config.json": processor,
        "vocab.json": {token: index for index, token in enumerate(tokens)},
        "tokenizer_config.json": {"tokenizer_class": "CLIPTokenizer"},
    }.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


def make_vit(folder, seed=0, **changes):
    """A timm ViT, as Faster R-CNN's backbone or the verifier's."""
    import timm

    shape = {"embed_dim": 32, "depth": 2, "num_heads": 2, "img_size": 96} | changes
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": shape,
        "num_classes": 0,
        "pretrained_cfg": {"mean": [0.5, 0.45, 0.4], "std": [0.27, 0.26, 0.28], "input_size": [3, 96, 96]},
    }
    state = timm.create_model(config["architecture"], num_classes=0, **shape).state_dict()
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: _weights(name, tuple(value.shape), seed) for name, value in state.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


def _weights(name, shape, seed):
    # NumPy's legacy generator never changes, so the base keeps the fingerprint that stored tasks ask for.
    noise = np.random.RandomState(zlib.crc32(f"{name} {seed}".encode())).standard_normal(shape)
    if len(shape) > 1:
        quiet = any(part in name for part in ("dense2", "logit_s", "position", "out_proj", "fc2"))
        values = noise / np.sqrt(np.prod(shape[1:])) * (0.2 if quiet else 1)
    else:
        offsets = {"logit_scale.bias": 9, "logit_shift.bias": -0.5, "class_embedding": 0}
        usual = 1 if "norm" in name and name.endswith("weight") else 0
        values = next((offsets[end] for end in offsets if name.endswith(end)), usual) + 0.05 * noise
    return np.asarray(values, np.float32)


def draw_scene(names, random, *, cells=6, cell=16, background=(128, 128, 128)):
    """A square for each name, mostly on a cell of its own, and near where that patch's box starts."""
    noise = random.integers(-6, 7, (cells * cell, cells * cell, 3))
    image = Image.fromarray((noise + background).clip(0, 255).astype(np.uint8))
    boxes = []
    for name, place in zip(names, random.choice((cells - 1) ** 2, len(names), replace=False), strict=True):
        left, top = (cell * index + cell * 3 // 8 for index in divmod(int(place), cells - 1))
        ImageDraw.Draw(image).rectangle([left, top, left + cell - 1, top + cell - 1], COLOURS[name])
        boxes.append([left, top, left + cell, top + cell])
    return image, Objects.of(boxes, names)


def make_dataset(folder, classes, *, train=16, val=8, per_image=2, seed=0, **scene):
    """In VOC format, with a folder for each split."""
    random = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        with open_writer("voc", folder / split, classes) as writer:
            for index in range(count):
                names = [classes[(index + offset) % len(classes)] for offset in range(per_image)]
                image, objects = draw_scene(names, random, **scene)
                path = folder / split / f"{split}{index}.png"
                writer.add(Sample(path, path.name, *image.size, objects))
                image.save(path)
    return folder


def same(first, second):
    """Whether two lists of results hold the very same boxes, of which there must be some."""
    assert sum(len(result.objects) for result in first)
    return all(
        a.objects.labels == b.objects.labels
        and np.array_equal(a.objects.boxes, b.objects.boxes)
        and np.array_equal(a.objects.scores, b.objects.scores)
        for a, b in zip(first, second, strict=True)
    )


def proposals(task, image):
    """What a task's first tail says, before anything is merged or verified."""
    import torch

    source, tail = task.branches[0].source, task.branches[0].tail
    with torch.no_grad():
        return tail.propose(source.trunk([source.identity.preprocessing.pixels(image)], tail.needs)[0])


def variants_of(task_file, folder, count):
    """Files of the same task, each with other thresholds."""
    task, paths = TaskFile.read(task_file), [folder / f"variant{index}.safetensors" for index in range(count)]
    for index, path in enumerate(paths):
        info = task.info.model_copy(update={"thresholds": (index / count,) * len(task.info.classes)})
        path.write_bytes(TaskFile(info, task.tensors).to_bytes())
    return paths


def every_step_back(model, name):
    """The content of the task's file, or None for no file: now, and after each undo that there is."""
    path, contents = model.path / f"tasks/{name}.safetensors", []
    while True:
        contents.append(path.read_bytes() if path.exists() else None)
        try:
            model.undo_task(name)
        except LynxError as error:
            assert "no earlier version" in str(error)
            return contents


def in_two_processes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return subprocess.check_output(
        [sys.executable, "-m", *launch, "-m", "det_lynx", *arguments],
        text=True,
        timeout=180,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
    )
