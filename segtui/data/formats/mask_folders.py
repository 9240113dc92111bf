"""A folder of images with a folder of masks, or one folder that holds both."""

from __future__ import annotations

from pathlib import Path

from segtui.data.formats.folders import (
    IMAGE_FOLDERS,
    children,
    holds_results,
    image_folder,
    is_label_folder,
    numbers_objects,
    refuse_to_choose,
    split_called,
    split_in,
    subfolders,
)
from segtui.data.formats.instance_files import pair_numbered
from segtui.data.formats.pairing import is_named_as_mask, pair_folders
from segtui.data.formats.reader import Source, Splits
from segtui.data.labels.class_tables import ClassTable, NamedClass
from segtui.data.labels.listing import Listing
from segtui.data.masks.reading import read_coded
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, open_raster
from segtui.errors import InputError

# Oxford's pets have 1, 2 and 3, and trimaps for matting have white, black and grey.
_TRIMAP = ClassTable(
    "a trimap's values",
    (NamedClass("object", 1, values=(1, 255)), NamedClass("background", 2, (0, 0, 0), values=(2, 0))),
    ignored=(3, 128),
)


def read(source: Source) -> Splits | None:
    images = image_folder(source) or source.data
    if images is None or not images.is_dir():
        return None
    masks, passed = (source.masks, {}) if source.masks else choose_mask_folder(source.data, images)
    if masks is None or not masks.is_dir() or not list_rasters(masks):
        return None
    images, masks = _unpacked(images), _unpacked(masks)
    listing = _paired(images, _innermost(images, masks))
    listing.passed_over |= passed
    return {"train": listing}


def read_one_folder(source: Source) -> Splits | None:
    """Pairs such as a.jpg and a_mask.png."""
    folder = image_folder(source) or source.data
    if source.masks or folder is None or not folder.is_dir():
        return None
    files = list_rasters(folder, recursive=False)
    if not files and len(subfolders(folder)) > 1:  # a folder for each patient, say
        files = list_rasters(folder)
    named_as_mask = [is_named_as_mask(path) for path in files]
    return {"train": _paired(folder, folder)} if any(named_as_mask) and not all(named_as_mask) else None


def choose_mask_folder(data: Path | None, images: Path) -> tuple[Path | None, dict[Path, str]]:
    """The one folder that can hold the masks, and why the others do not. Two such folders are an error."""
    others = {name: path for name, path in subfolders(data).items() if path != images and not split_in(name)}
    if images == data:
        others |= _labels_beside(images)
    # annotations/ and labels/ often hold XML, JSON or text, and are then not it.
    others = {name: path for name, path in others.items() if name not in IMAGE_FOLDERS and list_rasters(path)}
    passed = {path: "its name says that it holds results" for name, path in others.items() if holds_results(name)}
    named = [path for name, path in others.items() if is_label_folder(name) and path not in passed]
    if images == data and not list_rasters(images, recursive=False):
        return (named[0] if len(named) == 1 < len(subfolders(data)) else None), {}  # not a lone Kvasir-SEG/
    if len(named) == 1 and len(others) - len(passed) == 1:
        return named[0], passed
    passed |= {path: why for path in others.values() if path not in passed and (why := _why_not_masks(images, path))}
    rivals = [path for path in others.values() if path not in passed]
    if len(rivals) > 1:
        raise refuse_to_choose(images, rivals)
    chosen = next(iter(rivals or named), None)  # if none fits, pairing the likeliest says what is wrong with it
    return chosen, {path: why for path, why in passed.items() if path != chosen}


def _labels_beside(images: Path) -> dict[str, Path]:
    """valannot/ for val/, by the word that follows the split's name."""
    if not (split := split_called(fold_name(images.name))):
        return {}
    parts = ((split_in(name) or ("", ""), path) for name, path in subfolders(images.parent).items())
    return {rest: path for (own, rest), path in parts if own == split and is_label_folder(rest)}


def _paired(images: Path, masks: Path) -> Listing:
    listing = pair_folders(images, masks)
    if listing.problems and (numbered := pair_numbered(images, masks)):
        return numbered
    names = fold_name(f"{masks.parent.name}/{masks.name}" if split_in(fold_name(masks.name)) else masks.name)
    listing.numbers_objects |= numbers_objects(names)
    if "trimap" in names:
        listing.format, listing.table = "trimaps", _TRIMAP
    return listing


def _unpacked(folder: Path) -> Path:
    """train/train/ for train/, as unpacking an archive often leaves it."""
    return folder / folder.name if (folder / folder.name).is_dir() and len(children(folder)) == 1 else folder


def _innermost(images: Path, masks: Path) -> Path:
    """annotations/trimaps/ for annotations/, when the images have no such sub-folder."""
    if list_rasters(masks, recursive=False) or not list_rasters(images, recursive=False):
        return masks
    inner = [path for name, path in subfolders(masks).items() if name not in subfolders(images) and list_rasters(path)]
    if len(inner) > 1 and len(rivals := [path for path in inner if not _why_not_masks(images, path)]) > 0:
        if len(rivals) > 1:
            raise refuse_to_choose(images, rivals)
        return rivals[0]
    return inner[0] if len(inner) == 1 else masks


def _why_not_masks(images: Path, folder: Path) -> str | None:
    try:
        inner = [] if list_rasters(folder, recursive=False) else list(subfolders(folder).values())
        pairs = next(filter(None, (pair_folders(images, one).images for one in (folder, *inner[:1]))), None)
        if not pairs:
            return "its files are not named like the images"
        markings = read_coded(open_raster(pairs[0].labels.path, slot="labels")).markings.values()
    except InputError:
        return "its files are not masks"
    return "its files are not masks" if len(markings) > 8 and any(marking.approximate for marking in markings) else None
