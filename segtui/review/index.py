"""The list of a run's scored images."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from segtui.errors import InputError, first_line
from segtui.record.events.lines import FORMAT
from segtui.record.storage.files import atomic_write
from segtui.review.files import FOLDER, index_file

Count = Annotated[int, msgspec.Meta(ge=0)]
Side = Annotated[int, msgspec.Meta(gt=0)]
Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
Span = tuple[Count, Count]  # an offset and a length in the pack
Box = tuple[int, int, int, int]  # top, left, height, width


class Label(msgspec.Struct, frozen=True):
    id: int
    name: str
    colour: tuple[Byte, Byte, Byte]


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


class ScoredImage(msgspec.Struct, omit_defaults=True, eq=False, gc=False):
    name: str
    shape: tuple[Side, Side]
    score: float | None
    ious: list[tuple[int, float]]  # of each class that is in the truth or the prediction
    band_rows: Side
    bands: list[Span]
    origin: Origin | None = None
    copy: Span | None = None  # a JPEG of the photo
    objects: list[int] | None = None  # where the maps number objects from 1, the class of each
    note: str = ""
    region: Box | None = None  # what the note is about
    rank: Count | None = None  # of the note: 0 is the one to look at first
    pack: str = ""  # filled in by the reader


class Index(msgspec.Struct):
    """As it is stored."""

    format: int
    pack: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")]
    score_name: str
    noun: str
    caption: str
    background: int | None
    classes: list[Label]
    intensity: dict[str, Any] | None
    images: list[ScoredImage]
    parts: int = 1  # a field of format 1, which has always been 1


@dataclass(frozen=True, eq=False)
class Review:
    folder: Path
    score_name: str
    noun: str  # what a label is: "class" or "object"
    about: str  # which weights were scored
    background: int | None
    classes: dict[int, Label]
    intensity: dict[str, Any] | None
    images: list[ScoredImage]  # worst first

    def worst_classes(self, entry: ScoredImage) -> list[tuple[int, float]]:
        """Without the background, unless it is a class of objects."""
        shown = (pair for pair in entry.ious if entry.objects or pair[0] != self.background)
        return sorted(shown, key=lambda pair: pair[1])

    def ranked(self, class_id: int | None = None) -> Sequence[tuple[ScoredImage, float | None]]:
        """Images and their scores, worst first. With a class, those that have it, by the IoU of that class."""
        if class_id is None:
            return [(entry, entry.score) for entry in self.images]
        having = [(entry, iou) for entry in self.images for of, iou in entry.ious if of == class_id]
        return sorted(having, key=lambda pair: pair[1])


def worst_first(entry: ScoredImage) -> tuple[bool, float]:
    return entry.score is None, entry.score or 0.0


def write_index(path: Path, index: Index) -> None:
    # The standard encoder keeps the bytes of a file name that is not UTF-8, which msgspec's refuses.
    with atomic_write(path, sync=False) as file:
        file.write(json.dumps(msgspec.to_builtins(index), separators=(",", ":")).encode() + b"\n")


def read_review(artifacts: Path) -> Review | None:
    """None if the run has no review."""
    if (index := _read_index(index_file(artifacts))) is None:
        return None
    for entry in index.images:
        entry.pack = index.pack
    classes, images = {label.id: label for label in index.classes}, sorted(index.images, key=worst_first)
    return Review(
        artifacts / FOLDER,
        index.score_name,
        index.noun,
        index.caption,
        index.background,
        classes,
        index.intensity,
        images,
    )


def _read_index(path: Path) -> Index | None:
    try:
        text = path.read_bytes()
        # Six times as quick, but it refuses a name that is not UTF-8, and can't tell a newer format from damage.
        with contextlib.suppress(msgspec.DecodeError):
            if (index := msgspec.json.decode(text, type=Index)).format == FORMAT:
                return index
        document = json.loads(text)
        if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
            raise InputError(f"{path} is of format {document['format']}, and this segtui reads {FORMAT}.", "Upgrade.")
        return msgspec.convert(document, Index)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Check its permissions.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}).", "Copy the run again, or score it again."
        ) from None
