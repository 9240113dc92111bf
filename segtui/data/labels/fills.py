"""Fills outlines as the tools that own the formats do. Unlike COCO's, both include every pixel that an edge touches."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageDraw

from segtui.data.rle import RunMask, counted

INSET = 0.45  # how far the corners of segtui's own outlines lie from a pixel's centre, towards one of its sides
LINE_WIDTH = 10  # of lines and points, as in LabelMe's own export


def fill_yolo(shares: np.ndarray, size: tuple[int, int]) -> RunMask:
    """A polygon of [N, 2] shares of the width and height, as ultralytics has OpenCV's `fillPoly` draw it.

    OpenCV is not a dependency, since its four packages overwrite one another in the user's own environment.
    """
    exact = shares.astype(np.float32) * np.array(size[::-1], np.float32)
    corners, last = exact.astype(np.int64), np.array(size[::-1]) - 1
    low = corners.min(axis=0).clip(0, last)
    width, height = corners.max(axis=0).clip(0, last) + 1 - low
    edges = np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)[~_is_own_cut(exact)]  # [N, 2 ends, x and y]
    lines = edges.copy()
    for place in np.flatnonzero(((edges < 0) | (edges > last)).any(axis=(1, 2))):
        _clip(lines[place], last)
    pixels = _inside(edges - low, lines - low, height, width)
    x, y = _bresenham(lines[((lines >= 0) & (lines <= last)).all(axis=(1, 2))] - low)
    pixels[y, x] = True
    return RunMask.from_array(pixels, (low[1], low[0]), size)


def _clip(line: np.ndarray, last: np.ndarray) -> None:
    """Moves the ends of a line along it into the image, in whole pixels, if it passes through."""
    for axis, other in ((1, 0), (0, 1)):
        if ((line < 0).all(axis=0) | (line > last).all(axis=0)).any():
            return
        for end in line:
            if move := min(max(end[axis], 0), last[axis]) - end[axis]:
                step = line[1] - line[0]
                end[other] += int(move * step[other] / step[axis])
                end[axis] += move


def _inside(edges: np.ndarray, lines: np.ndarray, height: int, width: int) -> np.ndarray:
    """The inside of a row begins or ends wherever an edge is crossed. An edge slopes as its clipped line does."""
    lines = np.where(lines[:, :1, 1:] == lines[:, 1:, 1:], edges, lines)
    rows = np.sort(edges[..., 1]).clip(0, height)
    edge, y = counted(rows[:, 1] - rows[:, 0])
    y += rows[edge, 0]
    (x0, y0), (x1, y1) = lines[edge].transpose(1, 2, 0)
    x = x0 - (y0 - y) * (x1 - x0) // (y1 - y0)
    crossed = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossed, (y, x.clip(0, width)), True)
    return np.logical_xor.accumulate(crossed[:, :width], axis=1)


def _bresenham(lines: np.ndarray) -> np.ndarray:
    """The x and the y of every pixel on these lines, each of which is drawn from left to right."""
    lines = np.where(lines[:, 1:, :1] < lines[:, :1, :1], lines[:, ::-1], lines)
    steps = lines[:, 1] - lines[:, 0]
    lengths = np.abs(steps).max(axis=1)
    line, along = counted(lengths + 1)
    step, length = steps[line].T, np.maximum(lengths[line], 1)
    return lines[line, 0].T + np.sign(step) * ((2 * np.abs(step) * along + length - 1) // (2 * length))


def _is_own_cut(corners: np.ndarray) -> np.ndarray:
    """Which edges only join the parts of an object that `predict` wrote, by going there and back."""
    if np.abs(np.sort(np.abs(corners % 1 - 0.5)) - (0, INSET)).max() > 0.02:
        return np.zeros(len(corners), bool)
    points = corners.tolist()
    edges = [(*start, *end) for start, end in zip(points, [*points[1:], points[0]], strict=True)]
    backwards = {(*edge[2:], *edge[:2]) for edge in edges}
    return np.array([edge in backwards for edge in edges])


def fill_labelme(kind: str, points: np.ndarray, size: tuple[int, int]) -> RunMask:
    """A shape of [N, 2] as x, y, drawn with Pillow as LabelMe draws it. A ValueError says what the shape is."""
    if kind == "circle" and len(points) == 2:
        radius = math.dist(*points)
        points = np.array([points[0] - radius, points[0] + radius])
    elif kind == "rectangle" and len(points) == 2:
        points = np.sort(points, axis=0)
    elif kind in ("polygon", "rectangle", "rotation", "oriented_rectangle"):
        kind = "polygon"
    elif kind not in ("line", "linestrip", "point", "points"):
        raise ValueError(f'is a "{kind}" of {len(points)} points, which segtui can\'t draw')
    left, top = (points.min(axis=0) - LINE_WIDTH).clip(0, size[::-1]).astype(int).tolist()
    right, bottom = (points.max(axis=0) + LINE_WIDTH).clip(0, size[::-1]).astype(int).tolist()
    # Only the rows are moved: Pillow rounds a crossing differently further to the right.
    canvas, points = Image.new("L", (right, bottom - top)), points - (0, top)
    draw, flat = ImageDraw.Draw(canvas), points.ravel().tolist()
    if kind == "circle":
        draw.ellipse(flat, 1)
    elif kind == "rectangle":
        draw.rectangle(flat, 1)
    elif kind.startswith("line"):
        draw.line(flat, 1, LINE_WIDTH)
    elif kind.startswith("point"):
        for point in points:
            draw.ellipse([*(point - LINE_WIDTH / 2), *(point + LINE_WIDTH / 2)], 1)
    elif len(points) > 2:
        draw.polygon(flat, 1)
    return RunMask.from_array(np.asarray(canvas.crop((left, 0, right, bottom - top))), (top, left), size)
