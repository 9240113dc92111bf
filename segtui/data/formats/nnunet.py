"""nnU-Net and the Medical Segmentation Decathlon: imagesTr/, labelsTr/ and dataset.json."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from segtui.data.formats.folders import children, subfolders
from segtui.data.formats.json_files import load_json
from segtui.data.formats.reader import Source, Splits
from segtui.data.formats.unreadable import unreadable_format
from segtui.data.labels.class_tables import ClassTable, NamedClass, whole_number
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, raster_stem
from segtui.errors import InputError

_CHANNEL = re.compile(r"(.+)_(000[0-9])")
_CORRECT = 'It should be like "labels": {"background": 0, "liver": 1}.'


def read(source: Source) -> Splits | None:
    data = source.data
    if data and fold_name(data.name) == "dataset.json":
        data = data.parent
    named = subfolders(data)
    images, labels = source.images or named.get("imagestr"), source.masks or named.get("labelstr")
    if images is None or labels is None or not re.fullmatch(r"imagest[rs]", fold_name(images.name)):
        return None
    splits = {"train": _listing(images, labels)}
    if "imagests" in named and "labelsts" in named and list_rasters(named["imagests"]) and not source.masks:
        splits["test"] = _listing(named["imagests"], named["labelsts"])
    if described := next((path for path in children(images.parent) if fold_name(path.name) == "dataset.json"), None):
        document = load_json(described, 100_000_000, _CORRECT, keep_keys_of="labels")
        table = _table(document.get("labels") if isinstance(document, dict) else None, described)
        for listing in splits.values():
            listing.table, listing.channel_names = table, _channel_names(document)
            listing.files.append(described)
    return splits


def channel_groups(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """The files of each case, under the path that the case would have without its _0000, _0001 and so on."""
    groups: dict[Path, list[Path]] = {}
    for path in sorted(paths, key=lambda path: not raster_stem(path).endswith("_0000")):
        match = _CHANNEL.fullmatch(stem := raster_stem(path))
        case = path.with_name(match[1] + path.name[len(stem) :]) if match else path
        groups.setdefault(case if match and int(match[2]) == len(groups.get(case, [])) else path, []).append(path)
    return groups


def _listing(images: Path, labels: Path) -> Listing:
    image_files, masks = list_rasters(images), {fold_name(raster_stem(path)): path for path in list_rasters(labels)}
    if not image_files:
        raise unreadable_format(images) or InputError(
            f"{images} holds no images.", "They should be NIfTI, NRRD, MHA, TIFF or PNG."
        )
    # The Decathlon keeps all channels in one file, whose own number may look like a channel's.
    whole = all(fold_name(raster_stem(path)) in masks for path in image_files)
    cases = {path: [path] for path in image_files} if whole else channel_groups(image_files)
    listing = Listing(str(images.parent), [], [], "decathlon" if whole else "nnunet", images, labels)
    for case, (first, *more) in cases.items():
        if mask := masks.pop(fold_name(raster_stem(case)), None):
            listing.images.append(LabelledImage(first, MaskFile(mask), tuple(more), raster_stem(case)))
        else:
            advice = "Each case needs a label file, and channels that count up from _0000."
            listing.problems.append(NoLabels(f"{first} has no labels in {labels}.", advice))
    advice = "Add the image, or remove the labels."
    listing.problems += [InputError(f"{mask} has no image in {images}.", advice) for mask in masks.values()]
    return listing


def _channel_names(document: dict[str, Any]) -> tuple[str, ...]:
    """The Decathlon and nnU-Net's first version call them modalities."""
    names = document.get("channel_names") or document.get("modality")
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=lambda key: whole_number(key) or 0)]
    return tuple(str(name).strip() for name in names) if isinstance(names, list) else ()


def _table(labels: Any, path: Path) -> ClassTable:
    """Version 1 maps values to names. Version 2 maps names to a value, or to the several values of a region."""
    if not isinstance(labels, dict) or not labels:
        raise InputError(f'{path} has no "labels" table.', _CORRECT)
    by_value = all(whole_number(key) is not None for key in labels)
    regions = []
    for key, given in labels.items():
        name, values = (str(given), [key]) if by_value else (key, given if isinstance(given, list) else [given])
        numbers = [whole_number(value) for value in values]
        if None in numbers or not name.strip():
            raise InputError(f'{path}: the label "{name}" has no whole number from 0 to 32767.', _CORRECT)
        regions.append((name.strip(), sorted({number for number in numbers if number is not None})))
    ignored = tuple(number for name, own in regions if fold_name(name) == "ignore" for number in own)
    names: dict[int, str] = {}
    for name, own in sorted(regions, key=lambda region: len(region[1])):
        left = [number for number in own if number not in names]
        if not left and len(own) == 1:
            raise InputError(f'{path}: "{names[own[0]]}" and "{name}" have the same value.', _CORRECT)
        # A value is named for the smallest region that holds it.
        names |= {number: name if len(left) == 1 else f"{name} {number}" for number in left}
    in_unions = {number for _, own in regions if len(own) > 1 for number in own}
    holders = {number: tuple(name for name, own in regions if number in own) for number in in_unions}
    entries = (
        NamedClass(name, number, values=(number,), regions=holders.get(number, ()))
        for number, name in sorted(names.items())
        if number not in ignored
    )
    return ClassTable(str(path), tuple(entries), ignored=ignored)
