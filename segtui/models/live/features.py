"""What the live model knows of each pixel: the encoder says what a thing is, and a few filters where it ends."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import gaussian_blur

from segtui.models.semantic.encoders import FrozenEncoder

STRIDE = 12
AREA = {"cpu": 480 * 360, "accelerator": 800 * 600}  # that every image is resized to

_BLURS, _BENDS = (0.8, 2, 5, 14), 48  # deviations in pixels, and random mixtures that let a linear model bend
_FILTER_GAIN, _CONSTANT = 6, 10  # against features of which each has a deviation of 1
_MOST_SIDE = 1536


@dataclass(frozen=True, eq=False)
class Features:
    photo: Tensor  # [1, 3, h, w] in 0..1
    cells: Tensor  # [1, width, h / STRIDE, w / STRIDE]

    @classmethod
    def of(cls, rgb: np.ndarray, aspect: float, encoder: FrozenEncoder, device: torch.device) -> Features:
        """`aspect` is a pixel's height over its width."""
        sides = rgb.shape[0] * aspect, rgb.shape[1]
        scale = math.sqrt(AREA["cpu" if device.type == "cpu" else "accelerator"] / math.prod(sides))
        size = [min(max(round(side * scale / STRIDE), 4) * STRIDE, _MOST_SIDE) for side in sides]
        photo = torch.tensor(rgb, device=device).permute(2, 0, 1)[None] / 255
        photo = functional.interpolate(photo, size, mode="bilinear", antialias=True)
        return cls(photo, encoder(photo).half())

    def at(self, places: np.ndarray) -> Tensor:
        """[n, features] for [n, 2] rows and columns, as shares of the image's height and width."""
        grid = torch.tensor(places[:, ::-1] * 2 - 1, dtype=torch.float32, device=self.photo.device)[None, None]
        parts = [
            functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[0, :, 0].T
            for maps in (self.cells.float(), _filtered(self))
        ]
        return torch.cat([*parts, torch.full_like(parts[0][:, :1], _CONSTANT)], 1)

    def scores(self, weights: Tensor) -> Tensor:
        """[1, classes, h, w] for weights of [features, classes]. Cells are weighted before they are enlarged."""
        of_cells, of_filters, constant = weights.split([self.cells.shape[1], _filtered(self).shape[1], 1])
        coarse = torch.einsum("bfhw,fk->bkhw", self.cells.float(), of_cells) + _CONSTANT * constant.view(-1, 1, 1)
        fine = torch.einsum("bfhw,fk->bkhw", _filtered(self), of_filters)
        return fine + functional.interpolate(coarse, scale_factor=STRIDE, mode="bilinear")


@lru_cache(2)
def _filtered(features: Features) -> Tensor:
    """These are far larger than the cells, so they are made again when an image is come back to."""
    photo = features.photo
    photo = (photo - photo.mean((2, 3), keepdim=True)) / (photo.std() + 0.02)
    fine, small, middle, large = (_blurred(photo, deviation) for deviation in _BLURS)
    plain = torch.cat([fine, small, 2 * (fine - small), 2 * (small - middle), 2 * (middle - large)], 1)
    mixtures = torch.randn(_BENDS, plain.shape[1] + 1, generator=torch.Generator().manual_seed(0)).to(photo.device)
    bent = torch.einsum("bfhw,kf->bkhw", plain, mixtures[:, 1:] / math.sqrt(plain.shape[1]))
    return torch.cat([plain, bent.add_(0.7 * mixtures[:, :1, None]).tanh_()], 1).mul_(_FILTER_GAIN)


def _blurred(photo: Tensor, deviation: float) -> Tensor:
    length = 2 * round(2.5 * deviation) + 1
    return gaussian_blur(gaussian_blur(photo, [length, 1], [deviation]), [1, length], [deviation])
