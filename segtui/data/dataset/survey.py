"""A dataset as objects without classes, which is how `finetune` sees it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.config.labels import LabelOptions
from segtui.data.classes import IGNORE
from segtui.data.dataset.marking import map_listed_classes, read_marking, says_what_values_mean
from segtui.data.dataset.scan import ScannedFile, intensity_of, scan
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Contents, Labels, Listing
from segtui.data.labels.mask_files import coded_contents, coded_objects
from segtui.data.masks.coded import CodedMask
from segtui.data.masks.ids import VOID
from segtui.data.rasters import Raster
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError


@dataclass(frozen=True, slots=True)
class ClassObjects:
    """The objects of labels whose classes were named: none is background, and ignored pixels are void."""

    labels: Labels
    mapping: ClassMapping

    @property
    def path(self) -> Path:
        return self.labels.path

    def contents(self) -> Contents:
        if (shades := self.labels.object_shades()) is None:
            coded = self.labels.coded()
            return replace(coded_contents(coded, self._object_ids(coded), judge_frame=False), has_void=False)
        found, none = self.labels.contents(), {IGNORE, *self.mapping.backgrounds}
        ids = [number for number, one in zip(found.ids, shades, strict=True) if self.mapping.ids[one] not in none]
        return replace(found, ids=ids, checksum=found.checksum + sum(ids))

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        coded = self.labels.coded()
        numbers = self._object_ids(coded)
        if self.labels.object_shades() is None:
            return coded_objects(coded, numbers, ids)
        void = coded.translated({code: min(number, 0) for code, number in numbers.items()}, np.int8)
        return (np.where(mask == 0, void, mask) for mask in self.labels.masks(ids))

    def _object_ids(self, coded: CodedMask) -> dict[int, int]:
        none = {IGNORE: VOID} | dict.fromkeys(self.mapping.backgrounds, 0)
        return {code: none.get(self.mapping.ids[shade], code + 1) for code, shade in coded.shades.items()}


@dataclass(frozen=True, slots=True)
class CheckedImage:
    raster: Raster
    slice: int | None
    intensity: Intensity
    labels: Labels | ClassObjects
    ids: Sequence[int]
    has_void: bool
    digest: str  # of the image file's bytes, and of the slice's index
    kin: str  # shared by the slices of a volume and by copies of a file
    labels_checksum: int
    recovered: bool
    framed: bool

    @property
    def image(self) -> Path:
        return self.raster.path

    @property
    def shape(self) -> tuple[int, int]:
        return self.raster.shape

    @property
    def name(self) -> str:
        return self.image.name if self.slice is None else f"{self.image.name}:{self.slice}"

    @property
    def pixels_digest(self) -> str:
        """Changes with anything that `read_rgb` depends on."""
        if self.raster.dtype == np.uint8 and self.intensity.bands in ((0, 1, 2), tuple(range(self.raster.bands))):
            return self.digest
        return hashlib.sha256(f"{self.digest} {self.intensity}".encode()).hexdigest()[:32]

    def read_rgb(self) -> np.ndarray:
        """uint8 [H, W, 3], scaled like the rest of its dataset."""
        return self.intensity.to_rgb(self.raster.read(self.slice))


@dataclass(frozen=True)
class Survey:
    images: list[CheckedImage]  # those with at least one object
    empty_masks: int
    crowds: int


def survey(listing: Listing, on_progress: Callable[[int], object] = lambda count: None) -> Survey:
    """Checks the listed files. Raises one InputError for all their problems, or when no object is left."""
    return survey_splits([listing], None, on_progress)[0]


def survey_splits(
    listings: Sequence[Listing], options: LabelOptions | None, on_progress: Callable[[int], object]
) -> list[Survey]:
    mapping = None
    splits: Sequence[Sequence[ScannedFile]]
    if options and says_what_values_mean(options, listings):
        splits = [scan(listing, read_marking, on_progress) for listing in listings]
        mapping = map_listed_classes(listings, splits, options)
        if problem := mapping.problems.get("unknown-class"):
            raise problem
    else:
        splits = [scan(listing, lambda labels: labels.contents(), on_progress) for listing in listings]
    intensity = intensity_of(splits, options.bands if options else None)
    return [
        _usable(listing, [image for file in files for image in _checked(file, intensity, mapping)])
        for listing, files in zip(listings, splits, strict=True)
    ]


def _checked(file: ScannedFile, intensity: Intensity, mapping: ClassMapping | None) -> Iterator[CheckedImage]:
    for index, digest, plain, scanned in file.slices():
        labels = ClassObjects(plain, mapping) if mapping else plain
        found = labels.contents() if mapping else scanned
        yield CheckedImage(
            raster=file.raster,
            slice=index,
            intensity=intensity,
            labels=labels,
            ids=found.ids,
            has_void=found.has_void,
            digest=digest,
            kin=file.digest,
            labels_checksum=found.checksum,
            recovered=found.recovered,
            framed=found.framed,
        )


def _usable(listing: Listing, checked: Sequence[CheckedImage]) -> Survey:
    if len(framed := [image for image in checked if image.framed]) > len(checked) / 2:
        raise InputError(
            f"{listing.source} may have a background other than black: in {len(framed)} of {len(checked)} masks, "
            f"such as {framed[0].labels.path}, one object or void holds most of the border.",
            "Set background=white if it is white; name any other colour or id as background in classes. "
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
