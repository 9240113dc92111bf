"""The digest of its data that a run of format 1 holds, so that one which was stopped can go on."""

from __future__ import annotations

import hashlib
import zlib

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.labels.mask_files import ClassesAndObjects, MaskFile
from segtui.data.masks.ids import VOID, object_ids
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.splits import Splits


def stored_digest(splits: Splits, void: bool) -> str:
    """It decodes every mask again."""
    listed = [[(one.slice.digest, _checksum(one, void)) for one in part] for part in (splits.train, splits.val)]
    return hashlib.sha256(repr(listed).encode()).hexdigest()


def _checksum(image: ObjectImage, void: bool) -> int:
    labels, mapping = image.slice.labels, image.slice.case.mapping
    labels = labels.objects if isinstance(labels, ClassesAndObjects) else labels
    if not isinstance(labels, MaskFile):
        shapes = labels.instances() or ()
        return zlib.crc32(b" ".join(one.rle["counts"] for one in shapes if image.with_crowds or not one.crowd))
    coded = labels.coded()
    ids = object_ids(coded, void, labels.on_white)
    if labels is image.slice.labels and not mapping.numbers_objects:
        others = {IGNORE: VOID} | dict.fromkeys(mapping.backgrounds, 0)
        ids = {code: others.get(mapping.ids[marking], code + 1) for code, marking in coded.markings.items()}
    return zlib.crc32(coded.translated(ids, np.int32).tobytes())
