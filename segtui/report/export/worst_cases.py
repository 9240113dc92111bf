"""A run's worst images for the HTML report. A report gets passed on, so it takes no file from outside the run."""

from __future__ import annotations

from dataclasses import dataclass

from segtui.data.classes import Colour
from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.report.picture.insets import data_address
from segtui.review.colours import ERROR_COLOURS, class_name, error_name, label_colour
from segtui.review.errors import Errors, share_text
from segtui.review.flags import Flags
from segtui.review.index import Review, ScoredImage, read_review
from segtui.review.layers import LAYERS, draw_layers, outline
from segtui.review.photo import Photo

MOST_CASES = 8
MOST_CLASSES = 12
SIDE = 560


@dataclass(frozen=True)
class Key:
    colour: Colour | None
    name: str
    figure: str


@dataclass(frozen=True)
class Case:
    name: str
    score: str
    flagged: bool
    note: str
    pictures: dict[str, str]  # a data: address for each layer
    errors: list[Key]
    classes: list[Key]


@dataclass(frozen=True)
class WorstCases:
    about: str
    cases: list[Case]


def worst_cases(run: RunFolder) -> WorstCases | None:
    try:
        review = read_review(run.artifacts)
        if not (review and review.images):
            return None
        flagged = Flags(run).read()
        cases = [_case(review, entry, entry.name in flagged) for entry in review.images[:MOST_CASES]]
    except InputError as error:  # the rest of the report stands
        return WorstCases(str(error), [])
    about = f"{len(cases)} of {len(review.images):,} scored images, by {review.score_name}"
    return WorstCases(", ".join(filter(None, (about, review.about))) + ".", cases)


def _case(review: Review, entry: ScoredImage, flagged: bool) -> Case:
    window, errors = (0, 0, *entry.shape), Errors(review, entry)
    height, width = (max(round(side * SIDE / max(entry.shape)), 1) for side in entry.shape)
    pictures: dict[str, str] = {}
    photo = Photo(review, entry, None).crop(window, (width, height))
    for layer, picture in zip(LAYERS, draw_layers(errors, photo, window, LAYERS), strict=True):
        if entry.region:
            outline(picture, window, entry.region)
        pictures[layer] = data_address(picture, "JPEG", quality=85, subsampling=0)
    counts = errors.counts()
    kinds = [
        Key(ERROR_COLOURS[kind], error_name(review, entry, kind), share_text(counts, kind))
        for kind in errors.possible(counts)
    ]
    classes = [
        Key(None if entry.objects else label_colour(review, entry, each), class_name(review, each), f"{iou:.2f}")
        for each, iou in review.worst_classes(entry)[:MOST_CLASSES]
    ]
    score = "n/a" if entry.score is None else f"{entry.score:.3f}"
    return Case(entry.name, f"{review.score_name} {score}", flagged, entry.note, pictures, kinds, classes)
