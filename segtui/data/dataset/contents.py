"""What is kept of each slice's labels after they are decoded, until the whole dataset has given them classes."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from segtui.data.classes import IGNORE
from segtui.data.dataset.case import LabelCounts
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Labels
from segtui.data.masks.coded import Marking
from segtui.data.masks.ids import border_value


@dataclass(frozen=True, slots=True)
class Contents:
    shape: tuple[int, int]
    pixels: Mapping[Marking, int]  # 0 for a shape that others cover wholly
    checksum: int
    objects: Sequence[tuple[Marking, bool]] | None  # with whether each is a crowd, if the labels tell objects apart
    border: Marking | None  # what holds most of a mask's border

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
            recovered=any(marking.approximate for marking in self.pixels),
            border_class=None if self.border is None else mapping.ids[self.border],
        )


def read_contents(labels: Labels) -> Contents:
    coded, shapes = labels.coded(), labels.instances()
    objects = None if shapes is None else [(one.marking, one.crowd) for one in shapes]
    pixels = {marking: 0 for marking, crowd in objects or () if not crowd} | coded.pixels()
    border = border_value(coded.codes) if objects is None else None
    shape = coded.codes.shape[0], coded.codes.shape[1]
    return Contents(shape, pixels, coded.checksum(), objects, None if border is None else coded.markings[border])
