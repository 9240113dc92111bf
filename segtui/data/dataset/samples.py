"""One labelled image, or one slice of a labelled stack, and how samples are held out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Labels, Rle
from segtui.data.labels.shapes import encode
from segtui.data.masks.coded import CodedMask
from segtui.data.rasters import Raster
from segtui.data.rasters.header import Window
from segtui.data.rasters.recent import recent
from segtui.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """It holds no pixels and no open file, so it can be pickled."""

    group: str  # the image's relative stem, which the slices of a volume share
    slice: int | None
    raster: Raster
    labels: Labels
    mapping: ClassMapping
    digest: str  # of the image's content
    labels_digest: str
    pixels: Mapping[int, int]  # of each class id that occurs
    objects: int  # as `finetune` counts them
    kin: str  # shared by samples that must not be parted: slices of a volume, copies and near-copies
    recovered: bool = False  # from a blurred mask
    coco_id: str | None = None

    @property
    def name(self) -> str:
        return self.group if self.slice is None else f"{self.group}:{self.slice}"

    @property
    def path(self) -> Path:
        return self.raster.path

    @property
    def shape(self) -> tuple[int, int]:
        return self.raster.shape

    @property
    def spacing(self) -> tuple[float, float, float] | None:
        """Between slices, rows and columns of a NIfTI volume, in its own unit, which is nearly always mm."""
        header = self.raster.header
        return (header.slice_spacing, *header.spacing) if header.slice_spacing and header.spacing else None

    def read_raw(self, window: Window | None = None) -> np.ndarray:
        """[h, w, bands] in the file's own number type."""
        return self.raster.read(self.slice, window)

    def read_labels(self, window: Window | None = None) -> np.ndarray:
        """int16 [h, w] of class ids and IGNORE."""
        coded = self._coded() if window is None else recent("coded", self.labels.path, self.labels, self._coded)
        return coded.translated(self._ids(coded), np.int16, window)

    def read_instances(self, *, crowds: bool = False) -> list[tuple[int, Rle]] | None:
        """The class id and COCO RLE of each object, or else of each crowd. None if the labels have no instances."""
        found = self.labels.instances()
        if found is None and self.mapping.numbers_objects:
            coded = self._coded()
            ids = {} if crowds else self._ids(coded)
            return [(number, encode(coded.codes == code)) for code, number in ids.items() if number > 0]
        if found is None:
            return None
        none = {IGNORE, *self.mapping.backgrounds}
        classed = ((self.mapping.ids.get(one.shade, IGNORE), one.rle) for one in found if one.crowd == crowds)
        return [(number, rle) for number, rle in classed if number not in none]

    def _coded(self) -> CodedMask:
        return self.labels.coded(exact=not self.recovered)

    def _ids(self, coded: CodedMask) -> dict[int, int]:
        try:
            return {code: self.mapping.ids[shade] for code, shade in coded.shades.items()}
        except KeyError:
            raise InputError(f"{self.labels.path} has changed since it was checked.", "Start the run again.") from None


class _Related(Protocol):
    @property
    def kin(self) -> str: ...


S = TypeVar("S", bound=_Related)


def hold_out(samples: Sequence[S], share: float, seed: int) -> tuple[list[S], list[S]]:
    """The samples to train on and those to validate with. Volumes stay whole, and copies on one side."""
    distinct = list(dict.fromkeys(sample.kin for sample in samples))
    count = min(max(round(share * len(distinct)), 1), len(distinct) - 1) if share else 0
    held = {distinct[place] for place in np.random.default_rng(seed).permutation(len(distinct))[:count]}
    return [one for one in samples if one.kin not in held], [one for one in samples if one.kin in held]
