"""Objects drawn so that two which touch are seen to be two: in unlike shades, and outlined where there is room."""

from __future__ import annotations

import numpy as np
from PIL import Image

from segtui.review.colours import ERROR_COLOURS, OBJECT_COLOURS, class_colour, has_class_colours
from segtui.review.errors import Errors, Kind
from segtui.review.object_errors import ObjectErrors
from segtui.review.objects import objects_of, of_each

_SHADES = np.array([1, 0.62, 0.8, 0.46])  # the first two are used most, and differ widely
_RIGHT = (215, 215, 215)
_RIGHT_WEIGHT, _FAINT_WEIGHT = 0.65, 0.4
_FILL, _BLOCK_FILL = 0.5, 0.95  # a block has no room for an outline, so its colour must tell it from the next
_LIGHT, _BLOCK_LIGHT = 0.7, 0.36  # of the photo beneath, which in blocks could be taken for a grey object
_THICK_LINES_FROM = 600  # pixels across a picture


def draw_objects(errors: Errors, numbers: np.ndarray, grey: Image.Image, is_fine: bool) -> Image.Image:
    """Objects of several classes have shades of their class's colour. Those of one class have colours of their own."""
    shown, cover = _reduced(numbers * errors.of_interest(numbers), grey)
    class_ids = objects_of(errors.review, errors.entry)["class_id"]
    if has_class_colours(errors.review, errors.entry, errors.class_id):
        known, which = np.unique(class_ids, return_inverse=True)
        lines = np.array([class_colour(errors.review, one) for one in known.tolist()])[which]
        fills = _shaded(shown, lines, class_ids)
    else:  # a true object and its match have one number, and so as a rule one colour
        wanted = np.arange(len(class_ids)) % len(OBJECT_COLOURS)
        fills = lines = np.array(OBJECT_COLOURS)[unlike(shown, wanted, len(OBJECT_COLOURS), np.zeros(len(wanted)))]
    return _draw(_dimmed(grey, is_fine), shown, cover, fills, lines, is_fine)


def draw_outcomes(
    errors: ObjectErrors, truth: np.ndarray, predicted: np.ndarray, grey: Image.Image, is_fine: bool
) -> Image.Image:
    """Wrong objects in the colour of their kind, over the right ones in grey."""
    kinds, wrong = errors.objects["kind"], errors.wrong(truth, predicted)
    colours = np.array([ERROR_COLOURS.get(kind, _RIGHT) for kind in Kind])[kinds]
    weights = np.where(kinds == Kind.FOUND, _RIGHT_WEIGHT, np.where(errors.is_solid, 1, _FAINT_WEIGHT))
    picture = _dimmed(grey, is_fine)
    for numbers in (errors.right(truth) * (wrong == 0), wrong):
        shown, cover = _reduced(numbers, grey)
        fills = _shaded(shown, colours, 2 * kinds + errors.is_solid)
        picture = _draw(picture, shown, cover * of_each(weights, shown), fills, colours, is_fine)
    return picture


def unlike(numbers: np.ndarray, wanted: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """One of `count` choices for each number: that `wanted`, unless it touches a lower one of its group that has it."""
    one, other = np.stack([numbers] * 2), np.stack(_around(numbers, 1)[::2])
    meet = (one != other) & (one > 0) & (other > 0)
    pairs = np.sort([one[meet], other[meet]], axis=0).astype(np.int64)
    pairs = pairs[:, groups[pairs[0]] == groups[pairs[1]]]
    later, earlier = np.divmod(np.unique(pairs[1] * len(wanted) + pairs[0]), len(wanted))
    chosen, neighbours = wanted.tolist(), earlier.tolist()
    known, firsts, lengths = (each.tolist() for each in np.unique(later, return_index=True, return_counts=True))
    for number, first, length in zip(known, firsts, lengths, strict=True):
        taken = [chosen[other] for other in neighbours[first : first + length]]
        if chosen[number] in taken:
            chosen[number] = min(((chosen[number] + step) % count for step in range(count)), key=taken.count)
    return np.array(chosen)


def _shaded(shown: np.ndarray, colours: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The objects of a group have one colour, which is darker in some of those that touch."""
    return np.asarray(colours * _SHADES[unlike(shown, np.zeros(len(colours), int), len(_SHADES), groups), None])


def _dimmed(grey: Image.Image, is_fine: bool) -> Image.Image:
    return grey.point(lambda value: value * (_LIGHT if is_fine else _BLOCK_LIGHT))


def _reduced(numbers: np.ndarray, picture: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """One object for each pixel of the picture, as a mixture would look like a third, and how strongly it shows."""
    finer = len(numbers) // picture.height
    middles = numbers[finer // 2 :: finer, finer // 2 :: finer]
    anywhere = numbers.reshape(picture.height, finer, -1).max(axis=1).reshape(*middles.shape, finer).max(axis=2)
    cover = Image.fromarray((numbers > 0).astype(np.float32)).reduce(finer)
    return np.where(middles > 0, middles, anywhere), np.sqrt(np.asarray(cover))


def _draw(
    under: Image.Image, shown: np.ndarray, opacity: np.ndarray, fills: np.ndarray, lines: np.ndarray, is_fine: bool
) -> Image.Image:
    """`fills` and `lines` have a colour for each number."""
    colours = of_each(fills.astype(np.uint8), shown)
    if is_fine:
        sides = _around(shown, 1 + (under.width >= _THICK_LINES_FROM))
        edge = np.any([side != shown for side in sides], axis=0)
        colours[edge] = of_each(lines, shown[edge]) * 0.75 + 63
        opacity[~edge] *= _FILL
        # A dark seam between two that touch, as their outlines would read as one thick line.
        colours[np.any([(side > 0) & (side != shown) for side in _around(shown, 1)[::2]], axis=0)] //= 5
    else:
        opacity *= _BLOCK_FILL
    return Image.composite(Image.fromarray(colours), under, Image.fromarray((opacity * 255).astype(np.uint8)))


def _around(numbers: np.ndarray, step: int) -> list[np.ndarray]:
    """What lies so far above, below, left and right of each pixel."""
    padded, inner = np.pad(numbers, step, mode="edge"), slice(step, -step)
    return [
        padded[: -2 * step, inner],
        padded[2 * step :, inner],
        padded[inner, : -2 * step],
        padded[inner, 2 * step :],
    ]
