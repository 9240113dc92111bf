"""Finds the training, validation and test parts of a dataset whose folders are named for them."""

from __future__ import annotations

from pathlib import Path

from segtui.data.formats.folders import (
    IMAGE_FOLDERS,
    children,
    image_folder,
    is_label_folder,
    refuse_to_choose,
    split_called,
    split_in,
    subfolders,
)
from segtui.data.formats.mask_folders import choose_mask_folder
from segtui.data.formats.reader import Source
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, list_rasters

_PLAIN = ("", "x", *IMAGE_FOLDERS)  # what the name of a split's images has besides the split


def find_splits(source: Source) -> tuple[dict[str, Source], dict[Path, str]]:
    """A source for each split, or none; and the folders that were passed over on the way."""
    if source.data is not None and not source.data.is_dir():
        return {}, {}
    if source.masks and not source.images and (alike := _like(source.masks, source.data))[0]:
        return alike
    images = image_folder(source)
    if images is None:
        return ({}, {}) if source.masks else _side_by_side(source.data)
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
    if not parts and len(named) == 1 == len(children(folder)) and not (inner := children(folder)[0]).is_symlink():
        return _parts(inner)  # images/10k/train
    loose = any(child.name.lower().endswith(RASTER_SUFFIXES) for child in children(folder))
    return parts if len(parts) == len(named) and not loose else {}


def _side_by_side(data: Path | None) -> tuple[dict[str, Source], dict[Path, str]]:
    """train/ and val/, each a dataset; or train/ beside trainannot/, and train_images/ beside train_masks/."""
    images, labels, passed = _named_for_splits(data)
    found = {}
    for split, path in images.items():
        if len(rivals := labels.get(split, [])) > 1 and split != "test":
            raise refuse_to_choose(path, rivals)
        found[split] = Source(None, path, rivals[0]) if len(rivals) == 1 else Source(path)
    return found, passed


def _like(masks: Path, data: Path | None) -> tuple[dict[str, Source], dict[Path, str]]:
    """The labels that were chosen for the training split, and those of the same name in each other split."""
    images, labels, passed = _named_for_splits(data)
    if "train" not in images:
        return {}, {}
    if masks.is_relative_to(images["train"]):
        inner = masks.relative_to(images["train"])
        found = {split: Source(path, None, path / inner) for split, path in images.items() if (path / inner).exists()}
    elif masks in labels.get("train", []):
        wanted = _rest(masks)
        alike = ((split, path) for split in images for path in labels.get(split, []) if _rest(path) == wanted)
        found = {split: Source(None, images[split], path) for split, path in alike}
    else:
        return {}, {}
    return found, passed | {path: f"it has no {masks.name}/" for split, path in images.items() if split not in found}


def _rest(folder: Path) -> str:
    return (split_in(fold_name(folder.name)) or ("", ""))[1]


def _named_for_splits(data: Path | None) -> tuple[dict[str, Path], dict[str, list[Path]], dict[Path, str]]:
    """The image folder and the label folders of each split, and the image folders that were passed over.

    Beside folders of no split, train_station/ is a place and not the training split.
    """
    named = subfolders(data)
    parts = {path: part for name, path in named.items() if (part := split_in(name))}
    others = [path for path in named.values() if parts and path not in parts and list_rasters(path)]
    images: dict[str, Path] = {}
    labels: dict[str, list[Path]] = {}
    passed = dict.fromkeys(others, "it is not named for a split")
    for path, (split, rest) in sorted(parts.items(), key=lambda part: part[1][1] not in _PLAIN):
        if is_label_folder(rest) or rest == "y":
            labels.setdefault(split, []).append(path)
        elif (rest in _PLAIN or not others) and images.setdefault(split, path) != path:
            if _rest(images[split]) not in _PLAIN:  # train_a/ and train_b/ are parts of one whole
                return {}, {}, {}
            passed[path] = f"{images[split].name}/ is read as that split"
    return images, labels, passed
