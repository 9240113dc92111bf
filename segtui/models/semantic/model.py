"""A network with all that is needed to use it on a new image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from torch import nn

from segtui.data.classes import Class
from segtui.data.rasters.familiar import Familiar
from segtui.data.rasters.intensity import Intensity
from segtui.models.embedding_cache import fingerprint


@dataclass(frozen=True)
class Resize:
    """How the processor of a published model brings a whole image to the model's size, in one step."""

    size: tuple[int, int] | None = None  # a height and width to stretch it to
    shortest: int | None = None  # or the length of its shorter side
    cubic: bool = False


@dataclass(frozen=True)
class SemanticModel:
    network: nn.Module  # [B, channels, h, w] in 0..1, of any size, to logits [B, len(classes), h, w]
    classes: tuple[Class, ...]  # in the order of the network's channels
    intensity: Intensity
    scale: float = 1.0  # images are resized by this before the network
    side: int | None = None  # instead of `scale`: images are resized to the area of a square with this side
    tile: int = 768  # the longest side, after resizing, that the network is given at once
    trained_on: frozenset[str] = frozenset()  # the digests of its training images
    familiar: Familiar | None = None  # what they looked like
    resize: Resize = Resize()  # instead of `scale` and `side`. With a size, the logits may be of any other.

    def scale_for(self, shape: tuple[int, ...]) -> float:
        if self.resize.shortest:
            return self.resize.shortest / min(shape[:2])
        return self.side / math.sqrt(shape[0] * shape[1]) if self.side else self.scale

    def scaled_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        scale = self.scale_for(shape)
        return self.resize.size or (max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that changes the masks."""
        settings = (self.classes, self.intensity.to_json(), self.scale, self.side, self.tile)
        return fingerprint(self.network.state_dict().values(), *settings)
