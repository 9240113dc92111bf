"""Pairs image files with mask files by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from segtui.data.images import list_images
from segtui.data.labels import LabelledImage, Listing
from segtui.data.mask_labels import MaskFile
from segtui.data.masks import Background
from segtui.data.names import fold_name
from segtui.errors import InputError

_MASK_WORDS = "masks?|seg|segmentation|labels?|gt|annotation|instances?"
_IMAGE_WORDS = "image|img|rgb|sat"
_MASK_AFFIX = re.compile(rf"[-_. ]({_MASK_WORDS})$|^({_MASK_WORDS})[-_ ]")
_IMAGE_AFFIX = re.compile(rf"[-_. ]({_IMAGE_WORDS})$|^({_IMAGE_WORDS})[-_ ]")

_Key = tuple[str, str]  # the folder below the root, and the stem


def is_named_as_mask(path: Path) -> bool:
    return _MASK_AFFIX.search(fold_name(path.stem)) is not None


def pair_folders(
    images: Path,
    masks: Path,
    *,
    void: bool = True,
    background: Background = "auto",
    only: Collection[str] | None = None,
) -> Listing:
    """Matches the two trees by sub-folder and stem. They may be one folder, if its masks are named like a_mask.png.

    `only` keeps just these stems, as VOC lists the few of its images that have masks.
    """
    image_files, mask_files = list_images(images, recursive=True), list_images(masks, recursive=True)
    if images == masks:
        image_files = [path for path in image_files if not is_named_as_mask(path)]
        mask_files = [path for path in mask_files if is_named_as_mask(path)]
    elif masks.is_relative_to(images):
        image_files = [path for path in image_files if not path.is_relative_to(masks)]
    elif images.is_relative_to(masks):
        mask_files = [path for path in mask_files if not path.is_relative_to(images)]
    for folder, files, what in ((images, image_files, "images"), (masks, mask_files, "masks")):
        if not files:
            raise InputError(f"{folder} holds no {what}.", "They should be PNG, JPEG, TIFF, BMP or WebP files.")
    if only is not None:
        wanted = {fold_name(stem) for stem in only}
        image_files = [path for path in image_files if fold_name(path.stem) in wanted]
        mask_files = [path for path in mask_files if fold_name(path.stem) in wanted]
        if not image_files:
            raise InputError(f"{images} holds none of the images that ImageSets lists.", "Correct or remove the list.")

    problems: list[InputError] = []
    image_at, mask_at = _by_name(images, image_files, problems), _by_name(masks, mask_files, problems)
    plain_names = {_without(_IMAGE_AFFIX, key): key for key in image_at}
    partners: dict[_Key, Path] = {}
    for key, mask in mask_at.items():
        bare = _without(_MASK_AFFIX, key)
        owner = key if key in image_at else bare if bare in image_at else plain_names.get(bare)
        if owner is None:
            problems.append(InputError(f"{mask} has no image in {images}.", "Add the image, or remove the mask."))
        elif owner in partners:
            message = f"{image_at[owner]} has two masks, {partners[owner].name} and {mask.name}."
            problems.append(InputError(message, "Keep one, with an id for each object."))
        else:
            partners[owner] = mask
    problems += [
        InputError(f"{image} has no mask in {masks}.", "Give each image a mask of the same name, or remove it.")
        for key, image in image_at.items()
        if key not in partners
    ]
    pairs = [
        LabelledImage(image, MaskFile(partners[key], void, background))
        for key, image in image_at.items()
        if key in partners
    ]
    return Listing(str(images.parent if images != masks and images.parent == masks.parent else images), pairs, problems)


def _by_name(root: Path, files: Iterable[Path], problems: list[InputError]) -> dict[_Key, Path]:
    found: dict[_Key, Path] = {}
    for path in files:
        first = found.setdefault((fold_name(str(path.parent.relative_to(root))), fold_name(path.stem)), path)
        if first != path:
            problems.append(InputError(f"{first} and {path.name} have the same name.", "Rename or remove one."))
    return found


def _without(affix: re.Pattern[str], key: _Key) -> _Key:
    return key[0], affix.sub("", key[1], count=1)
