"""Labels for point tracks [T, N, 2], in x, y pixels."""

from __future__ import annotations

import numpy as np

from segtui.data.instances import Instances

CAMERA_COMPONENTS = 3
TOP_PERCENTILE = 97

# Trackers stray over the edge, so only points beyond this share of the frame's size count as outside.
MARGIN = 0.05
OUTSIDE_SHARE, OUTSIDE_POINTS = 0.1, 3
# A grid of 8 x 8 or more reaches further than this across its own frame.
SMALLER_FRAME, SPREAD_POINTS, SPREAD_CELLS = 0.78, 64, 4


def object_ids(tracks: np.ndarray, masks: Instances) -> np.ndarray:
    """For each point, the index of the smallest mask that holds it in frame 0, or -1."""
    height, width = masks.shape
    x, y = np.clip(np.rint(tracks[0].astype(np.float64)), 0, [width - 1, height - 1]).astype(np.int64).T
    ids = np.full(len(x), -1, np.int64)
    for index in masks.painting_order():
        ids[masks.masks[index].holds(y, x)] = index
    return ids


def track_weights(tracks: np.ndarray) -> np.ndarray:
    """For each point, from 0 to 1, how much of its motion the few patterns of the whole scene do not explain."""
    frames, points, _ = tracks.shape
    if not points:
        return np.zeros(0, np.float32)
    exact = tracks.astype(np.float64)
    motion = (exact - exact[0]).transpose(1, 0, 2).reshape(points, 2 * frames)
    motion -= motion.mean(0)
    shared = np.linalg.svd(motion, full_matrices=False).Vh[:CAMERA_COMPONENTS]
    rest = np.linalg.norm(motion - motion @ shared.T @ shared, axis=1)
    low, high = rest.min(), np.percentile(rest, TOP_PERCENTILE)
    # A rigid scene leaves only the rounding of its coordinates, which scaling would blow up to 0..1.
    rounding = np.finfo(np.float32).eps * np.abs(exact).max() * np.sqrt(2 * frames)
    if high - low <= rounding:
        return np.zeros(points, np.float32)
    return np.clip((rest - low) / (high - low), 0, 1).astype(np.float32)


def misfit(tracks: np.ndarray, height: int, width: int) -> str | None:
    """Why these tracks plainly belong to a frame of another size or rotation, or None."""
    points, size = tracks[0].astype(np.float64), np.array([width, height])
    if not len(points):
        return None
    reach = points.max(0)
    where = f"its points reach x={reach[0]:.0f}, y={reach[1]:.0f} in frame 0, which is {width}x{height}"
    outside = _outside(points, size)
    if outside >= max(OUTSIDE_SHARE * len(points), min(OUTSIDE_POINTS, len(points))):
        turned = _outside(points, size[::-1]) == 0
        return f"{where}: they were made for {'it turned by 90 degrees' if turned else 'another resolution'}"
    short = reach < SMALLER_FRAME * size
    if len(points) >= SPREAD_POINTS and (reach > 0).all() and (short.all() or (short.any() and _is_grid(points))):
        # Points on one object also keep to a part of the frame, but they do not fill it from the corner.
        cells, _, _ = np.histogram2d(points[:, 0], points[:, 1], SPREAD_CELLS, [(0, reach[0]), (0, reach[1])])
        if cells.all():
            return f"{where}: they were made for a smaller resolution"
    return None


def _is_grid(points: np.ndarray) -> bool:
    """Loose points along one edge may lie on a wall or the sky, but a whole grid was laid over a whole frame."""
    columns, rows = (len(np.unique(np.rint(along))) for along in points.T)
    return columns * rows == len(points)


def _outside(points: np.ndarray, size: np.ndarray) -> int:
    return int(((points < -MARGIN * size - 1) | (points > (1 + MARGIN) * size + 1)).any(1).sum())
