"""Decodes every file of a dataset once, so that whatever is wrong with it is named before training starts."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from segtui.data.images import open_upright
from segtui.data.labels import LabelledImage, Labels, Listing, refuse
from segtui.errors import InputError

_THREADS = 4  # Pillow decodes outside the interpreter lock
_CHUNK = 32


@dataclass(frozen=True, slots=True)
class CheckedImage:
    image: Path
    labels: Labels
    shape: tuple[int, int]
    ids: Sequence[int]
    has_void: bool
    digest: str  # of the image file's bytes
    labels_checksum: int
    recovered: bool
    framed: bool


@dataclass(frozen=True)
class Survey:
    images: list[CheckedImage]  # those with at least one object
    empty_masks: int
    crowds: int


def survey(listing: Listing, on_progress: Callable[[int], object] = lambda count: None) -> Survey:
    """Checks the listed files. Raises one InputError for all their problems, or when no object is left."""
    refuse(listing.source, listing.problems)
    checked, problems = [], []
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(listing.images), _CHUNK):
            chunk = listing.images[start : start + _CHUNK]
            for future in [pool.submit(_check, labelled) for labelled in chunk]:
                try:
                    checked.append(future.result())
                except InputError as error:
                    problems.append(error)
            on_progress(len(chunk))
    refuse(listing.source, problems)

    if len(framed := [image for image in checked if image.framed]) > len(checked) / 2:
        raise InputError(
            f"{listing.source} may have a background other than black: in {len(framed)} of {len(checked)} masks, "
            f"such as {framed[0].labels.path}, one object or void holds most of the border.",
            "Set background=white if it is white; any other colour or id must be saved as 0. "
            "Set background=black if the masks are right as they are.",
        )
    usable = [image for image in checked if image.ids]
    if not usable and listing.crowds:
        raise InputError(f"Every object in {listing.source} is marked iscrowd.", "Set skip_crowds=false to use them.")
    if not usable:
        raise InputError(
            f"{listing.source} has no objects: its masks are all empty.",
            "An object is any value but 0 in a mask file, or a polygon or RLE in COCO, where a box is not enough.",
        )
    return Survey(usable, len(checked) - len(usable) + listing.empty_annotations, listing.crowds)


def _check(labelled: LabelledImage) -> CheckedImage:
    width, height = open_upright(labelled.image).size
    contents = labelled.labels.contents()
    if contents.shape != (height, width):
        advice = "Make the labels at the size of the image: they are never resized to fit."
        if contents.shape == (width, height):
            advice = "Images are turned as their EXIF orientation says. Turn the labels to match, or remove the tag."
        raise InputError(
            f"{labelled.image} is {width}x{height}, but its labels in {labelled.labels.path} are "
            f"{contents.shape[1]}x{contents.shape[0]}.",
            advice,
        )
    with labelled.image.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return CheckedImage(
        labelled.image,
        labelled.labels,
        contents.shape,
        contents.ids,
        contents.has_void,
        digest,
        contents.checksum,
        contents.recovered,
        contents.framed,
    )
