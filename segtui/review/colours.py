"""The colours that masks and errors are drawn in, and what they stand for."""

from __future__ import annotations

from segtui.data.classes import IGNORE, Colour, default_colour
from segtui.review.errors import Kind
from segtui.review.index import Review, ScoredImage

# They differ in lightness as well as hue, so each kind of colour blindness tells them apart, and from grey.
ERROR_COLOURS: dict[Kind, Colour] = {
    Kind.MISSED: (40, 150, 255),
    Kind.FALSE: (255, 84, 16),
    Kind.WRONG: (255, 240, 96),
}
_LEAST_BRIGHT = 215
_SPARE_COLOUR = 21  # for a class 0 that is no background, as the default for 0 is black


def error_name(review: Review, entry: ScoredImage, kind: Kind) -> str:
    noun = review.noun if entry.objects is None else "object"
    return f"wrong {noun}" if kind == Kind.WRONG else kind.name.lower()


def label_colour(review: Review, entry: ScoredImage, label: int) -> Colour:
    """A class keeps the dataset's hue, made bright enough to see. Grey would vanish on the grey photo beneath it."""
    known = review.classes.get(label) if entry.objects is None else None
    if known is None or max(known.colour) - min(known.colour) < 16:
        return default_colour(label or _SPARE_COLOUR)
    red, green, blue = (round(part * max(_LEAST_BRIGHT / max(known.colour), 1)) for part in known.colour)
    return red, green, blue


def class_name(review: Review, class_id: int) -> str:
    return review.classes[class_id].name if class_id in review.classes else f"{review.noun} {class_id}"


def label_name(review: Review, entry: ScoredImage, label: int, ignored: str = "nothing") -> str:
    if label == IGNORE:
        return ignored
    if entry.objects is None:
        return class_name(review, label)
    return f"{class_name(review, entry.objects[label - 1])} {label}" if 0 < label <= len(entry.objects) else "nothing"
