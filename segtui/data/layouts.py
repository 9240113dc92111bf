"""Recognises how a labelled dataset is laid out on disk."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from segtui.config.labels import LabelOptions
from segtui.config.text import read_text
from segtui.data.coco import read_coco
from segtui.data.images import IMAGE_SUFFIXES, is_hidden, list_images
from segtui.data.labels import Listing
from segtui.data.mask_folders import is_named_as_mask, pair_folders
from segtui.data.masks import Background
from segtui.data.names import fold_name
from segtui.errors import InputError

# In order of preference, and in any letter case.
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages", "frames")
_MASK_FOLDERS = (
    *("masks", "mask", "segmentationobject", "segmentationclass", "annotations", "labels", "label"),
    *("segmentations", "gt", "groundtruth", "ground_truth"),
)
_TRAIN_FOLDERS = ("train", "training")
_VAL_FOLDERS = ("val", "valid", "validation")
_SPLIT_FOLDERS = {*_TRAIN_FOLDERS, *_VAL_FOLDERS, "test", "testing"}


class Source(NamedTuple):
    """Where a dataset is: the first arguments of `list_dataset`."""

    data: Path | None
    images: Path | None = None
    masks: Path | None = None


def find_splits(source: Source) -> tuple[Source, Source | None]:
    """The source itself, or its training and held-out parts: train/ and val/, or images/train/ and images/val/."""
    data, images, masks = source
    if data is not None and not data.is_dir():
        return source, None
    children = _subfolders(data) if data else {}
    images = images or _first(children, _IMAGE_FOLDERS)
    if images is None and masks is None and (train := _first(children, _TRAIN_FOLDERS)):
        val = _first(children, _VAL_FOLDERS)
        return Source(train), Source(val) if val else None

    masks = masks or _mask_folder(children)
    if images is None or masks is None or not (_holds_only_splits(images) and _holds_only_splits(masks)):
        return source, None
    training, held_out = (
        Source(None, _first(_subfolders(images), names), _first(_subfolders(masks), names))
        for names in (_TRAIN_FOLDERS, _VAL_FOLDERS)
    )
    if not (training.images and training.masks) or (held_out.images is None) != (held_out.masks is None):
        return source, None  # so that the files without a partner are named
    return training, held_out if held_out.images else None


def list_dataset(
    data: Path | None,
    images: Path | None = None,
    masks: Path | None = None,
    *,
    void: bool = True,
    background: Background = "auto",
    skip_crowds: bool = True,
) -> Listing:
    """Lists a dataset folder or COCO file. `images` and `masks` name its folders outright."""
    for path in (data, images, masks):
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist.", "Check the path.")
    if data is not None and not data.is_dir():
        return read_coco(data, images, skip_crowds=skip_crowds)

    children = _subfolders(data) if data else {}
    image_folder = images or _first(children, _IMAGE_FOLDERS) or data
    mask_folder = masks or _mask_folder(children)
    if image_folder and mask_folder:
        only = _voc_list(children["imagesets"]) if "imagesets" in children and masks is None else None
        return pair_folders(image_folder, mask_folder, void=void, background=background, only=only)
    named_as_mask = [is_named_as_mask(path) for path in list_images(image_folder)] if image_folder else []
    if image_folder and any(named_as_mask) and not all(named_as_mask):
        pairs = pair_folders(image_folder, image_folder, void=void, background=background)
        if not pairs.problems:  # then a JSON file beside them may be anything
            return pairs
    if data is not None and (coco := _coco_file(data, children)):
        return read_coco(coco, images, skip_crowds=skip_crowds)
    if image_folder and any(named_as_mask):
        return pair_folders(image_folder, image_folder, void=void, background=background)
    raise InputError(
        f"No labelled images were found in {data or images or masks}.",
        "It should hold images/ and masks/, VOC's JPEGImages/ and SegmentationObject/, pairs like a.jpg and "
        "a_mask.png, or a COCO .json file. Or set both images and masks.",
    )


def _subfolders(folder: Path) -> dict[str, Path]:
    try:
        return {fold_name(child.name): child for child in folder.iterdir() if child.is_dir()}
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.", "Check the path.") from None


def _first(children: dict[str, Path], names: tuple[str, ...]) -> Path | None:
    return next((children[name] for name in names if name in children), None)


def _mask_folder(children: dict[str, Path]) -> Path | None:
    """annotations/ and labels/ often hold XML, JSON or text, and are then not it."""
    named = (children[name] for name in _MASK_FOLDERS if name in children)
    return next((folder for folder in named if list_images(folder, recursive=True)), None)


def _holds_only_splits(folder: Path) -> bool:
    """Beside other folders, train/ is a class or a video of trains."""
    if not folder.is_dir() or list_images(folder):
        return False
    return all(name in _SPLIT_FOLDERS or is_hidden(path.name) for name, path in _subfolders(folder).items())


def _voc_list(image_sets: Path) -> list[str] | None:
    listed = image_sets / "Segmentation" / "trainval.txt"
    if not listed.is_file():
        return None
    # A line is a name, which may have spaces, or a name and further columns.
    lines = [line.strip() for line in read_text(listed, 100_000_000).split("\n") if line.strip()]
    names = [Path(name) for line in lines for name in (line, line.split()[0])]
    return [name.stem if name.suffix.lower() in IMAGE_SUFFIXES else name.name for name in names]


def _coco_file(data: Path, children: dict[str, Path]) -> Path | None:
    folders = [data, children["annotations"]] if "annotations" in children else [data]
    files = sorted(
        path
        for folder in folders
        for path in folder.iterdir()
        if path.suffix.lower() == ".json" and not is_hidden(path.name)
    )
    if len(files) > 1:
        names = ", ".join(str(path.relative_to(data)) for path in files[:4]) + (", ..." if len(files) > 4 else "")
        raise InputError(f"{data} holds {len(files)} JSON files: {names}.", "Name the one COCO file to use.")
    return files[0] if files else None


def list_splits(options: LabelOptions) -> dict[str, Listing]:
    data = options.data
    train, val = find_splits(Source(data, options.images, options.masks))
    if data and (data / "trainannot").is_dir():
        train, val = (Source(None, data / name, data / f"{name}annot") for name in ("train", "val"))
    if options.val_data or options.val_images:
        val = Source(options.val_data, options.val_images, options.val_masks)
    return {split: list_dataset(*source) for split, source in (("train", train), ("val", val)) if source}
