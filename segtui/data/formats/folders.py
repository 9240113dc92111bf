"""What the folders of a dataset are called."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segtui.data.formats.reader import RivalFolders, Source
from segtui.data.images import is_hidden, is_predicted, natural_key
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, open_raster
from segtui.errors import InputError
from segtui.units import some_names

# In order of preference, and in any letter case.
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages", "frames", "img_dir", "rgb", "volumes")
LABEL_WORDS = r"masks?|labels?|annots?|annotations?|anns?|segs?|segmentations?|gt|ground[-_ ]?truths?|trimaps?"

_SPLITS = {"train": "train(?:ing)?", "val": "val(?:id(?:ation)?)?", "test": "test(?:ing)?"}
_LABEL_FOLDER = re.compile(
    rf"((?<![a-z])({LABEL_WORDS})|masks?|labels?|annot|segmentation(object|class)(png|aug)?)(?![a-z])"
)
_OF_OBJECTS = re.compile(r"segmentationobject|instance|pedmasks|man_seg")  # VOC, Penn-Fudan, Cell Tracking Challenge
_RESULTS = re.compile(r"pred|output|result|overlay|visual|preview")


def children(folder: Path | None) -> list[Path]:
    """In natural order, without hidden ones. A file has none."""
    try:
        found = [child for child in folder.iterdir() if not is_hidden(child.name)] if folder and folder.is_dir() else []
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.", "Check the path.") from None
    return sorted(found, key=lambda child: natural_key(child.name))


def subfolders(folder: Path | None) -> dict[str, Path]:
    """Without the outputs of `predict`, which are read only where an option names them."""
    return {fold_name(child.name): child for child in children(folder) if child.is_dir() and not is_predicted(child)}


def image_folder(source: Source) -> Path | None:
    """The folder that is named as the images', in the data or beside the labels; or else the one that is left."""
    if source.images:
        return source.images
    for folder in (source.data, source.masks and source.masks.parent):
        named = subfolders(folder)
        if found := next((named[name] for name in IMAGE_FOLDERS if name in named), None):
            return found
    return _other_than_labels(source)


def _other_than_labels(source: Source) -> Path | None:
    """Original/ beside Ground Truth/. Not a/ beside masks/a/, where the images lie in the data folder itself."""
    named = subfolders(source.data)
    labels = [source.masks] if source.masks else [path for name, path in named.items() if is_label_folder(name)]
    if source.data is None or not labels or list_rasters(source.data, recursive=False):
        return None
    mirrored = {name for folder in labels for name in subfolders(folder)}
    others = [
        path
        for name, path in named.items()
        if not (is_label_folder(name) or holds_results(name) or split_in(name) or name in mirrored)
        and not any(folder.is_relative_to(path) for folder in labels)
        and list_rasters(path)
    ]
    if len(others) > 1 and any(list_rasters(folder, recursive=False) for folder in labels):
        names = some_names([f"{path.name}/" for path in others], 6)
        raise InputError(
            f"{len(others)} folders in {source.data} could hold the images: {names}.",
            f"Say which one with --set images=FOLDER, such as images={others[0]}.",
        )
    return others[0] if len(others) == 1 and not all(map(looks_like_labels, list_rasters(others[0])[:3])) else None


def refuse_to_choose(images: Path, rivals: Sequence[Path]) -> InputError:
    names = some_names([f"{path.name}/" for path in rivals], 6)
    return RivalFolders(
        f"{len(rivals)} folders in {rivals[0].parent} could hold the labels of {images.name}/: {names}.",
        f"Say which one with --set masks=FOLDER, such as masks={rivals[0]}.",
    )


def is_label_folder(name: str) -> bool:
    return _LABEL_FOLDER.search(name) is not None


def numbers_objects(name: str) -> bool:
    return _OF_OBJECTS.search(fold_name(name)) is not None


def middle_of(path: Path) -> np.ndarray:
    """[h, w] of a file's middle slice, reduced, with its bands summed. It is empty if the file can't be read."""
    try:
        raster = open_raster(path, slot="labels")
        return raster.read_every(raster.step_for(1024), raster.slices // 2).sum(axis=2, dtype=np.float64)
    except InputError:
        return np.zeros((0, 0))


def looks_like_labels(path: Path) -> bool:
    """Whether it is flat regions, of few values or on black, as photos and scans are not."""
    pixels = middle_of(path)
    edges, marked = int(np.count_nonzero(np.diff(pixels))), int(np.count_nonzero(pixels))
    return 2 * edges < pixels.size if len(np.unique(pixels)) <= 32 else 2 * edges < marked < 0.9 * pixels.size


def holds_results(name: str) -> bool:
    return _RESULTS.search(name) is not None


def split_called(name: str) -> str | None:
    """train, val or test for a name that is one of their spellings, with or without a year."""
    return next((split for split, words in _SPLITS.items() if re.fullmatch(rf"{words}(20\d\d)?", name)), None)


def split_in(name: str) -> tuple[str, str] | None:
    """The split that a name holds, and the rest of it: trainannot, instances_train2017, ISIC_Training_Input."""
    forms = (
        rf"{{}}(?:[-_. ]+(.*)|({LABEL_WORDS}|images?|))",
        r"(.*?)[-_. ]+{}()",
        r".*?[-_. ]{}[-_. ]+(.*)()",
    )
    for form, (split, words) in itertools.product(forms, _SPLITS.items()):
        if match := re.fullmatch(form.format(rf"{words}(?:20\d\d)?"), name):
            return split, match[1] or match[2] or ""
    return None
