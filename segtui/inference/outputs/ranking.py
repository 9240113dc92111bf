"""The frames of an output by how unsure the model was, and a choice of them that is varied as well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from segtui.inference.frames import Frame
from segtui.inference.items.pipeline import LARGE_PIXELS

LISTED = 10
_LOOK_SIDE, _CANDIDATES = 4, 5000


@dataclass(frozen=True, slots=True)
class Ranked:
    image: str
    index: int | None
    uncertainty: float | None
    look: str | None = None  # as `look_of` gives it


def look_of(frame: Frame) -> str | None:
    """A few mean colours, by which neighbouring frames and repeated scenes are known. A huge image has none."""
    if frame.shape[0] * frame.shape[1] > LARGE_PIXELS:
        return None
    photo = Image.fromarray(frame.photo((8 * _LOOK_SIDE) ** 2)[0])
    return photo.resize((_LOOK_SIDE, _LOOK_SIDE), Image.Resampling.BOX).tobytes().hex()


def varied(ranking: Sequence[Ranked], count: int) -> list[Ranked]:
    """Each is the frame with the most uncertainty times distance from those before it. `ranking` is sorted."""
    rows = [row for row in ranking[:_CANDIDATES] if row.uncertainty is not None]
    known = np.array([bool(row.look) for row in rows], bool)
    looks = np.zeros((len(rows), 3 * _LOOK_SIDE**2), np.float32)
    for place in np.flatnonzero(known):
        looks[place] = list(bytes.fromhex(rows[place].look or ""))
    doubts, distances, chosen = np.array([row.uncertainty for row in rows]), np.full(len(rows), 255.0), list[int]()
    for _ in range(min(count, len(rows))):
        worth = doubts * distances
        worth[chosen] = -1
        chosen.append(best := int(worth.argmax()))
        if known[best]:
            np.minimum(distances, np.abs(looks - looks[best]).mean(1), out=distances, where=known)
    return [rows[place] for place in chosen]


def listed(ranking: Sequence[Ranked]) -> list[dict[str, Any]]:
    """The first few, for a run's results."""
    rows = [row for row in ranking[:LISTED] if row.uncertainty is not None]
    if all(row.index is None for row in rows):
        return [{"image": row.image, "uncertainty": row.uncertainty} for row in rows]
    return [{"image": row.image, "index": row.index, "uncertainty": row.uncertainty} for row in rows]
