"""One mask file for each object, as in the 2018 Data Science Bowl; and a folder for each image or patient."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.formats import mask_folders
from segtui.data.formats.folders import image_folder, is_label_folder, subfolders
from segtui.data.formats.reader import Settings, Source, Splits
from segtui.data.labels.listing import Contents, Instance, LabelledImage, Labels, Listing
from segtui.data.labels.mask_files import object_ids
from segtui.data.labels.shapes import Shapes, encode
from segtui.data.masks.coded import CodedMask, Shade, read_coded
from segtui.data.names import fold_name
from segtui.data.rasters import Raster, list_rasters, open_raster, raster_stem
from segtui.data.rasters.recent import recent
from segtui.errors import InputError

_CLASS_NAME = re.compile(r"([^\W\d_]{3,}(?:[-_ ][^\W\d_]+)*)(?:[-_ ]?\d+)?")


@dataclass(frozen=True, slots=True)
class InstanceFiles:
    path: Path  # their folder
    files: tuple[tuple[Path, str], ...]  # each with the name of its class
    shape: tuple[int, int] = (0, 0)  # of the image, once it is fitted

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        image, _ = Shapes(self.path, image.shape).fitted(image)
        return image, [replace(self, shape=image.shape)]

    def coded(self, *, exact: bool = False) -> CodedMask:
        return self._shapes().coded()

    def instances(self) -> list[Instance]:
        return self._shapes().instances()

    def object_shades(self) -> list[Shade]:
        return self._shapes().object_shades()

    def contents(self) -> Contents:
        return self._shapes().contents()

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        return self._shapes().masks(ids)

    def _shapes(self) -> Shapes:
        return recent("instances", self.path, self, self._read)

    def _read(self) -> Shapes:
        shapes = Shapes(self.path, self.shape)
        for path, name in self.files:
            coded = read_coded(open_raster(path, slot="labels"))
            if (size := coded.codes.shape) != self.shape:
                message = f"{path} is {size[1]}x{size[0]}, but its image is {self.shape[1]}x{self.shape[0]}."
                raise InputError(message, "Make the labels at the size of the image: they are never resized to fit.")
            if inside := {code: 1 for code, number in object_ids(coded).items() if number > 0}:
                mask = coded.translated(dict.fromkeys(coded.shades, 0) | inside, np.uint8)
                shapes.add(Shade(name=name), encode(mask)["counts"])
        return shapes


def read(source: Source, settings: Settings) -> Splits | None:
    """images/a.png with masks/a/*.png."""
    images = image_folder(source)
    named = [path for name, path in subfolders(source.data).items() if is_label_folder(name)]
    for masks in [source.masks] if source.masks else named:
        if images is None or not (folders := subfolders(masks)) or list_rasters(masks, recursive=False):
            continue
        stems = {path: fold_name(raster_stem(path)) for path in list_rasters(images, recursive=False)}
        if any(stem in folders for stem in stems.values()):
            if not source.masks and len(rivals := [path for path in named if list_rasters(path)]) > 1:
                raise mask_folders.refuse_to_choose(images, rivals)
            listing = _listing({path: folders[stem] for path, stem in stems.items() if stem in folders}, images, masks)
            listing.problems += [
                InputError(f"{path} has no folder of masks in {masks}.", "Add one, which may be empty.")
                for path, stem in stems.items()
                if stem not in folders
            ]
            return {"train": listing}
    return None


def read_sample_folders(source: Source, settings: Settings) -> Splits | None:
    """a/images/a.png with a/masks/*.png. Where such a folder has several images, each has one mask."""
    data, folders = source.data, list(subfolders(source.data).values())
    if data is None or source.images or source.masks or not folders:
        return None
    found = {}
    for folder in folders:
        images = image_folder(Source(folder))
        if not images or not (masks := [path for name, path in subfolders(folder).items() if is_label_folder(name)]):
            continue
        if len(masks := [path for path in masks if list_rasters(path)] or masks[:1]) > 1:
            raise mask_folders.refuse_to_choose(images, masks)
        found[folder] = list_rasters(images), masks[0]
    if all(len(files) == 1 for files, _ in found.values()) and any(len(list_rasters(m)) > 1 for _, m in found.values()):
        listing = _listing({files[0]: masks for files, masks in found.values()}, data, data)
    elif len(found) > 1 and (parts := [one["train"] for f in found if (one := mask_folders.read(Source(f), settings))]):
        listed, problems = [i for part in parts for i in part.images], [p for part in parts for p in part.problems]
        listing = Listing(str(data), listed, problems, "masks", data, data)
    else:
        return None
    listing.passed_over |= {folder: "it does not hold images/ and masks/" for folder in folders if folder not in found}
    return {"train": listing}


def _listing(folders: Mapping[Path, Path], root: Path, labels: Path) -> Listing:
    """Files that are called dog_1.png and cat_1.png name their classes."""
    files = {image: list_rasters(folder) for image, folder in folders.items()}
    matches = {path: _CLASS_NAME.fullmatch(raster_stem(path)) for found in files.values() for path in found}
    names = {path: match[1] for path, match in matches.items() if match}
    named = len(names) == len(matches) and 1 < len(set(names.values())) < len(names)
    images = [
        LabelledImage(image, InstanceFiles(folders[image], tuple((p, names[p] if named else "object") for p in found)))
        for image, found in files.items()
    ]
    return Listing(str(labels), images, [], "instance-files", root, labels)
