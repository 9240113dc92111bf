"""One sitting at a folder of labels: which images there are, how far each is labelled, and opening them."""

from __future__ import annotations

import contextlib
import math
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.formats.label_folder.stored import CLASS, MAKER, Maker, Record, Stored
from segtui.data.rasters import Raster
from segtui.data.rasters.intensity import Intensity, fit_intensity, sample_of
from segtui.data.rasters.recent import forget_recent
from segtui.data.rasters.storage import stored_files
from segtui.errors import InputError
from segtui.labelling.items import Collection, Item
from segtui.labelling.messages import Packed, Subject, Teach
from segtui.labelling.sheet import History, Sheet, recover
from segtui.record.events.lines import FORMAT
from segtui.record.storage.output import clean
from segtui.review.index import Origin, Review, ScoredImage, Volume
from segtui.review.originals import open_origin, read_frame
from segtui.review.planes import Plane, planes_through

MOST_PLANE, MOST_VOXELS = 64_000_000, 256_000_000
PLANES_TAUGHT = 3  # of a volume that was labelled in an earlier sitting


@dataclass(frozen=True, eq=False)
class Opened:
    """An item as the viewer takes it."""

    item: Item
    review: Review
    entry: ScoredImage
    source: Raster | np.ndarray

    def subject(self, plane: Plane | None = None) -> Subject:
        first = planes_through(self.entry)[0] if self.entry.volume else Plane.flat(self.entry.shape)
        return Subject(self.entry, plane or first, self.review.intensity)


class Session:
    def __init__(self, collection: Collection, output: Path, has_objects: bool) -> None:
        self.collection, self.folder = collection, LabelFolder.make(output, collection.classes)
        self._ids = self.folder.join(collection.classes)
        if has_objects or collection.has_objects:
            self.folder.tell_objects_apart()
        recover(self.folder)
        self.scheme = self.folder.scheme()
        self.visited: set[Item] = set()
        self._in_turn, self._histories = collection.in_turn(), dict[str, History]()
        self._records: dict[str, Record] = {}  # of the images in the folder, by their names there
        self._by_key: dict[object, list[str]] = {}
        self._keys: dict[Item, object] = {}
        self.look_again()

    def look_again(self) -> None:
        """For the images and classes that others have added."""
        for name in self.folder.names():
            with contextlib.suppress(InputError):  # opening it says what is wrong
                self.note_saved(Stored(self.folder, name))
        self.scheme = self.folder.scheme()

    def note_saved(self, stored: Stored) -> None:
        if stored.name not in self._records and (record := stored.record()):
            self._records[stored.name] = record
            frame = [(record.source, record.frame)] * (record.frame is not None)
            for key in (*frame, _key_of(self.folder.path / record.image[0])):
                self._by_key.setdefault(key, []).append(stored.name)

    def is_in_folder(self, item: Item) -> bool:
        source = Path(item.origin.path), item.origin.frame
        return any(Stored(self.folder, one).is_of(self._records[one], *source) for one in self._candidates(item))

    def _candidates(self, item: Item) -> list[str]:
        """Images are known by their content, so they keep their labels when they are moved or renamed."""
        if self._records and item not in self._keys:
            origin = item.origin
            self._keys[item] = _key_of(Path(origin.path)) if origin.frame is None else (origin.path, origin.frame)
        return self._by_key.get(self._keys.get(item), [])

    @property
    def labelled(self) -> int:
        return len(self._records)

    def summary(self) -> str:
        if not self.labelled:
            return clean(f"Nothing is labelled in {self.folder.path} yet.")
        return clean(f"{self.folder.path} has the labels of {self.labelled:,} image{'s' * (self.labelled > 1)}.")

    def next_items(self) -> Iterator[Item]:
        """Unless they are ranked: those that nobody has labelled, then the dataset's, and its held-out ones last."""
        return (item for item in self._in_turn if item not in self.visited and not self.is_in_folder(item))

    def open(self, item: Item) -> Opened:
        origin, intensity, volume = item.origin, self.collection.intensity, None
        source: Raster | np.ndarray
        if origin.frame is not None:
            source = read_frame(origin)
            shape, intensity = source.shape[:2], None
        else:
            source = open_origin(origin)
            source = source.with_bands(self.collection.bands) if self.collection.bands else source
            _check_size(source, origin)
            shape, origin = source.shape, Origin.of(source)
            if not intensity or intensity["source_bands"] != source.bands:
                intensity = _own_intensity(source).to_json()
            if source.is_stack:
                volume = Volume.of(source)
                volume.worst = source.slices // 2, shape[0] // 2, shape[1] // 2
        entry = ScoredImage(item.name, (shape[0], shape[1]), None, [], 1, [], origin, volume=volume)
        return Opened(item, Review(FORMAT, "none", "", "class", "", None, [], intensity, []), entry, source)

    def sheet(self, opened: Opened) -> Sheet:
        item, origin = opened.item, opened.item.origin
        if isinstance(opened.source, Raster):  # a damaged image would make the whole folder unreadable
            opened.source.read(opened.source.slices - 1)
            forget_recent()
        source, known = (Path(origin.path), origin.frame), (Stored(self.folder, one) for one in self._candidates(item))
        stored = next((one for one in known if one.is_of(self._records[one.name], *source)), None)
        stored = stored or Stored.for_image(self.folder, item.name, *source)
        original = item.original and partial(self._original, item)
        sheet = Sheet(stored, origin, opened.source, original, self._histories.get(stored.name))
        self._histories[stored.name] = sheet.history
        return sheet

    def _original(self, item: Item) -> np.ndarray:
        assert item.original
        cells, table = item.original(), np.full(max(self._ids, default=0) + 2, IGNORE, np.int16)
        table[list(self._ids)] = list(self._ids.values())
        cells[CLASS] = table[cells[CLASS]]
        return cells

    def earlier_lessons(self, most: int) -> Iterator[Teach]:
        """The labels of earlier sittings, the latest first, so that the prediction goes on from them."""
        items = {(item.origin.path, item.origin.frame): item for item in self.collection.items}
        places = [Stored(self.folder, name) for name in self.folder.names()]
        for stored in sorted(places, key=lambda stored: -stored.record_file.stat().st_mtime)[:most]:
            with contextlib.suppress(InputError):
                if (record := stored.record()) is None:
                    continue
                image = stored.raster(record)
                # As the item that it came from, so that a new stroke there replaces this lesson.
                item = items.get((record.source, record.frame))
                is_same = item and stored.is_of(record, Path(record.source), record.frame)
                opened = self.open(item if item and is_same else Item(stored.name, Origin.of(image)))
                sheet, plane = Sheet(stored, opened.item.origin, image, None), opened.subject().plane
                by_hand = ~np.isin(sheet.cells[MAKER], (Maker.NOBODY, Maker.ACCEPTED))
                counts = by_hand.sum(axis=plane.axes[1:])
                for position in np.argsort(-counts)[: min(PLANES_TAUGHT, np.count_nonzero(counts))].tolist():
                    yield Teach(opened.subject(plane.at(position)), Packed.of(sheet.cut(plane.at(position))))


def _key_of(image: Path) -> object:
    """Alike for copies of one image, and quick to read: the size of its last file, and some of that file's middle."""
    try:
        with stored_files(image)[-1].open("rb") as file:
            file.seek((size := file.seek(0, os.SEEK_END)) // 2)
            return size, zlib.crc32(file.read(1 << 14))
    except OSError:
        return image


def _own_intensity(raster: Raster) -> Intensity:
    return fit_intensity(raster.bands, [] if raster.dtype == np.uint8 else [sample_of(raster, 256)])


def _check_size(raster: Raster, origin: Origin) -> None:
    if raster.header.series > 1:
        message = f"{raster.path} holds {raster.header.series} separate images (series)."
        raise InputError(message, "Save each as a file of its own to label it.")
    if origin.slice is not None:
        raise InputError(f"This is one slice of {raster.path}.", "Label the volume with `segtui label DATA`.")
    if math.prod(raster.shape) > MOST_PLANE or raster.slices * math.prod(raster.shape) > MOST_VOXELS:
        limits = f"{MOST_PLANE // 10**6} million pixels, or {MOST_VOXELS // 10**6} million voxels"
        raise InputError(f"{raster.path} is too large to label: the limit is {limits}.", "Cut it into parts.")
