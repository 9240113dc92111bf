"""The photo of one scored image: from its own file where that is still there, or else from the run's copy."""

from __future__ import annotations

import io
import math
from functools import cached_property
from pathlib import Path

from PIL import Image

from segtui.config.install import not_installed
from segtui.errors import InputError
from segtui.review.index import Review, ScoredImage
from segtui.review.maps import read_span
from segtui.review.originals import Originals, overview_factor
from segtui.review.planes import Plane, planes_through
from segtui.review.scan import AT_FIRST, Contrast, Shown

Window = tuple[float, float, float, float]  # top, left, height, width, in the image's pixels
Size = tuple[int, int]  # width, height

_SQUARES_FROM = 3  # enlarged this much, pixels are drawn as squares
_NO_PHOTO = (70, 70, 70)


class Photo:
    """With no `originals`, no file outside the run is read. `remark` says what stands in for the photo, and why."""

    def __init__(
        self,
        review: Review,
        entry: ScoredImage,
        originals: Originals | None,
        plane: Plane | None = None,
        contrast: Contrast = AT_FIRST,
    ) -> None:
        self._review, self._entry, self._originals = review, entry, originals
        self._plane, self._contrast, self._shape = plane, contrast, plane.shape if plane else entry.shape
        self._factor = overview_factor(self._shape)
        self._changed, self._is_opened = "", False
        self._trouble = self._check() if originals else ""
        self._readable = bool(originals and entry.origin and not self._trouble)

    @property
    def remark(self) -> str:
        if self._readable:
            return self._changed
        reduced = f", reduced {self._factor} times" * (self._factor > 1)
        shown = f"This is the run's JPEG copy of the photo{reduced}." if self._copy else "There is no photo."
        if self._plane and self._entry.copy:
            shown = f"The run has only a JPEG copy of the worst slice{reduced}."
        return f"{shown} {self._trouble}".strip()

    def crop(self, window: Window, size: Size) -> Image.Image:
        top, left, height, width = window
        picture, factor, corner = self._best(window, max(int(width / size[0]), 1))
        if picture is None:
            return Image.new("RGB", size, _NO_PHOTO)
        top, left = top - corner[0], left - corner[1]
        right, bottom = min((left + width) / factor, picture.width), min((top + height) / factor, picture.height)
        squares = size[0] * factor / width >= _SQUARES_FROM
        smoothing = Image.Resampling.NEAREST if squares else Image.Resampling.BILINEAR
        if self._plane and self._plane.sides:  # a patient is smooth, however coarse the voxels
            smoothing = Image.Resampling.BICUBIC
        return picture.resize(size, smoothing, (left / factor, top / factor, right, bottom))

    def value_at(self, row: int, column: int) -> str:
        """Empty where only the copy is left, whose colours are not exact."""
        if not (pixel := self._read((row, column, 1, 1), 1)):
            return ""
        if not (self._plane and self._originals):
            return "RGB {} {} {}".format(*pixel.tobytes())
        return self._originals.scan(self._entry).value_text(self._plane, row, column, self._contrast)

    def shown(self) -> Shown | None:
        """The window, where the file's own values can be read. A large photo is not read for this alone."""
        origin, is_read = self._entry.origin, self._plane or self._factor == 1 or self._is_opened
        if self._originals and origin and origin.frame is None and is_read and self._read((0, 0, 1, 1), 1):
            return self._originals.scan(self._entry).shown(self._contrast)
        return None

    def _best(self, window: Window, factor: int) -> tuple[Image.Image | None, int, tuple[int, int]]:
        """A picture that covers the window, by how much it is reduced, and the row and column at which it starts."""
        whole = tuple(window) == (0, 0, *self._shape)
        if not whole and (factor < self._factor or factor == 1):
            top, left = int(window[0]), int(window[1])
            bottom, right = (min(math.ceil(window[n] + window[n + 2]), self._shape[n]) for n in (0, 1))
            if detail := self._read((top, left, bottom - top, right - left), factor):
                return detail, factor, (top, left)
        return self._overview, self._factor, (0, 0)

    @cached_property
    def _overview(self) -> Image.Image | None:
        """A large photo takes seconds to read, and its copy serves until one zooms in."""
        copy = self._copy if self._factor > 1 and self._contrast == AT_FIRST else None
        return copy or self._read((0, 0, *self._shape), self._factor) or self._copy

    @cached_property
    def _copy(self) -> Image.Image | None:
        if self._entry.copy is None or (self._plane and self._plane != planes_through(self._entry)[0]):
            return None
        encoded = read_span(self._review.folder / self._review.pack, self._entry.copy)
        try:
            return Image.open(io.BytesIO(encoded), formats=["JPEG"]).convert("RGB")
        except (OSError, Image.DecompressionBombError):
            self._trouble = f"The run's copy is damaged. {self._trouble}"
            return None

    def _read(self, box: tuple[int, int, int, int], factor: int) -> Image.Image | None:
        try:
            if self._readable and self._originals:
                self._is_opened = True
                return Image.fromarray(self._originals.read(self._entry, box, factor, self._plane, self._contrast))
        except InputError as error:
            self._readable, self._trouble = False, error.message
        except ModuleNotFoundError as error:
            self._readable, self._trouble = False, not_installed(error).message
        return None

    def _check(self) -> str:
        """Why the file can't be used. A new time alone may mean no more than that the dataset was copied."""
        if (origin := self._entry.origin) is None:
            return ""
        try:
            status = Path(origin.path).stat()
        except (OSError, ValueError):
            return f"{origin.path} can't be found."
        if origin.bytes not in (None, status.st_size):
            return f"{origin.path} has changed since it was scored."
        if origin.modified not in (None, int(status.st_mtime)):
            self._changed = f"{Path(origin.path).name} has been copied or edited since it was scored."
        return ""
