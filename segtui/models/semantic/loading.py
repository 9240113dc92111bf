"""Opens a model to predict with: one of our checkpoints, or a published semantic-segmentation model of transformers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from transformers import MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING, AutoConfig, AutoImageProcessor

from segtui.data.classes import Class, default_colour
from segtui.errors import InputError, UnavailableError
from segtui.models.hub import load_pretrained, model_folder
from segtui.models.kinds import QUERY_MODELS
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import DESCRIPTION, load_checkpoint
from segtui.models.semantic.encoders import MEAN, STD
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import TransformersNetwork
from segtui.models.semantic.objective import ClassObjective


def published_config(model: str | Path) -> Any:
    """None for a checkpoint of ours."""
    return None if (Path(model) / DESCRIPTION).exists() else load_pretrained(AutoConfig, model, trust_remote_code=False)


def load_semantic(model: str | Path, device: torch.device | str = "cpu") -> SemanticModel:
    if (config := published_config(model)) is None:
        return load_checkpoint(Path(model), device)
    if config.model_type in QUERY_MODELS:  # which `open_predictor` never asks for here
        raise InputError(
            f'{model} is a "{config.model_type}" model, which segtui can predict and evaluate with, but not export.',
            "Export a checkpoint of `train`, or a model such as SegFormer or UPerNet.",
        )
    if not is_semantic(config):
        raise InputError(
            f'{model} is a "{config.model_type}" model, which segtui can\'t make masks with.',
            "Choose one such as SegFormer, UPerNet, Mask2Former, OneFormer or EoMT, or make one with `segtui train`.",
        )
    loaded = load_pretrained(MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)], model, dtype=torch.float32)
    processor = load_processor(model)
    preprocessing = _preprocessing(processor, config)
    network = TransformersNetwork(loaded, *normalisation(processor), preprocessing.size, is_bgr(processor))
    names = {int(number): str(name).strip() for number, name in config.id2label.items()}
    if len(names) < 2:
        raise InputError(
            f"{model} has one output, so it can't choose between classes.", "It needs at least two labels."
        )
    classes = tuple(Class(number, names[number], default_colour(number)) for number in sorted(names))
    return SemanticModel(preprocessing, network.to(device).eval(), ClassObjective(classes))


def is_semantic(config: Any) -> bool:
    return type(config) in MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING


def load_processor(model: str | Path, **settings: Any) -> Any:
    """The model's own image processor, or None if it comes with none."""
    folder = model_folder(model)
    if folder and not any(folder.glob("*processor_config.json")):
        return None
    try:
        return load_pretrained(AutoImageProcessor, model, trust_remote_code=False, **settings)
    except UnavailableError:
        # The cache remembers that the Hub has no such file, which is another thing than not having asked.
        if isinstance(try_to_load_from_cache(str(model), "preprocessor_config.json"), str | None):
            raise
        return None


def normalisation(processor: Any) -> tuple[list[float], list[float]]:
    """The mean and deviation that do to RGB in 0..1 what the processor does to pixels. Without one, ImageNet's."""
    if processor is None:
        return list(MEAN), list(STD)
    mean, std = (processor.image_mean, processor.image_std) if getattr(processor, "do_normalize", False) else (0, 1)
    top = 255 * (processor.rescale_factor if getattr(processor, "do_rescale", False) else 1)
    return (np.broadcast_to(mean, 3) / top).tolist(), (np.broadcast_to(std, 3) / top).tolist()


def is_bgr(processor: Any) -> bool:
    return bool(getattr(processor, "do_flip_channel_order", False))


def _preprocessing(processor: Any, config: Any) -> Preprocessing:
    """What the processor would crop away must be labelled too, so the image is stretched to the size of its crop."""
    size: Any = {}
    if getattr(processor, "do_center_crop", False):
        size = processor.crop_size
    elif getattr(processor, "do_resize", False):
        size = processor.size
    step, fixed = getattr(processor, "ensure_multiple_of", None) or 1, fixed_size(config)
    own = [round(size[side] / step) * step for side in ("height", "width")] if size.get("height") else None
    # A plain DPT fits its position embeddings to any square, and its config gives the size of its backbone's training.
    any_square = config.model_type == "dpt" and not config.is_hybrid and own and own[0] == own[1]
    chosen = own if any_square else fixed or own
    cubic = getattr(processor, "resample", None) == Image.Resampling.BICUBIC
    if chosen:
        return Preprocessing(tile=max(*chosen, 4), size=(chosen[0], chosen[1]), cubic=cubic)
    # It was trained on whole images at its size, so only a panorama is cut into tiles.
    shortest = size.get("shortest_edge")
    return Preprocessing(tile=4 * shortest if shortest else Preprocessing.tile, shortest=shortest, cubic=cubic)


def fixed_size(config: Any) -> list[int] | None:
    """The one input size of a plain vision transformer. Other models take any."""
    if config.model_type not in ("beit", "data2vec-vision", "dpt") or not getattr(config, "image_size", None):
        return None
    return [config.image_size] * 2 if isinstance(config.image_size, int) else list(config.image_size)
