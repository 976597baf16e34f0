"""An OWL-ViT checkpoint's settings, as any release of transformers saves them, without its slow import."""

import json
from typing import Any, NamedTuple

from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.identity import Preprocessing

# transformers 4 leaves out of the file whatever has its default value.
VISION_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 768,
    "patch_size": 32,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
TEXT_DEFAULTS = {"hidden_size": 512, "max_position_embeddings": 16}


class Architecture(NamedTuple):
    """The settings of OWL-ViT's two towers, and of its input."""

    vision: dict[str, Any]
    text: dict[str, Any]
    preprocessing: Preprocessing


def read_architecture(checkpoint: Checkpoint) -> Architecture:
    """Raises OSError, KeyError or ValueError for a checkpoint that `Network` would not reproduce."""
    folder, config = checkpoint.folder, checkpoint.config
    if config["model_type"] != "owlvit":
        raise ValueError(f"its type is {config['model_type']}")
    vision, text = VISION_DEFAULTS | config["vision_config"], TEXT_DEFAULTS | config["text_config"]
    if vision["hidden_act"] != "quick_gelu":
        raise ValueError(f"its activation is {vision['hidden_act']}, and not quick_gelu")
    if (own := folder / "preprocessor_config.json").exists():
        processor = json.loads(own.read_bytes())
    else:  # where transformers 5 puts it
        processor = json.loads((folder / "processor_config.json").read_bytes())["image_processor"]
    mean, std = processor["image_mean"], processor["image_std"]
    return Architecture(vision, text, Preprocessing(size=vision["image_size"], mean=mean, std=std))
