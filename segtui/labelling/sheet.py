"""The labels of one image while they are being edited: on disk at once, open to undo, and one person's at a time."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.formats.label_folder.stored import (
    CLASS,
    HIGHEST_NUMBER,
    MAKER,
    NUMBER,
    Edit,
    Maker,
    Record,
    Stored,
    blank_cells,
)
from segtui.data.rasters import Raster
from segtui.errors import InputError, SegtuiError
from segtui.record.storage.claim import Taken
from segtui.review.index import Origin
from segtui.review.planes import Plane

MOST_UNDOS = 500


class ChangedMeanwhile(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Somebody else has changed the labels of {name}.", "These are their labels. Go on from them.")


@dataclass(frozen=True)
class Step:
    before: Edit
    after: Edit
    plane: Plane


@dataclass
class History:
    done: deque[Step] = field(default_factory=lambda: deque(maxlen=MOST_UNDOS))
    undone: list[Step] = field(default_factory=list)
    stamp: object = None  # of the files that it leads to


class Sheet:
    """`source` is the image's file, or the pixels of a frame. `original` reads the labels that it came with."""

    def __init__(
        self,
        stored: Stored,
        origin: Origin,
        source: Raster | np.ndarray,
        original: Callable[[], np.ndarray] | None,
        history: History | None = None,
    ) -> None:
        self.stored, self._origin, self._source = stored, origin, source
        self.trouble: Exception | None = None  # why the masks lag behind the edits
        self._record = stored.record()
        self._image = stored.raster(self._record) if self._record else None
        self._known = self._stamp()
        self._unwritten = deque(stored.edit_files())
        self._is_saved = bool(self._image and stored.has_labels(self._image))
        if self._image and self._is_saved:
            self.cells = stored.read(self._image, stored.folder.scheme())
            if original and self._record and not self._record.had_labels:
                self._is_saved = not _fill_in(self.cells, original())
        elif original:
            self.cells = original()
            self.cells[MAKER] = (self.cells[CLASS] != IGNORE) * np.uint8(Maker.ORIGINAL)
        else:
            self.cells = blank_cells(
                (source.slices, *source.shape) if isinstance(source, Raster) else (1, *source.shape[:2])
            )
        self.history = history if history and history.stamp == self._known else History()
        self._had_labels, self._next = original is not None, 0
        self._held, self._writer = contextlib.ExitStack(), ThreadPoolExecutor(1, "segtui-labels")

    def cut(self, plane: Plane) -> np.ndarray:
        """The cells of a plane, [3, h, w], turned as it is shown. They follow later edits."""
        return _turned(self.cells, plane, plane.position)

    def highest_elsewhere(self) -> int:
        """No new object may take a number up to this one, which other slices may have."""
        return int(self.cells[NUMBER].max()) if self.cells.shape[1] > 1 else 0

    def change(self, plane: Plane, cells: np.ndarray, model: str = "", at: tuple[int, int] | None = None) -> bool:
        """Makes these the cells of the plane, or of the part that starts `at` a pixel. Says whether they differ.

        `model` is one that gave their shapes.
        """
        if at is None:
            self._continue_objects(plane, cells)
        top, left = at or (0, 0)
        differs = (cells != self.cut(plane)[:, top : top + cells.shape[1], left : left + cells.shape[2]]).any(axis=0)
        if not differs.any():
            return False
        rows, columns = np.flatnonzero(differs.any(axis=1))[[0, -1]], np.flatnonzero(differs.any(axis=0))[[0, -1]]
        ends = np.array([plane.voxel(pixel) for pixel in zip(rows + top, columns + left, strict=True)])
        corner = tuple(ends.min(axis=0).tolist())
        part = self.cells[:, *map(slice, corner, ends.max(axis=0) + 1)].copy()
        before = Edit.of(corner, part)
        _turned(part, plane, 0)[:] = cells[:, rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]
        step = Step(before, Edit.of(corner, part), plane)
        self._save(step.after, model)
        self.history.done.append(step)
        self.history.undone.clear()
        return True

    def undo(self, redo: bool = False) -> Plane | None:
        """Gives the plane that it changed, or None if there was nothing to change."""
        done, undone = self.history.done, self.history.undone
        source, target = (undone, done) if redo else (done, undone)
        if not source:
            return None
        self._save(source[-1].after if redo else source[-1].before)
        target.append(source.pop())
        return target[-1].plane

    def close(self) -> None:
        """Waits until the masks have every edit, and lets others have the image."""
        self._writer.shutdown()
        self.history.stamp = None if self.trouble else self._known
        self._held.close()

    def _continue_objects(self, plane: Plane, cells: np.ndarray) -> None:
        """A new object takes the number of the one that it mostly lies on in a neighbouring slice."""
        if not (highest := self.highest_elsewhere()):
            return
        places = (
            at for at in (plane.position - 1, plane.position + 1) if 0 <= at < self.cells.shape[1 + plane.axes[0]]
        )
        neighbours, taken = [_turned(self.cells, plane, at) for at in places], set(np.unique(cells[NUMBER]).tolist())
        for number, box in enumerate(ndimage.find_objects(cells[NUMBER])[highest:], highest + 1):
            for other in neighbours if box else ():
                own = cells[NUMBER][box] == number
                under = (other[NUMBER][box] * (other[CLASS][box] == cells[CLASS][box]))[own]
                counts = np.bincount(under, minlength=2)
                best = int(counts[1:].argmax()) + 1
                smaller = min(len(under), int(np.count_nonzero(other[NUMBER] == best)))
                if best not in taken and 2 * counts[best] >= smaller > 0:
                    cells[NUMBER][box][own] = best
                    taken.add(best)
                    break

    def _save(self, edit: Edit, model: str = "") -> None:
        if isinstance(self.trouble, ChangedMeanwhile):
            raise self.trouble
        try:
            if not self._next:
                self._begin()
            assert self._record
            if model and model not in self._record.models:
                self._record.models.append(model)
                self.stored.write_record(self._record)
            path = self.stored.append(self._next, edit)
        except OSError as error:
            message = f"The edit can't be saved in {self.stored.folder.path}: {error.strerror}."
            raise InputError(message, "Those before it are safe.") from None
        self._next += 1
        edit.apply(self.cells)
        self._unwritten.append(path)
        self._writer.submit(self._write_masks)

    def _begin(self) -> None:
        """Takes the image, and puts it in the dataset with the labels that it came with."""
        stored, origin = self.stored, self._origin
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(stored.folder.claimed(f"images/{stored.name}"))
            except Taken as taken:
                who = f"{taken.owner.name} on {taken.owner.process.host}"
                raise InputError(f"{who} is labelling {stored.name}.", "Take another image, or wait.") from None
            if (self._stamp(), stored.record(), stored.edit_files()) != (self._known, self._record, [*self._unwritten]):
                raise ChangedMeanwhile(stored.name)
            number = int(self._unwritten[-1].stem) + 1 if self._unwritten else 0
            if not self._is_saved:
                planes = self._source.planes if isinstance(self._source, Raster) else "auto"
                record = Record(stored.copy_image(self._source), origin.path, origin.frame, planes, self._had_labels)
                record.models = self._record.models if self._record else []
                self._unwritten.append(stored.append(number, Edit.of((0, 0, 0), self.cells)))
                stored.write_record(record)
                self._record, self._image, self._is_saved = record, stored.raster(record), True
                self._known = self._stamp()
            self._next, self._held = number + 1, held.pop_all()

    def _write_masks(self) -> None:
        """In a thread of its own. An edit that lands meanwhile keeps its file until the next time."""
        if not (count := len(self._unwritten)) or not self._image:
            return
        try:
            if self._stamp() != self._known:  # as when another program has saved the mask
                raise ChangedMeanwhile(self.stored.name)
            try:
                self.stored.write(self.cells, self._image, self.stored.folder.scheme())
            finally:
                self._known = self._stamp()
            for _ in range(count):
                self._unwritten.popleft().unlink(missing_ok=True)
            self.trouble = None
        except (SegtuiError, OSError) as error:
            self.trouble = error

    def _stamp(self) -> list[tuple[int, int, int]]:
        files: list[Path] = self.stored.files(self._image) if self._image else []
        return [(one.st_ino, one.st_mtime_ns, one.st_size) for one in (path.stat() for path in files if path.exists())]


def recover(folder: LabelFolder) -> None:
    """Brings the masks up to date with the edits that a killed screen has left."""
    for stored in (Stored(folder, name) for name in folder.names()):
        if stored.edit_files():
            with contextlib.suppress(InputError), folder.claimed(f"images/{stored.name}"):  # opening it says why
                if (edits := stored.edit_files()) and (record := stored.record()):
                    image, scheme = stored.raster(record), folder.scheme()
                    stored.write(stored.read(image, scheme), image, scheme)
                    for path in edits:
                        path.unlink()


def _fill_in(cells: np.ndarray, original: np.ndarray) -> bool:
    """Strokes that were made without sight of the dataset's labels lie over those. Says whether it added any."""
    free = (cells[CLASS] == IGNORE) & (original[CLASS] != IGNORE)
    numbers = original[NUMBER][free].astype(np.int32)
    cells[NUMBER][free] = np.where(numbers, numbers + cells[NUMBER].max(), 0).clip(max=HIGHEST_NUMBER)
    cells[CLASS][free], cells[MAKER][free] = original[CLASS][free], Maker.ORIGINAL
    return bool(free.any())


def _turned(cells: np.ndarray, plane: Plane, position: int) -> np.ndarray:
    """A view, through which they can be changed."""
    cut = cells.transpose(0, *(1 + axis for axis in plane.axes))[:, position]
    return np.flip(cut, tuple(1 + axis for axis in (0, 1) if plane.flips[axis]))
