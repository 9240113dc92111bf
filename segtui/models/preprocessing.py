"""How an image becomes a network's input. It needs no torch, so an image can be refused before a model is loaded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from segtui.data.rasters.familiar import Familiar, Look, is_transparency
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import Grid, Triple
from segtui.errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """Bands are scaled to 0..1, and the image is resized and cut into tiles. `inference.tiling.Tiles` does so.

    `train` chooses it and its checkpoint stores it. That of a published model comes from its image processor.
    """

    intensity: Intensity = field(default_factory=Intensity)
    familiar: Familiar | None = None  # the training images. None for a published model, which takes any photograph.
    tile: int = 768  # the longest side, after resizing, that the network is given at once

    # The first of these five that is set decides the size.
    grid: Grid | None = None  # for a model of volumes, which it also turns
    size: tuple[int, int] | None = None  # a height and width to stretch to. The network's output may be of any other.
    shortest: int | None = None  # the length of the shorter side
    side: int | None = None  # the side of a square with the same area
    scale: float = 1.0
    cubic: bool = False

    allow_unlike: bool = False  # the user's choice for one run, so it is not stored

    def to_json(self) -> dict[str, Any]:
        """Without `size`, `shortest` and `cubic`, which only published models have."""
        sizing = {"scale": self.scale, "side": self.side, "tile": self.tile}
        familiar = self.familiar.to_json() if self.familiar else {}
        grid = {"grid": self.grid.to_json()} if self.grid else {}
        return {"intensity": self.intensity.to_json(), **grid, **sizing, "familiar": familiar}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preprocessing:
        intensity, familiar = Intensity.from_json(stored["intensity"]), Familiar.from_json(stored.get("familiar", {}))
        grid = Grid.from_json(stored["grid"]) if "grid" in stored else None
        return cls(intensity, familiar, int(stored["tile"]), grid, side=stored["side"], scale=float(stored["scale"]))

    @property
    def neighbours(self) -> int | None:
        """How many slices on each side a network of slices is shown. None for any other."""
        return self.grid.neighbours if self.grid else None

    @property
    def channels(self) -> int:
        """Of the network's input: a slice's own bands, and then those of its neighbours."""
        return self.intensity.channels * (1 + 2 * (self.neighbours or 0))

    def scaled_shape(self, shape: Sequence[int], spacing: Triple | None = None) -> tuple[int, ...]:
        """The ONNX exporter traces this with sides that it does not know, which `math.sqrt` would not allow."""
        if self.grid:
            return self.grid.scaled_shape(shape, spacing)
        height, width = shape
        if self.shortest:
            scale = self.shortest / min(height, width)
        else:
            scale = self.side / (height * width) ** 0.5 if self.side else self.scale
        return self.size or (max(round(height * scale), 1), max(round(width * scale), 1))

    def held_pixels(self, shape: Sequence[int], spacing: Triple | None = None) -> float:
        """The memory that an image takes on its way to the network, as that of so many pixels of a photo."""
        return max(math.prod(shape), math.prod(self.scaled_shape(shape, spacing))) * max(self.channels / 3, 1)

    @property
    def stretches(self) -> bool:
        """Whether a deep image is first brought to 8 bits by its own percentiles."""
        return self.familiar is None or (self.allow_unlike and not self.intensity.takes_deep)

    def check_bare(self, name: object, *, flat: bool) -> None:
        """Refuses pixels that come with no header, as those of an array or a clip do, if the model needs one."""
        if self.grid is None or self.allow_unlike:
            return
        if self.grid.needs_geometry:
            raise InputError(
                f"{name} has no voxel size or orientation, but the model learnt from volumes that have.",
                "Give the path of a scan, or set allow_unlike=true to take it to be on the model's own grid.",
            )
        if flat and self.grid.neighbours is None:
            raise InputError(
                f"{name} is flat, but the model learnt from volumes.",
                "Give it a volume, or set allow_unlike=true to take each image as a volume of one slice.",
            )

    def refusal(self, name: object, sample: np.ndarray, deep: bool) -> InputError | None:
        """For an image of which `sample` holds some pixels, [n, bands], if it is unlike the training images."""
        if self.allow_unlike:
            return None
        bands, known, reason = sample.shape[1], self.intensity.source_bands, None
        if bands == 4 and known in (1, 3) and not deep:
            sample, fourth = sample[:, :3], sample[:, 3]
            if not is_transparency(fourth):
                reason = f"has a fourth band that is not transparency, but the model learnt from images with {known}"
        elif bands != known and {bands, known} != {1, 3}:
            return None  # no option can mend that, as `Intensity` will say
        if self.familiar and not reason:
            reason = self.familiar.why_unlike(Look.of(sample, deep), self.intensity)
        advice = "Convert it as the training images were converted, or set allow_unlike=true to label it as it is."
        return InputError(f"{name} {reason}.", advice) if reason else None


def every_few(pixels: np.ndarray, side: int = 512) -> np.ndarray:
    """[H, W, bands] as an even sample, [n, bands], of at most `side` pixels each way."""
    step = -(-max(pixels.shape[:2]) // side)
    return pixels[::step, ::step].reshape(-1, pixels.shape[2])
