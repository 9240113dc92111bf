"""YOLO segmentation: a text file of polygons for each image, with or without a data.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from segtui.config.text import read_text
from segtui.data.formats import yolo_semantic
from segtui.data.formats.class_files import is_class_file
from segtui.data.formats.folders import image_folder, is_label_folder, subfolders
from segtui.data.formats.reader import Source, Splits
from segtui.data.formats.yolo_yaml import DataYaml, find_yaml, in_place_of_images, nearby_names
from segtui.data.images import list_files
from segtui.data.labels.class_tables import drawn_table, whole_number
from segtui.data.labels.fills import fill_yolo
from segtui.data.labels.listing import LabelledImage, Listing, Shape, passing_over_test
from segtui.data.labels.shapes import Shapes, numbers, packed
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, open_raster, raster_stem
from segtui.errors import InputError
from segtui.units import some_names

_MAX_FILE_BYTES = 100_000_000
_A_LINE = "A line is a class number and then x y pairs, as fractions of the image's width and height."

_Polygons = list[tuple[int, np.ndarray]]


def read_described(source: Source) -> Splits | None:
    """The splits that a data.yaml names."""
    if source.masks or source.images or source.data is None or (path := find_yaml(source.data)) is None:
        return None
    described = DataYaml(path)
    parts, passed = described.splits()
    labels = {split: _beside(images) for split, images in parts.items()}
    has_polygons = any(labels.get("train", {}).values())
    has_masks = described.masks_folder is not None or (
        not has_polygons and yolo_semantic.describes_masks(described, parts.get("train", []))
    )
    if source.data.is_dir() and not (has_polygons or (has_masks and "train" in parts)):  # it may be a leftover
        return None
    if "train" not in parts:
        raise InputError(f"{path} names no train images that can be found.", "Correct its path and train entries.")
    splits = {}
    for split, found in labels.items():
        with passing_over_test(split, path.parent / split, passed):
            if has_masks:
                splits[split] = yolo_semantic.list_masks(described, parts[split])
            else:
                splits[split] = _listing(str(path), found, described.names(), path)
    splits["train"].passed_over |= passed
    return splits


def read_folders(source: Source) -> Splits | None:
    """images/ with labels/, or text files beside their images."""
    images = image_folder(source) or source.data
    if images is None or not images.is_dir():
        return None
    named = [path for name, path in subfolders(source.data).items() if is_label_folder(name) or name == "yolo"]
    for folder in [source.masks] if source.masks else [*named, images]:
        if not folder.is_dir() or not (texts := _texts(folder, recursive=True)):
            continue
        stems = {
            path: fold_name(str(path.parent.relative_to(images) / raster_stem(path))) for path in list_rasters(images)
        }
        if any(stem in texts for stem in stems.values()):
            listing = _listing(
                str(folder), {path: texts.get(stem) for path, stem in stems.items()}, *nearby_names(folder)
            )
            listing.root, listing.label_source = images, folder
            return {"train": listing}
    return None


def is_yolo(path: Path) -> bool:
    try:
        return re.match(r"\s*[0-9]+\s+[0-9.]+\s", read_text(path, _MAX_FILE_BYTES)) is not None
    except InputError:
        return False


def _texts(folder: Path, *, recursive: bool) -> dict[str, Path]:
    files = list_files(folder, (".txt",), recursive) if folder.is_dir() else []
    return {fold_name(str(path.relative_to(folder))[:-4]): path for path in files if not is_class_file(path)}


def _beside(images: Sequence[Path]) -> dict[Path, Path | None]:
    """The label file of each image: in labels/ in place of the last images/ of its path, or else beside it."""
    texts = {}
    for folder in {path.parent for path in images}:
        texts[folder] = _texts(in_place_of_images(folder, "labels") or folder, recursive=False)
    return {path: texts[path.parent].get(fold_name(raster_stem(path))) for path in images}


def _listing(
    source: str, labels: Mapping[Path, Path | None], names: Mapping[int, str], named_in: Path | None
) -> Listing:
    first = next(filter(None, labels.values()), None)
    if first is None:
        raise InputError(f"{next(iter(labels)).parent} has no label files.", "They go in labels/, beside images/.")
    listing = Listing(source, [], [], "yolo", label_source=first.parent, files=[named_in] if named_in else [])
    drawn, with_boxes = {}, []
    for image, path in labels.items():
        try:
            polygons = _polygons(path, names, named_in) if path else []
            if polygons is None:
                with_boxes.append(path)
            else:
                size = open_raster(image).shape
                drawn[image] = size, [(n, packed(fill_yolo(xy, size))) for n, xy in polygons]
        except InputError as error:
            listing.problems.append(error)
    if with_boxes and not any(polygons for _, polygons in drawn.values()):
        raise InputError(
            f"{with_boxes[0]} holds YOLO boxes, which have no outlines, so segtui can't read them as masks.",
            "Export the labels as YOLO segmentation, with polygons.",
        )
    used = sorted({number for _, polygons in drawn.values() for number, _ in polygons})
    categories = {str(n): (n, names.get(n)) for n in names or used}
    listing.table, markings = drawn_table(str(named_in or source), categories, from_zero=True)
    for image, (size, filled) in drawn.items():
        shapes = [Shape(markings[str(number)], rle) for number, rle in filled if coco_mask.area(rle)]
        listing.empty_annotations += len(filled) - len(shapes)
        listing.images.append(LabelledImage(image, Shapes(labels[image] or image, size, shapes)))
    if not names:
        listing.notes["no-names"] = "No data.yaml or classes.txt names the classes. Set classes to name them."
    if with_boxes:
        shown = some_names([path.name for path in with_boxes if path])
        listing.notes["boxes"] = f"Images that have a box among their polygons, and are left out: {shown}."
    if bare := [image.name for image, path in labels.items() if path is None]:
        listing.notes["unlabelled"] = (
            f"Images without a label file, which YOLO takes for background: {some_names(bare)}."
        )
    if orphans := _without_images(labels):
        listing.notes["no-image"] = f"Label files whose image is missing: {some_names(orphans)}."
    return listing


def _without_images(labels: Mapping[Path, Path | None]) -> list[str]:
    orphans = []
    for folder, images in {path.parent: image.parent for image, path in labels.items() if path}.items():
        stems = {fold_name(raster_stem(path)) for path in list_rasters(images, recursive=False)}
        orphans += [p.name for stem, p in _texts(folder, recursive=False).items() if stem not in stems and is_yolo(p)]
    return orphans


def _polygons(path: Path, names: Mapping[int, str], named_in: Path | None) -> _Polygons | None:
    """None if one of the lines is a box."""
    polygons = []
    for place, line in enumerate(read_text(path, _MAX_FILE_BYTES).split("\n"), start=1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            number, points = whole_number(words[0]), numbers(words[1:], "polygon")
            if number is None:
                raise ValueError(f'starts with "{words[0][:40]}", which is not a class number')
            if len(points) in (4, 5):
                return None
            if len(points) < 6 or len(points) % 2:
                raise ValueError(f"has {len(points)} coordinates")
            if points.min() < -0.5 or points.max() > 1.5:
                raise ValueError(f"has the coordinate {points[np.abs(points).argmax()]:g}")
        except ValueError as error:
            raise InputError(f"{path}, line {place} {error}.", _A_LINE) from None
        if names and number not in names:
            known = some_names(list(map(str, names)), 12)
            message = f"{path}, line {place} has class {number}, but {named_in} names only {known}."
            raise InputError(message, "Add its name. YOLO counts classes from 0.")
        polygons.append((number, points.reshape(-1, 2)))
    return polygons
