"""What is kept of each image's labels after they are decoded, and the classes that follow from all of them."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from segtui.config.labels import LabelOptions
from segtui.data.classes import IGNORE, Class
from segtui.data.dataset.scan import ScannedFile
from segtui.data.labels.class_mapping import ClassMapping, map_classes
from segtui.data.labels.class_tables import from_option, merged
from segtui.data.labels.listing import Labels, Listing
from segtui.data.masks.coded import Shade
from segtui.data.masks.ids import object_ids


@dataclass(frozen=True, slots=True)
class Marking:
    shape: tuple[int, int]
    pixels: Mapping[Shade, int]  # 0 for a shape that others cover wholly
    checksum: int
    instances: Sequence[Shade] | None  # of each object, where the labels tell objects apart
    plain_objects: int  # when each value of a mask is an object, but for 0 and void

    def digest(self, mapping: ClassMapping) -> str:
        return hashlib.sha256(repr((self.checksum, [mapping.ids[one] for one in self.pixels])).encode()).hexdigest()[
            :16
        ]

    def count_objects(self, mapping: ClassMapping | None) -> int:
        """As `finetune` counts them."""
        if mapping is None:
            return self.plain_objects
        none = {IGNORE, *mapping.backgrounds}
        return sum(mapping.ids[one] not in none for one in (self.pixels if self.instances is None else self.instances))


def read_marking(labels: Labels) -> Marking:
    coded, objects = labels.coded(), labels.object_shades()
    pixels = dict.fromkeys(objects or (), 0) | coded.pixels()
    plain = {number for number in object_ids(coded).values() if number > 0} if objects is None else objects
    return Marking((coded.codes.shape[0], coded.codes.shape[1]), pixels, coded.checksum(), objects, len(plain))


def says_what_values_mean(options: LabelOptions, listings: Iterable[Listing]) -> bool:
    """Whether `finetune` goes by classes. Otherwise it reads each mask by itself, with 0 as its background."""
    return bool(options.classes or options.ignore or any(one.table and one.table.ignored for one in listings))


def map_listed_classes(
    listings: Collection[Listing],
    splits: Iterable[Sequence[ScannedFile[Marking]]],
    options: LabelOptions,
    known: Sequence[Class] = (),
) -> ClassMapping:
    """The `classes` option comes before the dataset's own names, of which the training split's come first."""
    masks = [(file.item.labels.path, found.pixels) for files in splits for file in files for found in file.found]
    own = [listing.table for listing in listings if listing.table]
    table = merged(own) if own and not options.classes else None
    if options.classes:
        table = from_option(options.classes)
        if own and len(table.entries) <= len(own[0].entries):  # the format's own classes, under other names
            table = replace(table, ignored=own[0].ignored)
    objects = {"objects": True, "classes": False}.get(options.mask_values)
    if objects is None and any(listing.numbers_objects for listing in listings):
        objects = True
    return map_classes(masks, table, ignore=options.ignore, objects=objects, known=known)
