"""What tells SAM2 which object is meant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Prompt:
    """One object in a frame, in that frame's pixels: either a mask, or a box and clicks."""

    clicks: Sequence[tuple[float, float, int]] = ()  # x, y, and 1 on the object or 0 off it
    box: tuple[float, float, float, float] | None = None
    mask: np.ndarray | None = None
