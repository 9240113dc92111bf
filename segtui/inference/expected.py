"""The images that a model expects, and the refusal of others. It needs no torch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segtui.data.rasters.familiar import Familiar, Look, is_transparency
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.inference.weights import description_of


@dataclass(frozen=True)
class Expected:
    familiar: Familiar | None = None  # None for published models, which take any photograph, grey or deep
    allow_unlike: bool = False

    @classmethod
    def by(cls, model: str, allow_unlike: bool = False) -> Expected:
        try:
            steps = description_of(model)["preprocessing"]
            familiar = Familiar.from_json(steps.get("familiar", {}), Intensity.from_json(steps["intensity"]))
        except (KeyError, TypeError, AttributeError):  # another kind of model, or loading it says what is wrong
            familiar = None
        return cls(familiar, allow_unlike)

    @property
    def intensity(self) -> Intensity:
        return self.familiar.intensity if self.familiar else Intensity()

    @property
    def stretches(self) -> bool:
        """Whether a deep image is brought to 8 bits by its own percentiles."""
        return self.familiar is None or (self.allow_unlike and not self.intensity.deep)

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
        if reason := reason or (self.familiar.why_unlike(Look.of(sample, deep)) if self.familiar else None):
            advice = "Convert it as the training images were converted, or set allow_unlike=true to label it as it is."
            return InputError(f"{name} {reason}.", advice)
        return None


def every_few(pixels: np.ndarray, side: int = 512) -> np.ndarray:
    """[H, W, bands] as an even sample, [n, bands], of at most `side` pixels each way."""
    step = -(-max(pixels.shape[:2]) // side)
    return pixels[::step, ::step].reshape(-1, pixels.shape[2])
