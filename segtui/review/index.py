"""The list of a run's scored images."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from segtui.errors import InputError, first_line
from segtui.record.events.lines import FORMAT
from segtui.record.storage.files import atomic_write
from segtui.review.files import FOLDER, index_file

if TYPE_CHECKING:
    from segtui.data.rasters import Raster

Count = Annotated[int, msgspec.Meta(ge=0)]
Side = Annotated[int, msgspec.Meta(gt=0)]
Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
Span = tuple[Count, Count]  # an offset and a length in the pack
Box = tuple[int, int, int, int]  # top, left, height, width
Voxel = tuple[Count, Count, Count]  # the file's own slice, row and column
Length = Annotated[float, msgspec.Meta(gt=0)]


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int
    name: str
    colour: tuple[Byte, Byte, Byte]
    members: tuple[int, ...] = ()  # the classes that are scored as one under this name


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a photo is. The size and time tell whether the file is still the one that was scored."""

    path: str
    bytes: int | None = None
    modified: int | None = None
    slice: Count | None = None
    frame: Count | None = None
    more: tuple[str, ...] = ()  # files with further bands
    planes: Literal["auto", "bands", "slices"] = "auto"  # how a TIFF's pages were read
    series: Count | None = None  # of an OME-TIFF that has several

    @classmethod
    def of_file(cls, path: Path, **within: Any) -> Origin:
        """`path` may also be a folder of frames. `within` says where in it the photo is."""
        if not path.is_file():
            return cls(str(path.absolute()), **within)
        return cls(str(path.absolute()), path.stat().st_size, int(path.stat().st_mtime), **within)

    @classmethod
    def of(cls, raster: Raster, slice: int | None = None) -> Origin:
        more = tuple(str(other.path.absolute()) for other in raster.more)
        return cls.of_file(raster.path, slice=slice, more=more, planes=raster.planes, series=raster.series)


class Note(msgspec.Struct, frozen=True):
    slice: Count
    text: str
    region: Box | None


class Volume(msgspec.Struct, omit_defaults=True):
    """What a stack has besides the fields of a flat image. Nothing here grows with the number of its slices."""

    axes: Annotated[list[tuple[str, Side]], msgspec.Meta(min_length=1)]  # along which slices follow, such as Z or T
    table: Span  # of the spans of every slice's bands
    runs: Count  # in all of them
    spacing: tuple[Length, Length, Length] | None = None  # between slices, rows and columns
    unit: str = ""
    towards: str = ""  # the sides of the patient to which slices, rows and columns lead, such as SAR
    worst: Voxel = (0, 0, 0)  # a wrong voxel on the slice that has most of them
    notes: list[Note] = []

    def __post_init__(self) -> None:
        if self.towards and not is_orientation(self.towards):
            raise ValueError(f"{self.towards} is no orientation")

    @classmethod
    def of(cls, raster: Raster, table: Span = (0, 0), runs: int = 0) -> Volume:
        geometry = raster.geometry
        axes = [(axis.name, axis.length) for axis in geometry.slice_axes if axis.length > 1]
        is_whole = math.prod(length for _, length in axes) == raster.slices
        volume = cls(axes if is_whole else [("Z", raster.slices)], table, runs)
        if geometry.spacing:
            spacing = geometry.slice_spacing or min(geometry.spacing), *geometry.spacing
            if all(0 < length < math.inf for length in spacing):
                volume.spacing = spacing
                volume.unit = (geometry.unit or "") if geometry.slice_spacing else ""
        if is_orientation(towards := (geometry.orientation or "")[::-1]):
            volume.towards = towards
        return volume

    @property
    def slices(self) -> int:
        return math.prod(length for _, length in self.axes)


def is_orientation(letters: str) -> bool:
    return sorted(letters.translate(str.maketrans("LPI", "RAS"))) == ["A", "R", "S"]


class Tally(msgspec.Struct, frozen=True, gc=False):
    """What an image has besides its class maps, where its objects were matched and counted."""

    objects: Span  # a row for each number
    table: Span  # like that of a volume, for the maps of the objects' numbers
    runs: Count
    counts: list[tuple[int, Count, Count, Count]]  # a class, and its matched, true and found objects
    pixel_score: float | None  # the mean IoU or Dice of the class maps

    def totals(self, class_id: int | None = None) -> tuple[int, int, int]:
        """Matched, true and found."""
        rows = [row for row in self.counts if class_id in (None, row[0])]
        return sum(row[1] for row in rows), sum(row[2] for row in rows), sum(row[3] for row in rows)

    def f1(self, class_id: int | None = None) -> float | None:
        matched, true, found = self.totals(class_id)
        return 2 * matched / (true + found) if true + found else None


class ScoredImage(msgspec.Struct, omit_defaults=True, eq=False, gc=False):
    """A photo, a frame, or a whole volume."""

    name: str
    shape: tuple[Side, Side]
    score: float | None
    ious: list[tuple[int, float]]  # of each class that is in the truth or the prediction
    band_rows: Side
    bands: list[Span]
    origin: Origin | None = None
    copy: Span | None = None  # a JPEG of the photo, or of a volume's worst slice
    objects: list[int] | None = None  # where the maps number prompted objects from 1, the class of each
    note: str = ""
    region: Box | None = None  # what the note is about
    rank: Count | None = None  # of the note: 0 is the one to look at first
    volume: Volume | None = None
    tally: Tally | None = None

    @property
    def shows_objects(self) -> bool:
        """Whether its maps hold the numbers of objects, and not classes."""
        return self.tally is not None or self.objects is not None

    @property
    def voxels(self) -> int:
        return math.prod(self.shape) * (self.volume.slices if self.volume else 1)

    @property
    def class_score_name(self) -> str:
        return "F1" if self.tally else "Dice" if self.volume else "IoU"

    @property
    def class_scores(self) -> list[tuple[int, float]]:
        if self.tally:
            return [(one, 2 * matched / (true + found)) for one, matched, true, found in self.tally.counts]
        return [(class_id, 2 * iou / (1 + iou)) for class_id, iou in self.ious] if self.volume else self.ious


class Review(msgspec.Struct, eq=False, dict=True):
    """Its fields are those of the index file."""

    format: int
    pack: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")]
    score_name: str
    noun: str  # what a label is: "class" or "object"
    about: str = msgspec.field(name="caption")  # which weights were scored
    background: int | None
    labels: list[Label] = msgspec.field(name="classes")
    intensity: dict[str, Any] | None
    images: list[ScoredImage]  # `read_review` puts the worst first
    parts: int = 1  # a field of format 1, which has always been 1
    # Without truth, both maps hold the prediction, and an image scores the model's confidence.
    has_truth: bool = True
    to_label: list[str] = []  # the names of the images that would teach most, in that order

    folder = Path()  # set by `read_review` and not stored, since a run may be moved

    @cached_property
    def classes(self) -> dict[int, Label]:
        return {label.id: label for label in self.labels}

    @cached_property
    def by_pixel(self) -> Review:
        """The same images with their class maps and the scores of those, in place of their objects."""
        images = [replace(one, score=one.tally.pixel_score, tally=None) if one.tally else one for one in self.images]
        review = replace(self, score_name="mIoU", images=sorted(images, key=worst_first))
        review.folder = self.folder
        return review

    @cached_property
    def counted_classes(self) -> set[int]:
        """Those of which any image has a true or a found object."""
        return {row[0] for entry in self.images if entry.tally for row in entry.tally.counts}

    def class_name(self, class_id: int) -> str:
        return self.classes[class_id].name if class_id in self.classes else f"{self.noun} {class_id}"

    def score_name_of(self, entry: ScoredImage) -> str:
        return entry.class_score_name if self.has_truth and (entry.volume or entry.tally) else self.score_name

    def worst_classes(self, entry: ScoredImage) -> list[tuple[int, float]]:
        """Without the background, unless it is a class of objects."""
        shown = (pair for pair in entry.class_scores if entry.shows_objects or pair[0] != self.background)
        return sorted(shown, key=lambda pair: pair[1])

    def ranked(self, class_id: int | None = None) -> Sequence[tuple[ScoredImage, float | None]]:
        """Images and their scores, worst first. With a class, those that have it, by the score of that class."""
        if class_id is None:
            return [(entry, entry.score) for entry in self.images]
        having = [(entry, score) for entry in self.images for of, score in entry.class_scores if of == class_id]
        return sorted(having, key=lambda pair: pair[1]) if self.has_truth else [(one, one.score) for one, _ in having]


def worst_first(entry: ScoredImage) -> tuple[bool, float]:
    return entry.score is None, entry.score or 0.0


def write_index(path: Path, review: Review) -> None:
    # The standard encoder keeps the bytes of a file name that is not UTF-8, which msgspec's refuses.
    with atomic_write(path, sync=False) as file:
        file.write(json.dumps(msgspec.to_builtins(review), separators=(",", ":")).encode() + b"\n")


def read_review(artifacts: Path) -> Review | None:
    """None if the run has no review."""
    if review := _read_index(index_file(artifacts)):
        review.folder = artifacts / FOLDER
        review.images.sort(key=worst_first)
    return review


def _read_index(path: Path) -> Review | None:
    try:
        text = path.read_bytes()
        # Six times as quick, but it refuses a name that is not UTF-8, and can't tell a newer format from damage.
        with contextlib.suppress(msgspec.DecodeError):
            if (index := msgspec.json.decode(text, type=Review)).format == FORMAT:
                return index
        document = json.loads(text)
        if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
            raise InputError(f"{path} is of format {document['format']}, and this segtui reads {FORMAT}.", "Upgrade.")
        return msgspec.convert(document, Review)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Check its permissions.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}).", "Copy the run again, or score it again."
        ) from None
