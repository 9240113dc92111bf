"""Objects drawn so that two which touch are seen to be two: in unlike shades, and outlined where there is room."""

from __future__ import annotations

import numpy as np
from PIL import Image

from segtui.review.colours import ERROR_COLOURS, OBJECT_COLOURS, class_colour, has_class_colours
from segtui.review.errors import Errors
from segtui.review.object_errors import ObjectErrors
from segtui.review.objects import objects_of, of_each

_SHADES = np.array([1, 0.62, 0.8, 0.46])  # the first two are used most, and differ widely
_RIGHT = np.array([215, 215, 215])
_RIGHT_WEIGHT, _FAINT_WEIGHT = 0.65, 0.4
_FILL, _BLOCK_FILL = 0.5, 0.95  # a block has no room for an outline, so its colour must tell it from the next
_LIGHT, _BLOCK_LIGHT = 0.7, 0.36  # of the photo beneath, which in blocks could be taken for a grey object
_THICK_LINES_FROM = 600  # pixels across a picture


def draw_objects(errors: Errors, numbers: np.ndarray, grey: Image.Image, is_fine: bool) -> Image.Image:
    """Objects of several classes have shades of their class's colour. Those of one class have colours of their own."""
    numbers, grey = numbers * errors.of_interest(numbers), _dimmed(grey, is_fine)
    class_ids = objects_of(errors.review, errors.entry)["class_id"]
    if has_class_colours(errors.review, errors.entry, errors.class_id):
        known, which = np.unique(class_ids, return_inverse=True)
        colours = np.array([class_colour(errors.review, one) for one in known.tolist()])[which]
        return _draw_shaded(grey, numbers, colours, class_ids, np.ones(len(colours)), is_fine)
    # A true object and its match have one number, and so as a rule one colour.
    wanted = np.arange(len(class_ids)) % len(OBJECT_COLOURS)
    colours = np.array(OBJECT_COLOURS)[unlike(numbers, wanted, len(OBJECT_COLOURS), len(numbers) // grey.height)]
    return _draw(grey, numbers, colours, colours, np.ones(len(colours)), is_fine)


def draw_outcomes(
    errors: ObjectErrors, truth: np.ndarray, predicted: np.ndarray, grey: Image.Image, is_fine: bool
) -> Image.Image:
    """Wrong objects in the colour of their kind, over the right ones in grey."""
    kinds, wrong = errors.objects["kind"], errors.wrong(truth, predicted)
    colours = np.tile(_RIGHT, (len(kinds), 1))
    right = errors.right(truth) * (wrong == 0)
    picture = _draw_shaded(_dimmed(grey, is_fine), right, colours, kinds, np.full(len(kinds), _RIGHT_WEIGHT), is_fine)
    for kind, colour in ERROR_COLOURS.items():
        colours[kinds == kind] = colour
    weights = np.where(errors.is_solid, 1, _FAINT_WEIGHT)
    return _draw_shaded(picture, wrong, colours, 2 * kinds + errors.is_solid, weights, is_fine)


def unlike(
    numbers: np.ndarray, wanted: np.ndarray, count: int, reach: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """One of `count` choices for each number: the `wanted` one, unless an earlier neighbour in its group has that.

    Neighbours touch in this picture, or are `reach` apart, which is next to each other once it is reduced.
    """
    codes = []
    for step in {1, reach}:
        for one, other in ((numbers[step:], numbers[:-step]), (numbers[:, step:], numbers[:, :-step])):
            meet = (one != other) & (one > 0) & (other > 0)
            codes.append(
                np.maximum(one[meet], other[meet]) * np.int64(len(wanted)) + np.minimum(one[meet], other[meet])
            )
    later, earlier = np.divmod(np.unique(np.concatenate(codes)), len(wanted))
    if groups is not None:
        later, earlier = (each[groups[later] == groups[earlier]] for each in (later, earlier))
    chosen, neighbours = wanted.tolist(), earlier.tolist()
    known, firsts, lengths = (each.tolist() for each in np.unique(later, return_index=True, return_counts=True))
    for number, first, length in zip(known, firsts, lengths, strict=True):
        taken = [chosen[other] for other in neighbours[first : first + length]]
        if chosen[number] in taken:
            chosen[number] = min(((chosen[number] + step) % count for step in range(count)), key=taken.count)
    return np.array(chosen)


def _dimmed(grey: Image.Image, is_fine: bool) -> Image.Image:
    return grey.point(lambda value: value * (_LIGHT if is_fine else _BLOCK_LIGHT))


def _draw_shaded(
    under: Image.Image, numbers: np.ndarray, colours: np.ndarray, groups: np.ndarray, weights: np.ndarray, is_fine: bool
) -> Image.Image:
    """The objects of a group have one colour, which is darker in some of those that touch."""
    shades = unlike(numbers, np.zeros(len(colours), int), len(_SHADES), len(numbers) // under.height, groups)
    return _draw(under, numbers, colours * _SHADES[shades, None], colours, weights, is_fine)


def _draw(
    under: Image.Image, numbers: np.ndarray, fills: np.ndarray, lines: np.ndarray, weights: np.ndarray, is_fine: bool
) -> Image.Image:
    """`numbers` may be several times as fine as the picture. A pixel shows one object, and never a mixture."""
    finer = len(numbers) // under.height
    parts = [numbers[down::finer, across::finer] for down in range(finer) for across in range(finer)]
    shown = numbers[finer // 2 :: finer, finer // 2 :: finer]
    shown = np.where(shown > 0, shown, np.max(parts, axis=0))
    cover = np.asarray(Image.fromarray((numbers > 0).astype(np.float32)).reduce(finer))
    colours = of_each(fills.astype(np.uint8), shown)
    opacity = of_each(weights.astype(np.float32), shown) * np.sqrt(cover)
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
