"""Labels that are one mask file for each class, as scans with a file for each organ have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.labels.listing import Labels, check_size
from segtui.data.labels.mask_files import MaskFile
from segtui.data.masks.coded import UNCOVERED, CodedMask, Marking
from segtui.data.masks.ids import VOID, object_ids
from segtui.data.rasters import Raster
from segtui.data.rasters.recent import recent
from segtui.errors import InputError

_UNLABELLED = 1  # the code of pixels that a file marks as having no data. Classes follow from 2.


@dataclass(frozen=True, slots=True)
class ClassMasks:
    """Any value but 0 is the file's class. Where two overlap the smaller wins, as a tumour does in its organ."""

    files: Mapping[str, Path]  # by the name of the class
    image: Raster | None = None  # once it is fitted
    slice: int = 0

    @property
    def path(self) -> Path:
        return next(iter(self.files.values()))

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        image, _ = MaskFile(self.path).fitted(image)
        return image, [replace(self, image=image, slice=index) for index in range(image.slices)]

    def coded(self, *, exact: bool = False) -> CodedMask:
        codes = recent("class masks", self.path, self.files, self._combined)[self.slice]
        names = ("__ignore__", *self.files)
        return CodedMask.counted(codes, dict(enumerate([UNCOVERED, *(Marking(name=name) for name in names)])))

    def instances(self) -> None:
        return None

    def _combined(self) -> np.ndarray:
        """[slices, H, W]. Each file is decoded once for all its slices, since a compressed volume can't seek."""
        assert self.image is not None
        shape = self.image.shape
        codes = np.zeros((self.image.slices, *shape), np.min_scalar_type(len(self.files) + _UNLABELLED))
        sizes = np.full(len(self.files) + 2, np.inf)
        for code, path in enumerate(self.files.values(), _UNLABELLED + 1):
            inside = np.zeros(codes.shape, bool)
            for index, mask in enumerate(MaskFile(path).fitted(self.image)[1]):
                coded = mask.coded()
                check_size(self.image.path, shape, path, coded.codes.shape)
                signs = {one: np.sign(number) for one, number in object_ids(coded, void=False).items()}
                if len(signs) > 1 and min(signs.values()) > 0:
                    message = f"{path} is the mask of one class, but it has several values or colours and no black."
                    raise InputError(message, "Leave {class} out of masks, and name its values or colours in classes.")
                ids = coded.translated(signs, np.int8)
                inside[index] = ids > 0
                codes[index][(ids == VOID) & (codes[index] == 0)] = _UNLABELLED
            sizes[code] = np.count_nonzero(inside)
            below = codes[inside]
            codes[inside] = np.where(sizes[below] > sizes[code], code, below)
        return codes
