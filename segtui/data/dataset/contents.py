"""What is kept of each slice's labels after they are decoded, until the whole dataset has given them classes."""

from __future__ import annotations

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset.case import LabelCounts
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Labels
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.masks.ids import border_value


@dataclass(frozen=True, slots=True)
class Contents:
    shape: tuple[int, int]
    pixels: Mapping[Marking, int]  # 0 for a shape that others cover wholly
    checksum: int
    objects: Sequence[tuple[Marking, bool]] | None  # with whether each is a crowd, if the labels tell objects apart
    border: Marking | None  # what holds most of a mask's border
    outlines: int  # a checksum of the shapes, which may be split or merged with no change to any pixel's class

    def counted(self, mapping: ClassMapping) -> LabelCounts:
        pixels: Counter[int] = Counter()
        for marking, count in self.pixels.items():
            pixels[mapping.ids[marking]] += count
        del pixels[IGNORE]
        objects = [(marking, False) for marking in self.pixels] if self.objects is None else self.objects
        crowds = [crowd for marking, crowd in objects if mapping.is_object(mapping.ids.get(marking, IGNORE))]
        digest = hashlib.sha256(repr((self.checksum, [mapping.ids[one] for one in self.pixels])).encode())
        return LabelCounts(
            pixels=dict(sorted(pixels.items())),
            objects=crowds.count(False),
            crowds=crowds.count(True),
            digest=digest.hexdigest()[:16],
            outlines=self.outlines,
            recovered=any(marking.approximate for marking in self.pixels),
            border_class=None if self.border is None else mapping.ids[self.border],
        )


@dataclass(frozen=True, slots=True)
class Tissue:
    """Some of an image's pixels with their markings, since which of those are foreground is known only later."""

    values: np.ndarray  # [n, bands]
    weights: np.ndarray  # the number of pixels that each stands for
    markings: Sequence[Marking]

    @classmethod
    def of(cls, pixels: np.ndarray, coded: CodedMask, step: int, count: int, random: np.random.Generator) -> Tissue:
        """From every `step`th pixel of a slice: `count` of its commonest marking, and as many of all others."""
        codes = coded.codes[::step, ::step].ravel()
        common = codes == max(coded.counts, key=coded.counts.__getitem__)
        places, weights = [], []
        for part in filter(len, (np.flatnonzero(common), np.flatnonzero(~common))):
            places.append(part if len(part) <= count else part[random.integers(len(part), size=count)])
            weights.append(np.full(len(places[-1]), len(part) * step**2 / len(places[-1]), np.float32))
        chosen = np.concatenate(places)
        markings = [coded.markings[code] for code in codes[chosen].tolist()]
        return cls(pixels.reshape(len(codes), -1)[chosen], np.concatenate(weights), markings)

    @classmethod
    def joined(cls, parts: Sequence[Tissue]) -> Tissue:
        values, weights = np.concatenate([one.values for one in parts]), np.concatenate([one.weights for one in parts])
        return cls(values, weights, [marking for one in parts for marking in one.markings])

    def of_band(self, band: int, mapping: ClassMapping) -> np.ndarray:
        """[3, n]: the values that were measured, their weights and their class ids."""
        ids = [mapping.ids.get(marking, IGNORE) for marking in self.markings]
        values = self.values[:, band % self.values.shape[1]]
        return np.array([values, self.weights, ids], np.float32)[:, np.abs(values) < 1e30]


def read_contents(labels: Labels, coded: CodedMask) -> Contents:
    shapes = labels.instances()
    objects = None if shapes is None else [(one.marking, one.crowd) for one in shapes]
    pixels = {marking: 0 for marking, crowd in objects or () if not crowd} | coded.pixels()
    border = border_value(coded.codes) if objects is None else None
    shape = coded.codes.shape[0], coded.codes.shape[1]
    outlines = zlib.crc32(repr(shapes).encode())
    return Contents(
        shape, pixels, coded.checksum(), objects, None if border is None else coded.markings[border], outlines
    )
