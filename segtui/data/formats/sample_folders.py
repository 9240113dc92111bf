"""A folder for each image, patient or region, which holds its labels too."""

from __future__ import annotations

import re
from pathlib import Path

from segtui.data.formats import instance_files, mask_folders
from segtui.data.formats.folders import image_folder, is_label_folder, looks_like_labels, refuse_to_choose, subfolders
from segtui.data.formats.pairing import is_named_as_mask, is_only_called_mask
from segtui.data.formats.reader import Source, Splits
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import SCAN_SUFFIXES, is_series, list_rasters, raster_stem
from segtui.errors import InputError


def read_nested(source: Source) -> Splits | None:
    """a/images/a.png with a/masks/*.png, one for each object. Where a/ has several images, each has one mask."""
    data, folders = source.data, list(subfolders(source.data).values())
    if data is None or source.images or source.masks or not folders:
        return None
    found = {}
    for folder in folders:
        masks = [path for name, path in subfolders(folder).items() if is_label_folder(name)]
        if not masks or not (images := image_folder(Source(folder))):
            continue
        if len(masks := [path for path in masks if list_rasters(path)] or masks[:1]) > 1:
            raise refuse_to_choose(images, masks)
        found[folder] = list_rasters(images), masks[0]
    if all(len(files) == 1 for files, _ in found.values()) and any(len(list_rasters(m)) > 1 for _, m in found.values()):
        listing = instance_files.list_folders({files[0]: masks for files, masks in found.values()}, data, data)
    elif len(found) > 1 and (parts := [one["train"] for f in found if (one := mask_folders.read(Source(f)))]):
        listing = Listing(str(data), [], [], "masks", data, data)
        for part in parts:
            listing.images += part.images
            listing.problems += part.problems
            listing.notes |= part.notes
    else:
        return None
    listing.passed_over |= {folder: "it does not hold images/ and masks/" for folder in folders if folder not in found}
    return {"train": listing}


def read_cases(source: Source) -> Splits | None:
    """a/image.png with a/mask.png. Several volumes beside one mask are its channels, as in BraTS."""
    if source.data is None or source.images or source.masks:
        return None
    listing = Listing(str(source.data), [], [], "masks", source.data, source.data)
    channels: dict[tuple[str, ...], Path] = {}
    for folder in subfolders(source.data).values():
        files = list_rasters(folder, recursive=False)
        masks = [path for path in files if is_named_as_mask(path) or is_only_called_mask(path)]
        images = [path for path in files if path not in masks] + [folder] * is_series(folder)
        volumes = all(path.name.lower().endswith(SCAN_SUFFIXES) or path.is_dir() for path in files)
        if len(masks) > 1 or (masks and not images) or (len(images) > 1 and not volumes):
            return None
        if masks and len(images) > 1 and not channels and any(map(looks_like_labels, images)):
            return None
        if masks:
            first, *more = images
            listing.images.append(LabelledImage(first, MaskFile(masks[0]), tuple(more), folder.name))
            channels.setdefault(tuple(_last_word(path) for path in images) if more else (), folder)
        elif images:
            listing.problems.append(NoLabels(f"{folder} has no mask.", "Give it one."))
    if len(channels) > 1:
        one, other, *_ = channels.values()
        message = f"{one} and {other} do not hold the same channels."
        listing.problems.append(InputError(message, "Give every case the same files, with the same endings."))
    elif words := next(iter(channels), ()):
        listing.notes["channels"] = f"The volumes of each case are read as its bands, in the order {', '.join(words)}."
    return {"train": listing} if len(listing.images) > 1 else None


def _last_word(path: Path) -> str:
    return re.split(r"[-_. ]", fold_name(raster_stem(path)))[-1]
