"""Recovers the objects of a mask whose exact values were lost, to JPEG or to smooth resizing."""

from __future__ import annotations

import itertools

import numpy as np
from scipy import ndimage

_WINDOW = 5  # a pixel is "flat" when a square of this side around it is of one colour...
_NOISE = 16  # ...give or take this much
_MIN_FLAT_PIXELS = 9
_SAME_COLOUR = 40
_MAX_COLOURS = 64
_REACH = 8  # JPEG's block size: how far its ringing carries from an edge


def is_mostly_shades(labels: np.ndarray, top_is_white: bool) -> bool:
    """Whether most values of this [H, W] map of 0..n are in-between shades along edges, and not regions.

    A few values are enough only between black and white: elsewhere they may well be hairlines.
    """
    count = int(labels.max()) + 1
    touching, differing = np.zeros(count), np.zeros(count)
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        both = (first > 0) & (second > 0)
        first, second = first[both], second[both]
        for side in (first, second):
            touching += np.bincount(side, minlength=count)
            differing += np.bincount(side[first != second], minlength=count)
    scattered = differing > 0.4 * touching
    if count > 8 and np.count_nonzero(scattered) > count / 2:
        return True
    return top_is_white and bool((scattered | _on_slopes(labels, count))[1:-1].mean() > 0.5)


def _on_slopes(labels: np.ndarray, count: int) -> np.ndarray:
    """For each value, whether its pixels mostly lie between a darker and a brighter neighbour."""
    between = np.zeros(labels.shape, bool)
    for rows, marks in ((labels, between), (labels.T, between.T)):
        steps = np.sign(np.diff(rows, axis=0))
        marks[1:-1] |= steps[1:] * steps[:-1] > 0
    return np.bincount(labels[between], minlength=count) > 0.75 * np.bincount(labels.ravel(), minlength=count)


def recover_ids(pixels: np.ndarray, void_colour: np.ndarray | None = None) -> np.ndarray | None:
    """Ids for uint8 [H, W, C] pixels: 0 for black, -1 for `void_colour`. None without flat, distinct colours."""
    brightness = pixels.max(axis=2)
    brightest = int(brightness.max())
    if brightest <= _SAME_COLOUR:
        return None if brightest else np.zeros(brightness.shape, np.int32)
    window = (_WINDOW, _WINDOW, 1)
    flat = (ndimage.maximum_filter(pixels, window) - ndimage.minimum_filter(pixels, window)).max(axis=2) <= _NOISE
    colours = _flat_colours(pixels[flat])
    if flat.mean() < 0.25 or len(colours) > _MAX_COLOURS:
        return None
    if not colours:  # only strokes too thin to have a flat inside
        return (brightness > brightest / 2).astype(np.int32)

    # An edge passes through shades that resemble other objects, so a colour whose flat part is near comes first.
    values = pixels.astype(np.float32)
    to_black = np.square(values).sum(axis=2)
    near, anywhere = _Nearest(to_black), _Nearest(to_black)
    in_reach = np.zeros(flat.shape, bool)
    numbers = itertools.count(1)
    for colour in colours:
        number = -1 if void_colour is not None and np.abs(colour - void_colour).max() <= _NOISE else next(numbers)
        distance = np.square(values - colour).sum(axis=2)
        around = ndimage.maximum_filter(flat & (distance <= _SAME_COLOUR**2), 2 * _REACH + 1)
        near.offer(number, np.where(around, distance, np.inf))
        anywhere.offer(number, distance)
        in_reach |= around
    if np.mean(anywhere.distance[flat] > _NOISE**2 * pixels.shape[2]) > 0.05:  # gradients, or ids too close to part
        return None
    return np.where(in_reach, near.ids, anywhere.ids)


class _Nearest:
    def __init__(self, to_black: np.ndarray) -> None:
        self.distance = to_black
        self.ids = np.zeros(to_black.shape, np.int32)

    def offer(self, number: int, distance: np.ndarray) -> None:
        self.ids[distance < self.distance] = number
        self.distance = np.minimum(self.distance, distance)


def _flat_colours(flat_pixels: np.ndarray) -> list[np.ndarray]:
    """The distinct colours other than black, each being the commonest of the shades around it."""
    shifts = 8 * np.arange(flat_pixels.shape[1])
    packed, counts = np.unique((flat_pixels.astype(np.int64) << shifts).sum(axis=1), return_counts=True)
    shades = ((packed[:, None] >> shifts) & 255).astype(np.float32)
    left = shades.max(axis=1) > _SAME_COLOUR
    colours: list[np.ndarray] = []
    while left.any():
        colour = shades[np.argmax(counts * left)]
        alike = left & (np.abs(shades - colour).max(axis=1) <= _SAME_COLOUR)
        if counts[alike].sum() >= _MIN_FLAT_PIXELS:
            colours.append(colour)
        left &= ~alike
    return sorted(colours, key=lambda colour: np.rint(colour / 32).tolist())  # coarse, so that noise cannot reorder
