"""The colours that masks and errors are drawn in, and what they stand for."""

from __future__ import annotations

from segtui.data.classes import Colour, default_colour
from segtui.review.errors import Kind
from segtui.review.index import Review, ScoredImage

# They differ in lightness as well as hue, so each kind of colour blindness tells them apart, and from grey.
ERROR_COLOURS: dict[Kind, Colour] = {
    Kind.MISSED: (40, 150, 255),
    Kind.FALSE: (255, 84, 16),
    Kind.MERGED: (210, 45, 195),
    Kind.SPLIT: (90, 255, 215),
    Kind.WRONG: (255, 240, 96),
}
OBJECT_COLOURS: tuple[Colour, ...] = (
    *((255, 110, 130), (110, 220, 120), (130, 150, 255), (250, 215, 90)),
    *((80, 215, 235), (215, 140, 255), (255, 160, 80)),
)
_LEAST_BRIGHT = 215
_SPARE_COLOUR = 21  # for a class 0 that is no background, as the default for 0 is black


def class_colour(review: Review, class_id: int) -> Colour:
    return visible_colour(class_id, review.classes[class_id].colour if class_id in review.classes else (0, 0, 0))


def visible_colour(class_id: int, colour: Colour) -> Colour:
    """A class keeps the dataset's hue, made bright enough to see. Grey would vanish on the grey photo beneath it."""
    if max(colour) - min(colour) < 16:
        return default_colour(class_id or _SPARE_COLOUR)
    red, green, blue = (round(part * max(_LEAST_BRIGHT / max(colour), 1)) for part in colour)
    return red, green, blue


def has_class_colours(review: Review, entry: ScoredImage, class_id: int | None = None) -> bool:
    """Whether a colour stands for a class. Where all the objects in view are of one, it tells them apart instead."""
    several = len(review.counted_classes) > 1 if review.has_truth else len(review.labels) > 2
    return not entry.shows_objects or (several and class_id is None)
