"""Pairs image files with mask files by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from segtui.data.formats.reader import UnknownLayout
from segtui.data.formats.unreadable import unreadable_format
from segtui.data.images import IMAGE_SUFFIXES
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, raster_stem
from segtui.errors import InputError

_MASK_WORDS = "masks?|seg|segmentation|labels?|gt|annotation|annot?|instances?"
_IMAGE_WORDS = "image|img|rgb|sat|volume"
_MASK_AFFIX = re.compile(rf"[-_. ]({_MASK_WORDS})$|^({_MASK_WORDS})[-_ ]")
_NUMBERED_MASK = re.compile(rf"[-_. ]({_MASK_WORDS})[-_ ]?[0-9]+$")
_IMAGE_AFFIX = re.compile(rf"[-_. ]({_IMAGE_WORDS})$|^({_IMAGE_WORDS})[-_ ]")
_READABLE = "They should be PNG, JPEG, TIFF, BMP, WebP, NIfTI, NRRD or MHA files, or a folder for each DICOM series."

Key = tuple[str, str]  # the folder below the root, and the stem


def is_named_as_mask(path: Path) -> bool:
    return _MASK_AFFIX.search(fold_name(raster_stem(path))) is not None


def is_only_called_mask(path: Path) -> bool:
    return re.fullmatch(_MASK_WORDS, fold_name(raster_stem(path))) is not None


def files_of(images: Path, masks: Path, *, numbered: bool = False) -> tuple[list[Path], list[Path]]:
    """The image files and the mask files of two folders, which may be the same or lie one in the other."""
    image_files, mask_files = list_rasters(images), list_rasters(masks)
    if images == masks:
        mask_files = [
            path
            for path in mask_files
            if is_named_as_mask(path) or (numbered and _NUMBERED_MASK.search(fold_name(raster_stem(path))))
        ]
        taken = set(mask_files)
        image_files = [path for path in image_files if path not in taken]
    elif masks.is_relative_to(images):
        image_files = [path for path in image_files if not path.is_relative_to(masks)]
    elif images.is_relative_to(masks):
        mask_files = [path for path in mask_files if not path.is_relative_to(images)]
    return image_files, mask_files


def pair_folders(images: Path, masks: Path, only: Collection[str] | None = None) -> Listing:
    """Matches the two trees by sub-folder and stem. They may be one folder, if its masks are named like a_mask.png.

    `only` keeps just these stems, as VOC lists the few of its images that have masks.
    """
    image_files, mask_files = files_of(images, masks)
    for folder, files, what in ((images, image_files, "images"), (masks, mask_files, "masks")):
        if not files:
            raise unreadable_format(folder) or UnknownLayout(f"{folder} holds no {what}.", _READABLE)
    if only is not None:
        wanted = {fold_name(stem) for stem in only}
        image_files = [path for path in image_files if fold_name(path.stem) in wanted]
        mask_files = [path for path in mask_files if fold_name(path.stem) in wanted]
        if not image_files:
            raise InputError(f"{images} holds none of the images that ImageSets lists.", "Correct or remove the list.")

    source = images.parent if images != masks and images.parent == masks.parent else images
    listing = Listing(str(source), [], [], "masks", images, masks)
    # Cellpose numbers its objects, and saves a_flows.tif, which it works out from a_masks.tif, beside it.
    named = {path.with_name(raster_stem(path).removesuffix("_masks") + "_flows.tif") for path in mask_files}
    if flows := named.intersection(image_files):
        image_files, listing.numbers_objects = [path for path in image_files if path not in flows], True
    image_at, mask_at = by_name(images, image_files, listing.problems), by_name(masks, mask_files, listing.problems)
    owners = _owners(image_at, mask_at)
    if not owners and (owners := _owners_without_shared_words(image_at, mask_at)):
        mask_key, image_key = next(iter(owners.items()))
        listing.notes["pairing"] = (
            "The images and masks have different names, and are paired by the part that varies: "
            f"{image_at[image_key].name} with {mask_at[mask_key].name}."
        )
    partners: dict[Key, Path] = {}
    for key, mask in mask_at.items():
        if (owner := owners.get(key)) is None:
            listing.problems.append(
                InputError(f"{mask} has no image in {images}.", "Add the image, or remove the mask.")
            )
        elif owner in partners:
            message = f"{image_at[owner]} has two masks, {partners[owner].name} and {mask.name}."
            listing.problems.append(InputError(message, "Keep one, with an id for each object."))
        else:
            partners[owner] = mask
    listing.problems += [
        NoLabels(f"{image} has no mask in {masks}.", "Give each image a mask of the same name.")
        for key, image in image_at.items()
        if key not in partners
    ]
    listing.images = [
        LabelledImage(image, MaskFile(partners[key])) for key, image in image_at.items() if key in partners
    ]
    return listing


def by_name(root: Path, files: Iterable[Path], problems: list[InputError]) -> dict[Key, Path]:
    found: dict[Key, Path] = {}
    for path in files:
        first = found.setdefault((fold_name(str(path.parent.relative_to(root))), fold_name(raster_stem(path))), path)
        if first != path:
            problems.append(InputError(f"{first} and {path.name} have the same name.", "Rename or remove one."))
    return found


def _owners(images: Mapping[Key, Path], masks: Iterable[Key]) -> dict[Key, Key]:
    """The image of each mask that has one."""
    plain_names = {_without(_IMAGE_AFFIX, key): key for key in images}
    owners = {}
    for key in masks:
        bare = _without(_MASK_AFFIX, key)
        if Path(bare[1]).suffix in IMAGE_SUFFIXES and bare not in images:  # a.jpg.png
            bare = bare[0], Path(bare[1]).stem
        if owner := key if key in images else bare if bare in images else plain_names.get(bare):
            owners[key] = owner
    return owners


def _owners_without_shared_words(images: Collection[Key], masks: Collection[Key]) -> dict[Key, Key]:
    """01_manual1 belongs to 01_training, if all masks are called manual1 and all images training."""
    image_at, mask_at = _varying_parts(images), _varying_parts(masks)
    if len(image_at) < len(images) or len(mask_at) < len(masks):
        return {}
    return {key: image_at[part] for part, key in mask_at.items() if part in image_at and part[1]}


def _varying_parts(keys: Collection[Key]) -> dict[Key, Key]:
    """Numbers always count, even when they do not vary, and so does a number at the end of a word that varies."""
    words = {key: re.findall(r"[^-_. ]+", key[1]) for key in keys}
    shared = {word for word in set.intersection(*map(set, words.values())) if not word.isdigit()}
    pieces = {
        key: [p for word in found if word not in shared for p in re.findall(r"\d+|\D+", word)]
        for key, found in words.items()
    }
    shared = {piece for piece in set.intersection(*map(set, pieces.values())) if not piece.isdigit()}
    return {(key[0], " ".join(piece for piece in found if piece not in shared)): key for key, found in pieces.items()}


def _without(affix: re.Pattern[str], key: Key) -> Key:
    return key[0], affix.sub("", key[1], count=1)
