"""Recognises how a labelled dataset is laid out on disk."""

from __future__ import annotations

from pathlib import Path

from segtui.config.text import read_text
from segtui.data.coco import read_coco
from segtui.data.images import is_hidden, list_images
from segtui.data.labels import Listing, fold_name
from segtui.data.mask_folders import is_named_as_mask, pair_folders
from segtui.errors import InputError

# In order of preference, and in any letter case.
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages", "frames")
_MASK_FOLDERS = (
    *("masks", "mask", "segmentationobject", "segmentationclass", "annotations", "labels", "label"),
    *("segmentations", "gt", "groundtruth", "ground_truth"),
)
_TRAIN_FOLDERS = ("train", "training")
_VAL_FOLDERS = ("val", "valid", "validation")


def find_splits(data: Path) -> tuple[Path, Path | None]:
    """`data` itself, or its train/ and val/ when it holds those in place of images."""
    children = _subfolders(data) if data.is_dir() else {}
    train = _first(children, _TRAIN_FOLDERS)
    if train is None or _first(children, _IMAGE_FOLDERS):
        return data, None
    return train, _first(children, _VAL_FOLDERS)


def list_dataset(
    data: Path | None,
    images: Path | None = None,
    masks: Path | None = None,
    *,
    void: bool = True,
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
    mask_folder = masks or next(
        (children[name] for name in _MASK_FOLDERS if name in children and list_images(children[name], True)), None
    )
    if image_folder and mask_folder:
        only = _voc_list(children["imagesets"]) if "imagesets" in children and masks is None else None
        return pair_folders(image_folder, mask_folder, void=void, only=only)
    if data is not None and (coco := _coco_file(data, children)):
        return read_coco(coco, images, skip_crowds=skip_crowds)
    if image_folder and any(map(is_named_as_mask, list_images(image_folder))):
        return pair_folders(image_folder, image_folder, void=void)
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


def _voc_list(image_sets: Path) -> list[str] | None:
    listed = image_sets / "Segmentation" / "trainval.txt"
    return read_text(listed, 100_000_000).split() if listed.is_file() else None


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
