"""One mask file for each object: in a folder for each image, or numbered after the image's name."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from segtui.data.formats.folders import image_folder, is_label_folder, refuse_to_choose, subfolders
from segtui.data.formats.pairing import files_of
from segtui.data.formats.reader import Source, Splits
from segtui.data.labels.listing import LabelledImage, Labels, Listing, NoLabels, Rle, Shape, check_size
from segtui.data.labels.shapes import Shapes
from segtui.data.masks.coded import Marking
from segtui.data.masks.ids import object_ids
from segtui.data.masks.reading import read_coded
from segtui.data.names import fold_name
from segtui.data.rasters import Raster, list_rasters, open_raster, raster_stem
from segtui.errors import InputError

_MOST_RATERS = 10
_CLASS_NAME = re.compile(r"([^\W\d_]{3,}(?:[-_ ][^\W\d_]+)*)(?:[-_ ]?\d+)?")
_NUMBERED = re.compile(r"[-_. ](?:mask|(?:[^\W\d_]+[-_ ]?)?[0-9]+)")  # after the image's name


@dataclass(frozen=True, slots=True)
class InstanceFiles:
    path: Path  # their folder, or the first of them
    files: tuple[tuple[Path, str], ...]  # each with the name of its class

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        """The files are decoded once, here, and kept as shapes."""
        shapes = Shapes(self.path, image.shape)
        fitted = shapes.fitted(image)
        for path, name in self.files:
            coded = read_coded(open_raster(path, slot="labels"))
            check_size(image.path, shapes.shape, path, coded.codes.shape)
            inside = coded.translated({code: number > 0 for code, number in object_ids(coded).items()}, np.uint8)
            if inside.any():
                shapes.drawn.append(Shape(Marking(name=name), coco_mask.encode(np.asfortranarray(inside))))
        self._refuse_two_opinions([one.rle for one in shapes.drawn])
        return fitted

    def _refuse_two_opinions(self, masks: Sequence[Rle]) -> None:
        """Files that all mark much the same pixels are several people's labels of one object."""
        if 1 < len(masks) <= _MOST_RATERS and coco_mask.iou(masks, masks, [0] * len(masks)).min() > 0.5:
            first, second = (path for path, _ in self.files[:2])
            raise InputError(
                f"{first} and {second.name} mark nearly the same pixels, so they can't be two objects.",
                "If they are two people's labels, choose one with a pattern, as in masks='masks/{case}_rater1.png'.",
            )


def read(source: Source) -> Splits | None:
    """images/a.png with masks/a/*.png."""
    images = image_folder(source)
    named = [path for name, path in subfolders(source.data).items() if is_label_folder(name)]
    for masks in [source.masks] if source.masks else named:
        if images is None or not (folders := subfolders(masks)) or list_rasters(masks, recursive=False):
            continue
        stems = {path: fold_name(raster_stem(path)) for path in list_rasters(images, recursive=False)}
        if any(stem in folders for stem in stems.values()):
            if not source.masks and len(rivals := [path for path in named if list_rasters(path)]) > 1:
                raise refuse_to_choose(images, rivals)
            listing = list_folders(
                {path: folders[stem] for path, stem in stems.items() if stem in folders}, images, masks
            )
            listing.problems += [
                NoLabels(f"{path} has no folder of masks in {masks}.", "Add one, which may be empty.")
                for path, stem in stems.items()
                if stem not in folders
            ]
            return {"train": listing}
    return None


def pair_numbered(images: Path, masks: Path) -> Listing | None:
    """a.png with a_1.png and a_2.png, or with a_mask.png and a_mask_1.png. None unless every mask is named so."""
    image_files, mask_files = files_of(images, masks, numbered=True)
    image_at = {(path.parent.relative_to(images), fold_name(raster_stem(path))): path for path in image_files}
    files: dict[Path, dict[Path, str]] = {}
    for path in mask_files:
        folder, stem = path.parent.relative_to(masks), fold_name(raster_stem(path))
        cuts = (cut for cut in range(len(stem), 0, -1) if (folder, stem[:cut]) in image_at)
        if (cut := next((cut for cut in cuts if _NUMBERED.fullmatch(stem[cut:])), None)) is None:
            return None
        files.setdefault(image_at[folder, stem[:cut]], {})[path] = stem[cut + 1 :]
    several = next((list(found) for found in files.values() if len(found) > 1), None)
    if several is None or len(image_at) < len(image_files):
        return None
    listing = _listing({image: (next(iter(found)), found) for image, found in files.items()}, images, masks)
    listing.notes["numbered-files"] = (
        f"Masks such as {several[0].name} and {several[1].name} are read as separate objects of one image. If each "
        "marks a class, give masks a pattern with {class}."
    )
    listing.problems += [
        NoLabels(f"{path} has no mask in {masks}.", "Give it one, which may be empty.")
        for path in image_files
        if path not in files
    ]
    return listing


def list_folders(folders: Mapping[Path, Path], root: Path, labels: Path) -> Listing:
    """For each image and the folder of its objects."""
    files = {image: (folder, {p: raster_stem(p) for p in list_rasters(folder)}) for image, folder in folders.items()}
    return _listing(files, root, labels)


def _listing(files: Mapping[Path, tuple[Path, Mapping[Path, str]]], root: Path, labels: Path) -> Listing:
    """For each image, where its labels are, and what each file is called. dog_1 and cat_1 name their classes."""
    matches = {path: _CLASS_NAME.fullmatch(called) for _, found in files.values() for path, called in found.items()}
    names = {path: match[1] for path, match in matches.items() if match}
    named = len(names) == len(matches) and 1 < len(set(names.values())) < len(names)
    images = [
        LabelledImage(image, InstanceFiles(place, tuple((path, names[path] if named else "object") for path in found)))
        for image, (place, found) in files.items()
    ]
    return Listing(str(labels), images, [], "instance-files", root, labels)
