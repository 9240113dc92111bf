"""Finds the training, validation and test parts of a dataset whose folders are named for them."""

from __future__ import annotations

from pathlib import Path

from segtui.data.formats.folders import (
    IMAGE_FOLDERS,
    children,
    image_folder,
    is_label_folder,
    split_called,
    split_in,
    subfolders,
)
from segtui.data.formats.mask_folders import choose_mask_folder, refuse_to_choose
from segtui.data.formats.reader import Source
from segtui.data.rasters import RASTER_SUFFIXES


def find_splits(source: Source) -> tuple[dict[str, Source], dict[Path, str]]:
    """A source for each split, or none; and the folders that were passed over on the way."""
    if source.data is not None and not source.data.is_dir():
        return {}, {}
    images = image_folder(source)
    if images is None:
        return ({} if source.masks else _side_by_side(source.data)), {}
    if not (image_parts := _parts(images)):
        return {}, {}
    masks, passed = (source.masks, {}) if source.masks else choose_mask_folder(source.data, images)
    if masks is None:  # the labels may be text or JSON
        named = (path for name, path in subfolders(source.data).items() if is_label_folder(name))
        masks = next(filter(_parts, named), None)
    mask_parts = _parts(masks) if masks else {}
    if not mask_parts or image_parts.keys() - {"test"} != mask_parts.keys() - {"test"}:
        return {}, {}  # so that the files without a partner are named
    return {
        split: Source(None, path, mask_parts[split]) for split, path in image_parts.items() if split in mask_parts
    }, passed


def _parts(folder: Path) -> dict[str, Path]:
    """The folder's splits, if it holds nothing else. Beside other folders, train/ is a class or a video of trains."""
    named = subfolders(folder)
    parts = {split: path for name, path in named.items() if (split := split_called(name))}
    loose = any(child.name.lower().endswith(RASTER_SUFFIXES) for child in children(folder))
    return parts if len(parts) == len(named) and not loose else {}


def _side_by_side(data: Path | None) -> dict[str, Source]:
    """train/ and val/, each a dataset; or train/ beside trainannot/, and train_images/ beside train_masks/."""
    images: dict[str, Path] = {}
    labels: dict[str, list[Path]] = {}
    for name, path in subfolders(data).items():
        split, rest = split_in(name) or ("", "")
        if split and rest in ("", *IMAGE_FOLDERS):
            images.setdefault(split, path)
        elif split and is_label_folder(rest):
            labels.setdefault(split, []).append(path)
    found = {}
    for split, path in images.items():
        if len(rivals := labels.get(split, [])) > 1 and split != "test":
            raise refuse_to_choose(path, rivals)
        found[split] = Source(None, path, rivals[0]) if len(rivals) == 1 else Source(path)
    return found
