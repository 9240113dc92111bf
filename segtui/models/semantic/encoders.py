"""Frozen foundation encoders, each as one map of features with a cell for every `stride` x `stride` pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from segtui.models.precision import autocast
from segtui.models.semantic.lowered import lowered

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PhotoLayer(nn.Module):
    """Any number of bands in 0..1 as the normalised RGB that pretrained weights expect: the first three, or repeats.

    It is a layer, and no part of `Preprocessing`, since a head sees all the bands that its encoder sees three of.
    """

    def __init__(self, mean: Sequence[float] = MEAN, std: Sequence[float] = STD) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        rgb = pixels[:, :3] if pixels.shape[1] >= 3 else torch.cat([pixels] * 3, 1)[:, :3]
        return (rgb - self.mean) / self.std


class FrozenEncoder(nn.Module):
    """The image is resized so that the encoder's own patches land on our cells. A smaller stride sees more detail."""

    width: int  # features in a cell
    patch: int

    def __init__(self, backbone: Any, stride: int) -> None:
        super().__init__()
        self.backbone, self.stride, self.as_photo = backbone.requires_grad_(False).eval(), stride, PhotoLayer()
        self._lowered: dict[tuple[str, torch.device], Any] = {}

    def forward(self, pixels: Tensor, precision: str = "fp32") -> Tensor:
        """[B, bands, h, w], with sides that are multiples of the stride, to [B, width, h / stride, w / stride]."""
        rows, columns = pixels.shape[2] // self.stride, pixels.shape[3] // self.stride
        size = (rows * self.patch, columns * self.patch)
        photo = functional.interpolate(self.as_photo(pixels), size, mode="bilinear")
        with autocast(precision, pixels.device):
            levels = self.levels(self._backbone_in(precision), photo, rows, columns)
        return torch.cat([functional.layer_norm(one.float(), one.shape[-1:]) for one in levels], -1).permute(0, 3, 1, 2)

    def _backbone_in(self, precision: str) -> Any:
        if precision == "fp32":
            return self.backbone
        if (key := (precision, self.backbone.device)) not in self._lowered:
            self._lowered = {key: lowered(self.backbone, precision)}
        return self._lowered[key]

    def levels(self, backbone: Any, photo: Tensor, rows: int, columns: int) -> list[Tensor]:
        """Features from several depths, each [B, rows, columns, C]."""
        raise NotImplementedError


class DinoEncoder(FrozenEncoder):
    """Early layers know edges and textures, and late ones know what things are."""

    def __init__(self, backbone: Any, stride: int) -> None:
        super().__init__(backbone, stride)
        config = backbone.config
        self._layers = sorted({max(config.num_hidden_layers * quarter // 4, 1) for quarter in (1, 2, 3, 4)})
        self.width, self.patch = config.hidden_size * len(self._layers), config.patch_size

    def levels(self, backbone: Any, photo: Tensor, rows: int, columns: int) -> list[Tensor]:
        hidden = backbone(photo, output_hidden_states=True).hidden_states
        return [hidden[layer][:, -rows * columns :].unflatten(1, (rows, columns)) for layer in self._layers]


class Sam2Encoder(FrozenEncoder):
    """The last three stages of SAM2's trunk, at the resolution of the middle one."""

    patch = 16

    def __init__(self, backbone: Any, stride: int) -> None:
        super().__init__(backbone, stride)
        self.width = sum(backbone.config.embed_dim_per_stage[1:])

    def levels(self, backbone: Any, photo: Tensor, rows: int, columns: int) -> list[Tensor]:
        padded = functional.pad(photo, (0, columns % 2 * self.patch, 0, rows % 2 * self.patch))  # to whole windows
        _, fine, middle, coarse = backbone(padded).intermediate_hidden_states
        fine = functional.avg_pool2d(fine.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        coarse = coarse.repeat_interleave(2, 1).repeat_interleave(2, 2)
        return [level[:, :rows, :columns] for level in (fine, middle, coarse)]


ENCODERS: dict[str, type[FrozenEncoder]] = {  # by transformers' model_type
    "dinov2": DinoEncoder,
    "dinov2_with_registers": DinoEncoder,
    "dinov3_vit": DinoEncoder,
    "sam2_hiera_det_model": Sam2Encoder,
}
