"""PASCAL VOC, and the exports of CVAT and LabelMe that follow it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from segtui.data.formats.folders import children, image_folder, split_called, subfolders
from segtui.data.formats.pairing import pair_folders
from segtui.data.formats.reader import Source, Splits
from segtui.data.formats.split_lists import stems_in
from segtui.data.images import list_images
from segtui.data.labels.class_tables import listed
from segtui.data.labels.listing import Listing, passing_over_test
from segtui.data.labels.mask_files import ClassesAndObjects, MaskFile
from segtui.data.names import fold_name
from segtui.errors import InputError

_NAMES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,"
    "pottedplant,sheep,sofa,train,tvmonitor"
)


def read(source: Source) -> Splits | None:
    named = subfolders(source.data)
    classes, objects = (
        named[name] if name in named and list_images(named[name], recursive=True) else None
        for name in ("segmentationclass", "segmentationobject")
    )
    if source.masks or source.data is None or not (classes or objects):
        return None
    images = image_folder(source) or (source.data if list_images(source.data) else None)
    if images is None:
        advice = "Set images to their folder. CVAT leaves them out of an export unless Save images is on."
        raise InputError(f"{source.data} has VOC's masks, but no JPEGImages folder.", advice)

    lists = {
        split_called(fold_name(path.stem)) or fold_name(path.stem): path
        for path in children(subfolders(named.get("imagesets")).get("segmentation"))
    }
    chosen = {"train": lists.get("trainval")}
    if "train" in lists and lists.keys() & {"val", "test"}:
        chosen = {split: lists[split] for split in ("train", "val", "test") if split in lists}
    splits: Splits = {}
    passed: dict[Path, str] = {}
    for split, listed_in in chosen.items():
        only = stems_in(listed_in) if listed_in else None
        with passing_over_test(split, listed_in or source.data, passed):
            listing = splits[split] = _paired(images, classes, objects, only)
            listing.format = "voc"
            listing.files += [listed_in] if listed_in else []
            if classes and re.fullmatch(r"voc20\d\d", fold_name(source.data.name)):
                listing.table = listed("PASCAL VOC", _NAMES.split(","), suggestion=True)
    splits["train"].passed_over |= passed
    return splits


def _paired(images: Path, classes: Path | None, objects: Path | None, only: list[str] | None) -> Listing:
    first, *others = (pair_folders(images, folder, only) for folder in (classes, objects) if folder)
    first.numbers_objects = classes is None
    if others and objects and others[0].problems:
        first.passed_over[objects] = "it does not have a mask for every image"
    elif others and objects:
        masks = {item.image: MaskFile(item.labels.path) for item in others[0].images}
        first.images = [
            replace(item, labels=ClassesAndObjects(MaskFile(item.labels.path), masks[item.image]))
            for item in first.images
        ]
        first.files.append(objects)
    return first
