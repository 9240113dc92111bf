"""Further views of a training tile. A frozen encoder's features can't be turned or relit once they are made."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segtui.training.semantic.warps import warped

_LEAST_CELLS, _MARGIN = 14, 1.4  # a slice's view: its least side, and its side against the extent of the labels
_ANGLE, _ZOOM, _GAMMA = 0.8, 0.28, 0.4  # a deviation in radians, and the logarithms of two factors
_PHOTO_ANGLE, _PHOTO_ZOOM = 0.05, (-0.35, 0.1)


@dataclass(frozen=True)
class View:
    centre: tuple[float, ...]
    size: tuple[int, ...]
    angle: float
    zoom: float  # pixels of the tile to one of the view
    gamma: float
    mirrored: bool = False

    @classmethod
    def of_slice(cls, spots: np.ndarray, shape: tuple[int, ...], stride: int, rng: np.random.Generator) -> View:
        """The part around `spots`, which are some of its labelled pixels, in other light."""
        least, most = spots.min(0), spots.max(0)
        side = min(max(_MARGIN * (most - least).max(), _LEAST_CELLS * stride), max(shape))
        side = math.ceil(side / stride) * stride
        centre = (least + most) / 2 + rng.uniform(-0.15, 0.15, 2) * side
        zoom, gamma = np.exp(rng.uniform(-1, 1, 2) * (_ZOOM, _GAMMA)).tolist()
        angle = float(np.clip(rng.normal(0, _ANGLE), -math.pi / 2, math.pi / 2))
        return cls(tuple(centre.tolist()), (side, side), angle, zoom, gamma)

    @classmethod
    def of_photo(cls, shape: tuple[int, ...], turn: int, mirrors: bool, rng: np.random.Generator) -> View:
        """First its mirror image, which is as sharp as itself. Then nearly all of it, a little turned and zoomed."""
        if (mirrored := mirrors and turn % 2 == 0) and not turn:
            return cls(tuple(side / 2 for side in shape), shape, 0, 1, 1, mirrored)
        zoom, gamma = math.exp(rng.uniform(*_PHOTO_ZOOM)), math.exp(rng.uniform(-_GAMMA, _GAMMA))
        centre = np.array(shape) / 2 * (1 + rng.uniform(-1, 1, 2) * abs(1 - zoom))
        return cls(tuple(centre.tolist()), shape, rng.normal(0, _PHOTO_ANGLE), zoom, gamma, mirrored)

    def of(self, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """For [1, bands, h, w], and maps of labels, [n, h, w]."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        matrix = np.array([[cos, sin], [-sin, cos]]) * self.zoom * (1, -1 if self.mirrored else 1)
        turned, seen = warped(pixels, torch.from_numpy(labels)[None], np.array([self.centre]), matrix[None], self.size)
        return turned**self.gamma, seen[0].numpy()
