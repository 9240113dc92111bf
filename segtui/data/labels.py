"""An image with labelled objects, whichever format the labels come in."""

from __future__ import annotations

import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from segtui.data.masks import VOID, read_mask
from segtui.errors import InputError

_PROBLEMS_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Contents:
    shape: tuple[int, int]
    ids: Sequence[int]
    checksum: int  # changes with any labelled pixel
    has_void: bool = False


class Labels(Protocol):
    @property
    def path(self) -> Path:
        """The file that holds them."""

    def contents(self) -> Contents: ...

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        """For each id an int8 [H, W] map: 1 on the object, 0 off it, VOID where nobody said."""


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: Path
    void: bool = True

    def contents(self) -> Contents:
        found = read_mask(self.path, void=self.void)
        ids = np.unique(found[found != 0]).tolist()
        objects = [number for number in ids if number > 0]
        return Contents((found.shape[0], found.shape[1]), objects, zlib.crc32(found.tobytes()), VOID in ids)

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        found = read_mask(self.path, void=self.void)
        void = (found == VOID).view(np.int8)
        for number in ids:
            yield (found == number).view(np.int8) - void


@dataclass(frozen=True, slots=True)
class LabelledImage:
    image: Path
    labels: Labels


@dataclass
class Listing:
    """What a reader found before any picture was decoded."""

    source: str
    images: list[LabelledImage]
    problems: list[InputError]
    crowds: int = 0
    empty_annotations: int = 0


def fold_name(name: str) -> str:
    """A name without what differs between keyboards and file systems: case, stray spaces, how accents are stored."""
    return unicodedata.normalize("NFC", name).strip().casefold()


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
