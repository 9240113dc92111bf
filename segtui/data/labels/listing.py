"""An image with its labels, whichever format they come in, and the list of them that a reader gives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from segtui.data.labels.class_tables import ClassTable
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.rasters import Raster
from segtui.errors import InputError

Rle = dict[str, Any]  # COCO's: size, and counts as bytes

_PROBLEMS_SHOWN = 8


class Shape(NamedTuple):
    """One object as its labels store it, before it has a class."""

    marking: Marking
    rle: Rle
    crowd: bool = False  # several objects in one outline
    value: int = 0  # its number, if a mask gave it one


class LabelFiles(Protocol):
    """The labels of one image as a reader lists them, before anything is decoded."""

    @property
    def path(self) -> Path:
        """The file that holds them."""

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        """The image as its labels see it, and labels for each of its slices."""


class Labels(LabelFiles, Protocol):
    def coded(self, *, exact: bool = False) -> CodedMask:
        """What each pixel is marked with."""

    def instances(self) -> list[Shape] | None:
        """None where objects of one class are not told apart."""


@dataclass(frozen=True, slots=True)
class LabelledImage:
    image: Path
    labels: LabelFiles
    channels: tuple[Path, ...] = ()  # files that hold further bands
    name: str | None = None  # where the format has a better one than the image's stem
    coco_id: str | None = None
    is_partial: bool = False  # made without sight of any earlier labels, so those hold wherever it has none


class NoLabels(InputError):
    """An image has no labels, which `skip_unlabelled` allows."""

    def __init__(self, message: str, advice: str) -> None:
        super().__init__(message, f"{advice} Or set skip_unlabelled=true to leave such images out.")


@dataclass
class Listing:
    """What a reader found of one split, before any picture was decoded."""

    source: str
    images: list[LabelledImage]
    problems: list[InputError]
    format: str = ""
    root: Path | None = None  # the folder that images are named from
    label_source: Path | None = None  # the folder or file of the labels
    files: list[Path] = field(default_factory=list)  # further files that were read, such as a list of classes
    passed_over: dict[Path, str] = field(default_factory=dict)  # what could have been used, and why it was not
    notes: dict[str, str] = field(default_factory=dict)  # warnings by key
    table: ClassTable | None = None
    categories: dict[str, Marking] = field(default_factory=dict)  # by COCO's id
    channel_names: tuple[str, ...] = ()  # what each band measures, such as CT or T2, where the format says
    numbers_objects: bool = False  # the masks' values are objects and not classes
    empty_annotations: int = 0
    renames: dict[str, str] = field(default_factory=dict)  # what a class is now called, by a name that it had


def check_size(image: Path, size: tuple[object, ...], labels: Path, given: tuple[object, ...]) -> None:
    """Refuses labels whose height and width are not their image's."""
    if given != size:
        advice = "Make the labels at the size of the image: they are never resized to fit."
        if given == size[::-1]:
            advice = "Images are turned as their EXIF orientation says. Turn the labels to match, or remove the tag."
        message = f"{image} is {size[1]}x{size[0]}, but its labels in {labels} are {given[1]}x{given[0]}."
        raise InputError(message, advice)


@contextlib.contextmanager
def passing_over_test(split: str, place: Path, passed_over: dict[Path, str]) -> Iterator[None]:
    """A test split that can't be read is no reason to refuse the others, so its error is only noted."""
    try:
        yield
    except InputError as error:
        if split != "test":
            raise
        passed_over[place] = error.message


def refuse(source: str, problems: Sequence[InputError]) -> None:
    """Raises one error that names the problems, so that they need not be met one run at a time."""
    if len(problems) == 1:
        raise problems[0]
    if problems:
        shown = problems[:_PROBLEMS_SHOWN]
        lines = [f"{source} has {len(problems)} problems:", *(f"  {problem.message}" for problem in shown)]
        if len(problems) > len(shown):
            lines.append(f"  And {len(problems) - len(shown)} more.")
        raise InputError("\n".join(lines), " ".join(dict.fromkeys(problem.advice for problem in shown)))
