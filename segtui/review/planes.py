"""The planes through a volume, turned as a radiologist expects them, and which voxel each of their pixels is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segtui.data.volume import THICK
from segtui.review.index import Box, Note, ScoredImage, Volume, Voxel

_OPPOSITE = dict(zip("RLAPSI", "LRPAIS", strict=True))
# Where the slices, the rows and the columns of each plane lead. The patient's right is then on the left.
_ANATOMICAL = {"axial": "SPL", "coronal": "AIL", "sagittal": "RIP"}
_AS_STORED = {"XY": (0, 1, 2), "XZ": (1, 0, 2), "YZ": (2, 1, 0)}


@dataclass(frozen=True)
class Plane:
    """One slice of a volume, along any of its axes."""

    name: str
    axes: tuple[int, int, int]  # the file's axes that run through it, down it and across it
    position: int  # along the first of them
    shape: tuple[int, int]
    pixel_size: tuple[float, float]  # height and width
    flips: tuple[bool, bool] = (False, False)  # whether its rows and its columns run against the file's
    sides: str = ""  # of the patient, at its top, bottom, left and right
    ends: str = ""  # of the patient, at the first position and at the last

    @classmethod
    def flat(cls, shape: tuple[int, int], position: int = 0) -> Plane:
        """An image as its file stores it."""
        return cls("", (0, 1, 2), position, shape, (1, 1))

    @property
    def is_stored(self) -> bool:
        return self.axes == (0, 1, 2) and not any(self.flips)

    def at(self, position: int) -> Plane:
        return replace(self, position=position)

    def pixel(self, voxel: Voxel) -> tuple[int, int]:
        return self._flipped(voxel[self.axes[1]], voxel[self.axes[2]])

    def voxel(self, pixel: tuple[int, int]) -> Voxel:
        along = dict(zip(self.axes, (self.position, *self._flipped(*pixel)), strict=True))
        return along[0], along[1], along[2]

    def box(self, stored: Box) -> Box:
        """Where a box on one of the file's own slices lies in this plane, which must be such a slice."""
        top, left, height, width = stored
        return self.box_of((0, top, left), (0, top + height - 1, left + width - 1))

    def box_of(self, first: Voxel, last: Voxel) -> Box:
        """The box between two opposite corners, seen along the axis through this plane."""
        rows, columns = zip(self.pixel(first), self.pixel(last), strict=True)
        return min(rows), min(columns), max(rows) - min(rows) + 1, max(columns) - min(columns) + 1

    def turned(self, cut: np.ndarray) -> np.ndarray:
        """[height, width, n] from [slices, rows, columns, n], of which the axis through the plane has length 1."""
        return np.flip(cut.transpose(*self.axes, 3)[0], tuple(axis for axis in (0, 1) if self.flips[axis]))

    def _flipped(self, row: int, column: int) -> tuple[int, int]:
        height, width = self.shape
        return height - 1 - row if self.flips[0] else row, width - 1 - column if self.flips[1] else column


def planes_through(entry: ScoredImage, voxel: Voxel | None = None) -> list[Plane]:
    """The one to look at first leads. With no voxel, they pass through the worst. A flat image has none."""
    if (volume := entry.volume) is None:
        return []
    size, spacing, at = (volume.slices, *entry.shape), volume.spacing or (1, 1, 1), voxel or volume.worst

    def plane(name: str, axes: Sequence[int]) -> Plane:
        through, down, across = axes
        sizes = (size[down], size[across]), (spacing[down], spacing[across])
        return Plane(name, (through, down, across), at[through], *sizes)

    if len(volume.axes) > 1 or volume.axes[0][0] == "T":
        return [plane("", (0, 1, 2))]
    if not (towards := volume.towards):
        return [plane(name, axes) for name, axes in _AS_STORED.items()]
    planes = []
    for name, ways in _ANATOMICAL.items():
        axes = tuple(max(towards.find(way), towards.find(_OPPOSITE[way])) for way in ways)
        flips = towards[axes[1]] != ways[1], towards[axes[2]] != ways[2]
        sides, ends = ("".join(_OPPOSITE[way] + way for way in some) for some in (ways[1:], towards[axes[0]]))
        planes.append(replace(plane(name, axes), flips=flips, sides=sides, ends=ends))
    # Thick slices are what was scanned and labelled.
    return sorted(planes, key=lambda each: spacing[each.axes[0]] < THICK * max(each.pixel_size))


def position_text(volume: Volume, plane: Plane) -> str:
    """As in "axial 12" or "T 3 Z 7". Positions count from 0, as they do in the run's tables."""
    if plane.name:
        return f"{plane.name} {plane.position}"
    names, lengths = zip(*volume.axes, strict=True)
    return " ".join(f"{name} {at}" for name, at in zip(names, np.unravel_index(plane.position, lengths), strict=True))


def note_on(entry: ScoredImage, plane: Plane | None) -> str:
    """That of this slice, or else the one that leads to another."""
    return next((note.text for note in _notes(entry, plane)), entry.note)


def suspect_box(entry: ScoredImage, plane: Plane | None) -> Box | None:
    """What a note is about, if this plane shows it."""
    if plane is None:
        return entry.region
    return next((plane.box(note.region) for note in _notes(entry, plane) if note.region), None)


def _notes(entry: ScoredImage, plane: Plane | None) -> list[Note]:
    if not (entry.volume and plane and plane.axes[0] == 0):
        return []
    return [note for note in entry.volume.notes if note.slice == plane.position]
