"""An image with labelled objects, whichever format the labels come in."""

from __future__ import annotations

import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from segtui.data.masks import VOID, Background, DecodedMask, decode_mask, is_framed
from segtui.errors import InputError

_PROBLEMS_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Contents:
    shape: tuple[int, int]
    ids: Sequence[int]
    checksum: int  # changes with any labelled pixel
    has_void: bool = False
    recovered: bool = False  # from a blurred mask
    framed: bool = False  # by an object or void that nobody has said is not the background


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
    background: Background = "auto"

    def contents(self) -> Contents:
        found, recovered = self._decode()
        ids = np.unique(found[found != 0]).tolist()
        objects = [number for number in ids if number > 0]
        framed = self.background == "auto" and is_framed(found)
        shape = found.shape[0], found.shape[1]
        return Contents(shape, objects, zlib.crc32(found.tobytes()), VOID in ids, recovered, framed)

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        found = self._decode().ids
        void = (found == VOID).view(np.int8)
        for number in ids:
            yield (found == number).view(np.int8) - void

    def _decode(self) -> DecodedMask:
        # A dataset has one background, so it is not guessed file by file.
        return decode_mask(self.path, void=self.void, background="white" if self.background == "white" else "black")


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
