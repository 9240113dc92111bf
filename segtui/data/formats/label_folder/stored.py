"""One image's files in a folder of labels.

Its labels are held as cells, int16 [3, slices, H, W]: each pixel's class, its object's number and its `Maker`. An edit
first goes to a small file of its own, and is deleted once the masks have it. Edits hold new values and not changes, so
applying them again to masks that were written before, during or after them gives the same labels.
"""

from __future__ import annotations

import filecmp
import itertools
import json
import os
import shutil
import zlib
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Class, default_colour
from segtui.data.formats.label_folder.folder import IMAGES, MASKS, OBJECTS, PROVENANCE, WORK, LabelFolder, Scheme
from segtui.data.masks.class_maps import read_maps, suffix_like, write_class_maps, write_maps
from segtui.data.rasters import Raster, open_raster, raster_stem
from segtui.data.rasters.header import Planes
from segtui.data.rasters.storage import stored_files
from segtui.errors import InputError, first_line
from segtui.record.storage.files import atomic_write, write_json

CLASS, NUMBER, MAKER = range(3)
HIGHEST_NUMBER = 32767


class Maker(IntEnum):
    NOBODY = 0
    DRAWN = 1  # by a person
    ACCEPTED = 2  # from a model's prediction
    ORIGINAL = 3  # as the dataset had it
    CHOSEN = 4  # a person gave the class or the object to a shape that was there, or that SAM2 made


_MAKERS = [Class(one, one.name.lower(), default_colour(one)) for one in Maker]


def blank_cells(shape: tuple[int, ...]) -> np.ndarray:
    cells = np.zeros((3, *shape), np.int16)
    cells[CLASS] = IGNORE
    return cells


class Record(msgspec.Struct, omit_defaults=True):
    """An image is in the dataset once it has this."""

    image: list[str]  # its copy in the folder, and any with further bands
    source: str  # what that is a copy of
    frame: int | None = None  # of a clip
    planes: Planes = "auto"
    had_labels: bool = False
    models: list[str] = []  # whose masks were accepted or chosen


@dataclass(frozen=True)
class Edit:
    """The cells of a box."""

    corner: tuple[int, ...]
    shape: tuple[int, ...]
    packed: bytes

    @classmethod
    def of(cls, corner: tuple[int, ...], cells: np.ndarray) -> Edit:
        return cls(corner, cells.shape[1:], zlib.compress(np.ascontiguousarray(cells, "<i2").data, 1))

    def apply(self, cells: np.ndarray) -> None:
        box = (slice(start, start + length) for start, length in zip(self.corner, self.shape, strict=True))
        cells[:, *box] = np.frombuffer(zlib.decompress(self.packed), "<i2").reshape(3, *self.shape)


@dataclass(frozen=True)
class Stored:
    folder: LabelFolder
    name: str

    @classmethod
    def for_image(cls, folder: LabelFolder, name: str, source: Path, frame: int | None = None) -> Stored:
        """Another image may have the name already, as one from another camera does. Then it gets a number."""
        places = (cls(folder, name if number == 1 else f"{name}~{number}") for number in itertools.count(1))
        return next(place for place in places if place.is_free_for(source, frame))

    def is_free_for(self, source: Path, frame: int | None) -> bool:
        if (record := self.record()) is None:
            return frame is not None or not (copy := self._copy_of(source)).exists() or _are_equal(source, copy)
        return self.is_of(record, source, frame)

    def is_of(self, record: Record, source: Path, frame: int | None) -> bool:
        if frame is not None:
            return (record.source, record.frame) == (str(source), frame)
        return _are_equal(source, self.folder.path / record.image[0])

    @property
    def record_file(self) -> Path:
        return self.folder.path / PROVENANCE / f"{self.name}.json"

    def record(self) -> Record | None:
        try:
            record = msgspec.convert(json.loads(self.record_file.read_bytes()), Record)
            if not record.image:
                raise ValueError("it names no image")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{self.record_file} is damaged ({first_line(error)}).", "Restore it.") from None
        return record

    def write_record(self, record: Record) -> None:
        self.record_file.parent.mkdir(parents=True, exist_ok=True)
        write_json(self.record_file, msgspec.to_builtins(record), sync=True)

    def raster(self, record: Record) -> Raster:
        first, *more = (self.folder.path / name for name in record.image)
        return open_raster(first, more, planes=record.planes)

    def copy_image(self, source: Raster | np.ndarray) -> list[str]:
        """A copy and not a link, so that the folder can be moved and no program reaches the original through it."""
        if isinstance(source, np.ndarray):
            copies = [self.folder.path / IMAGES / f"{self.name}.png"]
            _save_picture(copies[0], source)
        else:
            parts = (source, *source.more)
            copies = [self._copy_of(one.path, f"_{n:04}" * bool(source.more)) for n, one in enumerate(parts)]
            for part, copy in zip(parts, copies, strict=True):
                _copy_image(part.path, copy)
        return [copy.relative_to(self.folder.path).as_posix() for copy in copies]

    def _copy_of(self, source: Path, band: str = "") -> Path:
        """A header that names its data's files keeps its name, in a folder of its own."""
        stem = self.folder.path / IMAGES / f"{self.name}{band}"
        if source.is_dir() or len(stored_files(source)) > 1:
            return stem if source.is_dir() else stem / source.name
        return stem.with_name(stem.name + source.name.removeprefix(raster_stem(source)))

    def files(self, image: Raster) -> list[Path]:
        """Of its classes, its objects and its makers."""
        return [self.folder.path / kind / (self.name + suffix_like(image)) for kind in (MASKS, OBJECTS, PROVENANCE)]

    def has_labels(self, image: Raster) -> bool:
        """Not if somebody has deleted its mask."""
        return bool(self.edit_files()) or self.files(image)[0].exists()

    def read(self, image: Raster, scheme: Scheme) -> np.ndarray:
        """With the edits that its masks lack. They are read first, as whoever makes them deletes them last."""
        edits = [edit for path in self.edit_files() if (edit := _read_edit(path))]
        cells, (masks, objects, makers) = blank_cells((image.slices, *image.shape)), self.files(image)
        if masks.exists():
            values = read_maps(masks, image)
            if len(strange := np.setdiff1d(values, [scheme.unlabelled, *(one.id for one in scheme.classes)])):
                message = f"{masks} has the value {strange[0]:g}, which is no class of {self.folder.path}."
                raise InputError(message, "Add it to classes.json, or paint over it.")
            np.copyto(cells[CLASS], values, "unsafe", values != scheme.unlabelled)
        for path, plane in ((objects, NUMBER), (makers, MAKER)):
            if path.exists():
                cells[plane] = read_maps(path, image).clip(0, HIGHEST_NUMBER)
        for edit in edits:
            edit.apply(cells)
        # Another program may have changed the classes alone.
        cells[NUMBER:] *= cells[CLASS] != IGNORE
        cells[MAKER][(cells[CLASS] != IGNORE) & ((cells[MAKER] == 0) | (cells[MAKER] > max(Maker)))] = Maker.DRAWN
        return cells

    def write(self, cells: np.ndarray, image: Raster, scheme: Scheme) -> None:
        masks, objects, makers = self.files(image)
        classes = cells[CLASS].astype(np.uint8 if scheme.unlabelled == 255 else np.uint16)
        _write(masks, classes, image, scheme.classes)
        _write(makers, cells[MAKER].astype(np.uint8), image, _MAKERS)
        if scheme.has_objects:
            _write(objects, cells[NUMBER].astype(np.uint16), image, ())

    @property
    def _edits(self) -> Path:
        return self.folder.path / WORK / "edits" / f"{self.name}.edits"

    def edit_files(self) -> list[Path]:
        return sorted(self._edits.glob("[0-9]*.edit"))

    def append(self, number: int, edit: Edit) -> Path:
        self._edits.mkdir(parents=True, exist_ok=True)
        with atomic_write(path := self._edits / f"{number:09}.edit") as file:
            file.write(msgspec.msgpack.encode(edit))
        return path


def _read_edit(path: Path) -> Edit | None:
    try:
        edit = msgspec.msgpack.decode(path.read_bytes(), type=Edit)
        zlib.decompress(edit.packed)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, zlib.error):
        raise InputError(f"The edit {path} is damaged.", "Delete it to go on without it.") from None
    return edit


def _write(path: Path, maps: np.ndarray, image: Raster, classes: tuple[Class, ...] | list[Class]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix != ".png":
        write_maps(path, maps, maps.dtype.type, [image])
    elif maps.dtype == np.uint8 and classes:
        write_class_maps(path, maps, classes, image)
    else:
        _save_picture(path, maps[0])
    with path.open("rb") as file:  # the edits are about to be deleted
        os.fsync(file.fileno())


def _save_picture(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        Image.fromarray(pixels).save(file, format="PNG", compress_level=3)


def _copy_image(source: Path, copy: Path) -> None:
    home, target = (source, copy) if source.is_dir() else (source.parent, copy.parent)
    for file in stored_files(source):
        if ".." in Path(within := os.path.relpath(file, home)).parts:
            raise InputError(f"{source} keeps its data outside its folder, in {file}.", "Save it as one file.")
        path = copy if file == source else target / within
        if not (path.exists() and filecmp.cmp(file, path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as original, atomic_write(path) as written:
                shutil.copyfileobj(original, written)
            shutil.copystat(file, path)


def _are_equal(source: Path, copy: Path) -> bool:
    ours, theirs = stored_files(source), stored_files(copy)
    return copy.exists() and len(ours) == len(theirs) and all(map(filecmp.cmp, ours, theirs))
