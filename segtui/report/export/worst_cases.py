"""A run's worst images for the HTML report. A report gets passed on, so it takes no file from outside the run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segtui.data.classes import Colour
from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.report.picture.insets import data_address
from segtui.review.colours import ERROR_COLOURS, class_colour, has_class_colours
from segtui.review.flags import Flags
from segtui.review.index import Review, ScoredImage, read_review
from segtui.review.layers import LAYERS, draw_layers, mark_sides, outline
from segtui.review.object_errors import errors_of
from segtui.review.photo import Photo
from segtui.review.planes import planes_through, position_text, suspect_box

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
    legends: dict[str, list[Key]]


@dataclass(frozen=True)
class WorstCases:
    about: str
    cases: list[Case]


def worst_cases(run: RunFolder) -> WorstCases | None:
    try:
        review = read_review(run.artifacts)
        if not (review and review.images and review.has_truth):
            return None
        flagged = Flags(run).read()
        cases = [_case(review, entry, entry.name in flagged) for entry in review.images[:MOST_CASES]]
    except InputError as error:  # the rest of the report stands
        return WorstCases(str(error), [])
    noun = "cases" if review.images[0].volume else "images"
    about = f"{len(cases)} of {len(review.images):,} scored {noun}, by {review.score_name_of(review.images[0])}"
    return WorstCases(", ".join(filter(None, (about, review.about))) + ".", cases)


def _case(review: Review, entry: ScoredImage, flagged: bool) -> Case:
    plane = planes_through(entry)[0] if entry.volume else None
    errors = errors_of(review, entry, None, plane)
    pictures: dict[str, str] = {}
    window, extents = (0, 0, *errors.shape), np.multiply(errors.shape, plane.pixel_size if plane else 1)
    height, width = (max(round(side * SIDE / max(extents)), 1) for side in extents)
    photo = Photo(review, entry, None, plane).crop(window, (width, height))
    for layer, picture in zip(LAYERS, draw_layers(errors, photo, window, LAYERS), strict=True):
        if box := suspect_box(entry, plane):
            outline(picture, window, box)
        if plane:
            mark_sides(picture, plane.sides, SIDE // 20)
        pictures[layer] = data_address(picture, "JPEG", quality=85, subsampling=0)
    counts = errors.counts()
    kinds = [
        Key(ERROR_COLOURS[kind], errors.name(kind), errors.amount(counts, kind)) for kind in errors.possible(counts)
    ]
    is_coloured = has_class_colours(review, entry)
    classes = [
        Key(class_colour(review, each) if is_coloured else None, review.class_name(each), f"{own:.2f}")
        for each, own in review.worst_classes(entry)[:MOST_CLASSES]
    ]
    score = "n/a" if entry.score is None else f"{entry.score:.3f}"
    score = f"{review.score_name_of(entry)} {score}"
    amount = f"Voxels on {position_text(entry.volume, plane)}" if entry.volume and plane else "Share of scored pixels"
    if entry.tally:
        amount = "Of {1:,} true and {2:,} found objects".format(*entry.tally.totals())
    return Case(entry.name, score, flagged, entry.note, pictures, {amount: kinds, entry.class_score_name: classes})
