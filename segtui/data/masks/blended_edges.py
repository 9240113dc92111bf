"""Tells whether a mask of a few values has outlines that only mix the colours on either side, as halving leaves."""

from __future__ import annotations

import numpy as np

_CONTRAST = 40  # between values any closer, such as the ids 1, 2 and 3, a true hairline looks the same
_ROUNDING = 4
_STEPS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
_MOST_PIXELS = 20_000  # looked at, spread over the outlines


def has_blended_edges(ids: np.ndarray, pixels: np.ndarray) -> bool:
    """For [H, W] ids of -1 and up, and the uint8 [H, W, C] pixels that they stand for."""
    if int(pixels.max()) < _CONTRAST or min(ids.shape) < 3:
        return False
    core = ids[1:-1, 1:-1]
    labels = core + 1
    inside = (core == ids[2:, 1:-1]) & (core == ids[:-2, 1:-1]) & (core == ids[1:-1, 2:]) & (core == ids[1:-1, :-2])
    area = np.bincount(labels.ravel())
    outline = np.bincount(labels[~inside], minlength=len(area))
    thin = outline > 0.9 * area
    if np.count_nonzero(area) < 3 or not thin.any():
        return False
    places = np.argwhere(thin[labels])
    places = places[:: len(places) // _MOST_PIXELS + 1]
    found = labels[places[:, 0], places[:, 1]]
    seen = np.bincount(found)
    blends = np.flatnonzero(np.bincount(found, weights=_is_blend(pixels, places + 1)) > 0.5 * seen)
    # Among many ids a true sliver may lie between a lower and a higher one, but it is little of all the outlines.
    return bool(len(blends) >= 0.5 * np.count_nonzero(seen) and outline[blends].sum() > 0.08 * outline.sum())


def _is_blend(pixels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place, whether its colour lies on the line between those of two opposite neighbours."""
    here = pixels[places[:, 0], places[:, 1]].astype(np.float32)
    blend = np.zeros(len(places), bool)
    for step in _STEPS:
        first, second = (pixels[tuple((places + way).T)] - here for way in (step, -step))
        span = second - first
        share = -(first * span).sum(axis=1) / np.maximum(np.square(span).sum(axis=1), 1)
        on_line = np.abs(first + share[:, None] * span).max(axis=1) <= _ROUNDING
        blend |= on_line & (share > 0) & (share < 1) & (np.abs(span).max(axis=1) >= _CONTRAST)
    return blend
