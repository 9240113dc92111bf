"""Opens a model to predict with: one of our checkpoints, or a published semantic-segmentation model of transformers."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
)

from segtui.data.classes import Class, default_colour
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.models.hub import load_pretrained, model_folder
from segtui.models.semantic.checkpoint import DESCRIPTION, load_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import TransformersNetwork


def load_semantic(model: str | Path, device: torch.device | str = "cpu") -> SemanticModel:
    if (Path(model) / DESCRIPTION).exists():
        return load_checkpoint(Path(model), device)
    config = load_pretrained(AutoConfig, model, trust_remote_code=False)
    if not is_semantic(config):
        raise InputError(
            f'{model} is a "{config.model_type}" model, which transformers does not offer for semantic segmentation.',
            "Choose one such as SegFormer or UPerNet, or make one with `segtui train`.",
        )
    loaded = load_pretrained(MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)], model, dtype=torch.float32)
    network = TransformersNetwork(loaded, **preprocessing(model, config)).to(device).eval()
    names = {int(number): str(name).strip() for number, name in config.id2label.items()}
    if len(names) < 2:
        raise InputError(
            f"{model} has one output, so it can't choose between classes.", "It needs at least two labels."
        )
    classes = tuple(Class(number, names[number], default_colour(number)) for number in sorted(names))
    if not network.size:
        return SemanticModel(network, classes, Intensity())
    # It was trained on whole images at this size, so only a panorama is cut into tiles.
    side = round(math.sqrt(math.prod(network.size)))
    return SemanticModel(network, classes, Intensity(), side=side, tile=2 * side)


def is_semantic(config: Any) -> bool:
    return type(config) in MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING


def preprocessing(model: str | Path, config: Any) -> dict[str, Any]:
    """The arguments of `TransformersNetwork` that do what the model's own image processor does."""
    folder = model_folder(model)
    if folder and not (folder / "preprocessor_config.json").exists():
        return {"size": fixed_size(config)}
    processor = load_pretrained(AutoImageProcessor, model, trust_remote_code=False)
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    stretched = [size["height"], size["width"]] if processor.do_resize and size.get("height") else None
    normalises = getattr(processor, "do_normalize", False)
    return {
        "mean": processor.image_mean if normalises else (0.0, 0.0, 0.0),
        "std": processor.image_std if normalises else (1.0, 1.0, 1.0),
        "size": fixed_size(config) or stretched,
        "bgr": bool(getattr(processor, "do_flip_channel_order", False)),
    }


def fixed_size(config: Any) -> list[int] | None:
    """The one input size of a plain vision transformer. Other models take any."""
    if config.model_type not in ("beit", "data2vec-vision", "dpt") or not getattr(config, "image_size", None):
        return None
    return [config.image_size] * 2 if isinstance(config.image_size, int) else list(config.image_size)
