"""Any part of a scored image at any size, as its photo, its truth, its prediction or its errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from segtui.data.classes import IGNORE
from segtui.review.colours import ERROR_COLOURS, class_colour
from segtui.review.errors import PIXEL_ERRORS, Errors, Kind
from segtui.review.object_errors import ObjectErrors
from segtui.review.object_layers import draw_objects, draw_outcomes
from segtui.review.photo import Size, Window

Layer = Literal["photo", "truth", "prediction", "errors", "labels", "both"]  # the last two are drawn for labelling
LAYERS: tuple[Layer, ...] = ("photo", "truth", "prediction", "errors")
WITHOUT_TRUTH: tuple[Layer, ...] = ("photo", "prediction")

OUTLINED_FROM = 200  # in a narrower picture, outlines would be all that there is of a mask
SIDE_COLOUR = (150, 235, 190)
_MOST_SAMPLES = 2_000_000
_TINT, _ERROR_TINT, _LEAST_ERROR_TINT, _FOUND_TINT = 0.5, 0.8, 0.2, 0.22
_HATCH = 8


def draw_layers(errors: Errors, photo: Image.Image, window: Window, layers: Sequence[Layer]) -> list[Image.Image]:
    """`photo` shows the window, and gives the size. Masks lie on a dark grey copy, so that any colour stands out."""
    if list(layers) == ["photo"]:
        return [photo]
    truth, predicted, finer = _sample(errors, window, photo.size)
    grey = ImageOps.grayscale(photo).point(lambda value: 14 + value * 0.6).convert("RGB")
    pictures, is_fine = [], photo.width >= OUTLINED_FROM
    for layer in layers:
        if layer == "photo":
            picture = photo.copy()
        elif layer == "errors" and isinstance(errors, ObjectErrors):
            picture = draw_outcomes(errors, truth, predicted, grey, is_fine)
        elif layer == "errors":
            picture = _errors(errors.kinds(truth, predicted), grey, finer)
        elif errors.entry.shows_objects:
            picture = draw_objects(errors, truth if layer == "truth" else predicted, grey, is_fine)
        else:
            picture = _masks(errors, truth if layer == "truth" else predicted, grey, finer)
        if layer == "truth":
            _hatch(picture, truth[::finer, ::finer] == IGNORE)
        elif layer == "errors":  # a false object may lie on pixels that are not scored
            _hatch(picture, errors.kinds(truth[::finer, ::finer], predicted[::finer, ::finer]) == Kind.IGNORED)
        pictures.append(picture)
    return pictures


def outline(picture: Image.Image, window: Window, box: Sequence[float]) -> None:
    """A white line in a black one, just outside a (top, left, height, width) box of the image."""
    down, across = picture.height / window[2], picture.width / window[3]
    top, left = round((box[0] - window[0]) * down), round((box[1] - window[1]) * across)
    bottom, right = top + round(box[2] * down) - 1, left + round(box[3] * across) - 1
    colours = ("white", "white", "black") if picture.width >= OUTLINED_FROM else ("white",)
    # A side on the picture's very edge moves in, or it would not show. One beyond the edge stays out of sight.
    left, top = (len(colours) if side == 0 else side for side in (left, top))
    right -= len(colours) * (right == picture.width - 1)
    bottom -= len(colours) * (bottom == picture.height - 1)
    right, bottom = max(right, left - 1), max(bottom, top - 1)
    for out, colour in enumerate(colours, 1):
        ImageDraw.Draw(picture).rectangle((left - out, top - out, right + out, bottom + out), outline=colour)


def mark_sides(picture: Image.Image, sides: str, size: int) -> None:
    """A letter in the middle of the top, the bottom, the left and the right edge."""
    (width, height), draw, font = picture.size, ImageDraw.Draw(picture), ImageFont.load_default(size)
    inset = size * 0.75
    places = (width / 2, inset), (width / 2, height - inset), (inset, height / 2), (width - inset, height / 2)
    for letter, place in zip(sides, places, strict=False):
        draw.text(place, letter, SIDE_COLOUR, font, "mm", stroke_width=size // 12, stroke_fill="black")


def crosshair(picture: Image.Image, window: Window, pixel: tuple[int, int], is_fine: bool) -> None:
    """It leaves a gap, so that it hides nothing of what it points at. Among blocks it is grey, as a hue is an error."""
    y = int((pixel[0] + 0.5 - window[0]) / window[2] * picture.height)
    x = int((pixel[1] + 0.5 - window[1]) / window[3] * picture.width)
    reach = max(picture.size)
    colour, gap = ((*SIDE_COLOUR, 170), reach // 28) if is_fine else ((255, 255, 255, 56), 3)
    for across, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        line = [(x + across * far, y + down * far) for far in (gap, reach)]
        ImageDraw.Draw(picture, "RGBA").line(line, colour, 1 + is_fine)


def sampled_places(window: Window, size: Size, shape: tuple[int, int], finer: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the image under the pixels of a picture, with `finer` of them to each."""
    rows, columns = (
        np.minimum(start + (np.arange(count * finer) + 0.5) * extent / (count * finer), end - 1).astype(np.int64)
        for start, extent, count, end in zip(window[:2], window[2:], size[::-1], shape, strict=True)
    )
    return rows, columns


def _sample(errors: Errors, window: Window, size: Size) -> tuple[np.ndarray, np.ndarray, int]:
    """Several labels each way for a pixel of a reduced picture, so that thin things are not skipped."""
    height, width = window[2:]
    reduced = width / size[0] if errors.plane is None else max(width / size[0], height / size[1])
    finer = max(min(math.ceil(reduced), math.isqrt(_MOST_SAMPLES // (size[0] * size[1]))), 1)
    return *errors.maps.sample(*sampled_places(window, size, errors.shape, finer)), finer


def _masks(errors: Errors, labels: np.ndarray, grey: Image.Image, finer: int) -> Image.Image:
    present = np.flatnonzero(np.bincount(labels.ravel() - IGNORE)) + IGNORE
    table = np.zeros((present[-1] - IGNORE + 1, 4), np.uint8)
    for label in present[errors.of_interest(present)].tolist():
        table[label - IGNORE] = (*class_colour(errors.review, label), round(255 * _TINT))
    tints = table.view(np.uint32)[:, 0][labels - IGNORE][..., None].view(np.uint8)
    edge = np.ones(labels.shape, bool)
    if grey.width >= OUTLINED_FROM:
        around = np.pad(labels, 1, mode="edge")
        edge = (around[:-2, 1:-1] != labels) | (around[2:, 1:-1] != labels)
        edge |= (around[1:-1, :-2] != labels) | (around[1:-1, 2:] != labels)
    tints[edge & (tints[..., 3] > 0), 3] = 255 if grey.width >= OUTLINED_FROM else round(255 * _ERROR_TINT)
    tint = Image.fromarray(tints).reduce(finer)
    return Image.composite(tint.convert("RGB"), grey, tint.getchannel("A"))


def _errors(kinds: np.ndarray, grey: Image.Image, finer: int) -> Image.Image:
    def share(kind: Kind) -> np.ndarray:
        return np.asarray(Image.fromarray((kinds == kind).astype(np.float32)).reduce(finer))

    def mask(tint: np.ndarray) -> Image.Image:
        return Image.fromarray((tint * 255).astype(np.uint8))

    picture = grey.copy()
    if (kinds == Kind.NOTHING).any():  # with no background, all that is not an error was found
        picture.paste("white", mask=mask(share(Kind.FOUND) * _FOUND_TINT))
    # A pixel takes the colour of its commonest error, as a mixture would be no colour of the legend.
    shares = np.stack([share(kind) for kind in PIXEL_ERRORS])
    tint = _LEAST_ERROR_TINT + np.sqrt(shares.sum(axis=0)) * (_ERROR_TINT - _LEAST_ERROR_TINT)
    left = shares.max(axis=0)
    for kind, own in zip(PIXEL_ERRORS, shares, strict=True):
        commonest = (own > 0) & (own == left)
        picture.paste(ERROR_COLOURS[kind], mask=mask(tint * commonest))
        left[commonest] = 0
    return picture


def _hatch(picture: Image.Image, ignored: np.ndarray) -> None:
    rows, columns = np.ogrid[: picture.height, : picture.width]
    stripes = (rows + columns) % _HATCH < _HATCH // 2 if picture.width >= OUTLINED_FROM else True
    picture.paste("black", mask=Image.fromarray((ignored & stripes) * np.uint8(190)))
