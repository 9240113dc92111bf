"""What the folders of a dataset are called."""

from __future__ import annotations

import re
from pathlib import Path

from segtui.data.formats.reader import Source
from segtui.data.images import is_hidden, natural_key
from segtui.data.names import fold_name
from segtui.errors import InputError

# In order of preference, and in any letter case.
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages", "frames", "img_dir", "rgb", "volumes")
LABEL_WORDS = r"masks?|labels?|annots?|annotations?|anns?|segs?|segmentations?|gt|ground[-_ ]?truths?|trimaps?"

_SPLITS = {"train": "train(?:ing)?", "val": "val(?:id(?:ation)?)?", "test": "test(?:ing)?"}
_LABEL_FOLDER = re.compile(rf"(?<![a-z])({LABEL_WORDS}|segmentation(object|class)|pedmasks)(?![a-z])")


def children(folder: Path | None) -> list[Path]:
    """In natural order, without hidden ones. A file has none."""
    try:
        found = [child for child in folder.iterdir() if not is_hidden(child.name)] if folder and folder.is_dir() else []
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.", "Check the path.") from None
    return sorted(found, key=lambda child: natural_key(child.name))


def subfolders(folder: Path | None) -> dict[str, Path]:
    return {fold_name(child.name): child for child in children(folder) if child.is_dir()}


def image_folder(source: Source) -> Path | None:
    """The folder that is named as the images', in the data or beside the labels."""
    if source.images:
        return source.images
    for folder in (source.data, source.masks and source.masks.parent):
        named = subfolders(folder)
        if found := next((named[name] for name in IMAGE_FOLDERS if name in named), None):
            return found
    return None


def is_label_folder(name: str) -> bool:
    return _LABEL_FOLDER.search(name) is not None


def split_called(name: str) -> str | None:
    """train, val or test for a name that is one of their spellings, with or without a year."""
    return next((split for split, words in _SPLITS.items() if re.fullmatch(rf"{words}(20\d\d)?", name)), None)


def split_in(name: str) -> tuple[str, str] | None:
    """The split that a name starts or ends with, and the rest of it: trainannot, val_images, instances_train2017."""
    for split, words in _SPLITS.items():
        rests = (rf"{words}(?:20\d\d)?(?:[-_. ]+(.*)|({LABEL_WORDS}|images?|))", rf"(.*?)[-_. ]+{words}(?:20\d\d)?()")
        if match := next(filter(None, (re.fullmatch(rest, name) for rest in rests)), None):
            return split, match[1] or match[2] or ""
    return None
