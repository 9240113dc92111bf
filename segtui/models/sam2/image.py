"""SAM2's image model: loading it, and the one transform that its images, prompts and masks share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoConfig, Sam2Config, Sam2ImageProcessor, Sam2Model, Sam2Processor

from segtui.errors import InputError
from segtui.models.hub import load_pretrained, model_folder

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)

# The published encoders, so that random weights need no network: width and heads of the first stage, then whatever
# differs from transformers' defaults, which describe the tiny one.
_ENCODERS: dict[str, tuple[int, int, dict[str, list[int]]]] = {
    "tiny": (96, 1, {}),
    "small": (96, 1, {"blocks_per_stage": [1, 2, 11, 2], "global_attention_blocks": [7, 10, 13]}),
    "base-plus": (
        112,
        2,
        {
            "blocks_per_stage": [2, 3, 16, 3],
            "global_attention_blocks": [12, 16, 20],
            "window_positional_embedding_background_size": [14, 14],
        },
    ),
    "large": (
        144,
        2,
        {
            "blocks_per_stage": [2, 6, 36, 4],
            "global_attention_blocks": [23, 33, 43],
            "window_size_per_stage": [8, 4, 16, 8],
        },
    ),
}
_PUBLISHED = re.compile(rf"facebook/sam2(?:\.1)?-hiera-({'|'.join(_ENCODERS)})")


def sam2_config(model: str | Path) -> Sam2Config:
    """The architecture of a hub id or folder. Meta's own SAM2 ids need no network."""
    if model_folder(model) is None and (published := _PUBLISHED.fullmatch(str(model))):
        width, heads, differences = _ENCODERS[published[1]]
        widths = [width << stage for stage in range(4)]
        backbone = {
            "model_type": "sam2_hiera_det_model",
            "hidden_size": width,
            "embed_dim_per_stage": widths,
            "num_attention_heads_per_stage": [heads << stage for stage in range(4)],
            **differences,
        }
        return Sam2Config(vision_config={"backbone_config": backbone, "backbone_channel_list": widths[::-1]})
    found = load_pretrained(AutoConfig, model, trust_remote_code=False)
    if found.model_type not in ("sam2", "sam2_video"):
        raise InputError(
            f'{model} is a "{found.model_type}" model, not SAM2.', 'Choose one such as "facebook/sam2.1-hiera-tiny".'
        )
    parts = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
    return Sam2Config(**{part: getattr(found, part).to_dict() for part in parts})


def load_sam2(model: str | Path, weights: str = "pretrained", device: torch.device | str = "cpu") -> Sam2Model:
    """The model in fp32 and eval mode. Random weights follow torch's global seed."""
    config = sam2_config(model)
    if weights == "random":
        return Sam2Model(config).to(device).eval()
    return load_pretrained(Sam2Model, model, config=config, dtype=torch.float32).to(device).eval()


def input_size(config: Sam2Config) -> int:
    """The side of the square that the model takes. Its masks come out at a quarter of that."""
    return int(config.prompt_encoder_config.image_size)


def sam2_processor(config: Sam2Config) -> Sam2Processor:
    """The transformers processor that does what `to_pixel_values` does."""
    size = input_size(config)
    images = Sam2ImageProcessor(
        size={"height": size, "width": size}, mask_size={"height": size // 4, "width": size // 4}
    )
    return Sam2Processor(images)


def stretch(image: np.ndarray, size: int) -> torch.Tensor:
    """uint8 [H, W, 3] to uint8 [3, size, size]. SAM2 stretches to a square, where SAM1 pads."""
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"])).permute(2, 0, 1)[None]
    if pixels.shape[2:] != (size, size):
        pixels = functional.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
    return pixels[0]


def normalise(pixels: torch.Tensor, means: Sequence[float] = _MEAN, stds: Sequence[float] = _STD) -> torch.Tensor:
    """uint8 [..., 3, H, W] to the floats that the encoder takes, on the same device."""
    values = pixels.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    for channel, mean, std in zip(values.unbind(-3), means, stds, strict=True):
        channel.sub_(255 * mean).div_(255 * std)  # scalars, because a tensor of them would be a copy to the device
    return values


def to_pixel_values(image: np.ndarray, size: int, device: torch.device | str = "cpu") -> torch.Tensor:
    """uint8 [H, W, 3] RGB to the encoder's input, float32 [1, 3, size, size]. It crosses to the device as bytes."""
    return normalise(stretch(image, size).to(device))[None]
