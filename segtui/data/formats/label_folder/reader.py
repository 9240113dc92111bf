"""What `segtui label` wrote. Its labels are held in memory, as somebody may go on editing them during a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.formats.class_files import OWN_FILE
from segtui.data.formats.label_folder.folder import IMAGES, MASKS, LabelFolder, Scheme
from segtui.data.formats.label_folder.stored import CLASS, MAKER, Edit, Maker, Record, Stored, blank_cells
from segtui.data.formats.reader import Source, Splits
from segtui.data.instances import Instances
from segtui.data.labels.class_tables import ClassTable, NamedClass
from segtui.data.labels.listing import LabelledImage, Labels, Listing, Shape
from segtui.data.labels.shapes import packed
from segtui.data.masks.coded import CodedMask, Marking, count_codes
from segtui.data.rasters import Raster
from segtui.data.rle import RunMask
from segtui.errors import InputError

FORMAT = "segtui-label"
_NOTABLE_SHARE = 0.1
_UNLABELLED = Marking(name="__ignore__")


def read(source: Source) -> Splits | None:
    if source.images or source.masks or (folder := LabelFolder.at(source.data)) is None:
        return None
    scheme, file = folder.scheme(), folder.path / OWN_FILE
    listing = Listing(str(folder.path), [], [], FORMAT, folder.path / IMAGES, folder.path / MASKS, [file])
    entries = tuple(NamedClass(one.name, one.id, one.colour, (one.id,), (), one.regions) for one in scheme.classes)
    listing.table, listing.renames = ClassTable(str(file), entries), scheme.renames
    makers = np.zeros(len(Maker), np.int64)
    for stored in (Stored(folder, name) for name in folder.names()):
        try:
            if (record := stored.record()) and (image := _image(stored, record, scheme, makers)):
                listing.images.append(image)
        except InputError as error:
            listing.problems.append(error)
    if not (listing.images or listing.problems):
        raise InputError(f"Nothing is labelled in {folder.path} yet.", "Label some images with `segtui label`.")
    if (share := makers[Maker.ACCEPTED] / max(makers[Maker.DRAWN :].sum(), 1)) > _NOTABLE_SHARE:
        listing.notes[f"accepted-{folder.path}"] = (
            f"{share:.0%} of the labelled pixels in {folder.path} were accepted from a model. A score on those images "
            "measures agreement with that model, so take a figure to publish from labels that a person made."
        )
    return {"train": listing}


def _image(stored: Stored, record: Record, scheme: Scheme, makers: np.ndarray) -> LabelledImage | None:
    """None if all that was drawn has been taken back. Adds its pixels to the counts of `makers`."""
    raster = stored.raster(record)
    cells, path = stored.read(raster, scheme), stored.files(raster)[0]
    if not (record.had_labels and stored.has_labels(raster)) and (cells[CLASS] == IGNORE).all():
        return None
    makers += [np.count_nonzero(cells[MAKER] == maker) for maker in Maker]
    slices = [_Slice(path, Edit.of((0, 0), cells[:, index]), scheme) for index in range(raster.slices)]
    more, held = tuple(one.path for one in raster.more), _Held(path, raster, slices)
    return LabelledImage(raster.path, held, more, stored.name, is_partial=not record.had_labels)


@dataclass(frozen=True, eq=False)
class _Held:
    path: Path
    raster: Raster
    slices: Sequence[Labels]

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        return self.raster, self.slices


@dataclass(frozen=True, eq=False)
class _Slice:
    path: Path
    held: Edit
    scheme: Scheme

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        return image, [self]

    def coded(self, *, exact: bool = False) -> CodedMask:
        codes = (self._cells()[CLASS] - IGNORE).astype(np.uint16)
        counts = count_codes(codes)
        return CodedMask(codes, {code: self._marking(code + IGNORE) for code in counts}, counts)

    def instances(self) -> list[Shape] | None:
        """Pixels of a class that are in no object, as those of a stroke are, make a crowd."""
        if not self.scheme.has_objects:
            return None
        labels, numbers, _ = self._cells()
        counted = (labels != IGNORE) & (labels != self.scheme.background)
        found = Instances.of_labels(numbers * counted)
        shapes = []
        for mask, number in zip(found.masks, found.properties["value"].tolist(), strict=True):
            box, pixels = mask.cropped()
            shapes.append(Shape(self._marking(np.bincount(labels[box][pixels]).argmax()), packed(mask), value=number))
        loose = counted & (numbers == 0)
        for class_id in np.unique(labels[loose]).tolist():
            crowd = packed(RunMask.from_array(loose & (labels == class_id)))
            shapes.append(Shape(self._marking(class_id), crowd, crowd=True, value=-1 - class_id))
        return shapes

    def _cells(self) -> np.ndarray:
        self.held.apply(cells := blank_cells(self.held.shape))
        return cells

    def _marking(self, class_id: int | np.integer) -> Marking:
        return _UNLABELLED if class_id == IGNORE else Marking(int(class_id), name=self.scheme.name_of(int(class_id)))
