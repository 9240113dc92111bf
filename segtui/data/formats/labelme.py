"""LabelMe: a JSON file of shapes for each image, beside it or in a folder of its own."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from segtui.data.formats.folders import image_folder, is_label_folder, subfolders
from segtui.data.formats.json_files import field, identifier, load_json, mentions
from segtui.data.formats.pairing import by_name
from segtui.data.formats.reader import Source, Splits
from segtui.data.images import list_files
from segtui.data.labels.fills import LINE_WIDTH, fill_labelme
from segtui.data.labels.listing import LabelledImage, Listing, Rle, Shape, check_size
from segtui.data.labels.shapes import Shapes, numbers, packed
from segtui.data.masks.coded import Marking
from segtui.data.names import fold_name, tidy_name
from segtui.data.rasters import list_rasters, open_raster
from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.units import some_names

_MAX_FILE_BYTES = 500_000_000  # the image may be inside it
_STROKES = ("line", "linestrip", "point", "points")
_NOT_OBJECTS = ("__ignore__", "_background_")
_SAVE_AGAIN = "Correct it, or open the image in LabelMe and save it again."


def read(source: Source) -> Splits | None:
    images = image_folder(source) or source.data
    named = [
        path
        for name, path in subfolders(source.data).items()
        if is_label_folder(name) or "json" in name or name == "labelme"
    ]
    for folder in [source.masks] if source.masks else [*named, images]:
        files = list_files(folder, (".json",), recursive=True) if images and folder and folder.is_dir() else []
        if images and folder and any(map(is_labelme, files[:20])):
            return {"train": _listing(images, folder, files)}
    return None


def is_labelme(path: Path) -> bool:
    return mentions(path, '"shapes"') and mentions(path, '"imagepath"', '"points"', '"imageheight"')


def _listing(images: Path, folder: Path, files: list[Path]) -> Listing:
    listing = Listing(str(folder), [], [], "labelme", images, folder)
    image_at = by_name(images, list_rasters(images), listing.problems)
    labelled: dict[Path, Path] = {}
    for key, path in by_name(folder, files, listing.problems).items():
        if key not in image_at and not is_labelme(path):
            continue
        try:
            document = load_json(path, _MAX_FILE_BYTES, _SAVE_AGAIN)
            if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
                raise InputError(f'{path} is not a LabelMe file: it has no "shapes" list.', _SAVE_AGAIN)
            # Files are often renamed in pairs, so the name counts for more than the path inside.
            named = Path(str(document.get("imagepath")).strip().replace("\\", "/"))
            image = image_at.get(key) or image_at.get((key[0], fold_name(named.stem))) or path.parent / named
            if not image.is_file():
                raise InputError(f'{path} names "{named}", which is not in {images}.', "Set images to their folder.")
            if labelled.setdefault(image, path) != path:
                raise InputError(f"{labelled[image]} and {path.name} both label {image.name}.", "Remove one.")
            shapes = _shapes(document, path, image, listing)
            listing.images.append(LabelledImage(image.resolve() if ".." in image.parts else image, shapes))
        except InputError as error:
            listing.problems.append(error)
    if left := [path.name for path in image_at.values() if path not in labelled]:
        listing.notes["unlabelled"] = f"Images that have no LabelMe file, and are left out: {some_names(left)}."
    return listing


def _shapes(document: dict[str, Any], path: Path, image: Path, listing: Listing) -> Shapes:
    size = open_raster(image).shape
    stated = (identifier(document.get("imageheight") or size[0]), identifier(document.get("imagewidth") or size[1]))
    check_size(image, (str(size[0]), str(size[1])), path, stated)
    shapes = Shapes(path, size)
    objects: dict[tuple[str, object], list[Rle]] = {}
    for place, shape in enumerate(document["shapes"]):
        try:
            if not (label := tidy_name(str(field(shape, "label")))):
                raise ValueError('has no "label"')
            kind, group = fold_name(str(shape.get("shape_type") or "polygon")), str(shape.get("group_id")).strip()
            if (mask := _drawn(kind, shape, size)).area:
                rle = packed(mask)
                shapes.layers.append(Shape(Marking(name=label), rle))
                objects.setdefault((label, place if group in ("None", "") else group), []).append(rle)
            else:
                listing.empty_annotations += 1
                listing.notes["empty-annotations"] = f"Shapes that cover no pixel are left out, as in {path.name}."
        except ValueError as error:
            raise InputError(f"{path}: shapes[{place}] {error}.", _SAVE_AGAIN) from None
        if kind in _STROKES:
            listing.notes["strokes"] = f"Lines and points, as in {path.name}, are drawn {LINE_WIDTH} pixels wide."
    for (label, _), parts in objects.items():
        shapes.drawn.append(Shape(Marking(name=label), coco_mask.merge(parts), crowd=label in _NOT_OBJECTS))
    return shapes


def _drawn(kind: str, shape: dict[str, Any], size: tuple[int, int]) -> RunMask:
    flat = numbers(field(shape, "points"), kind)
    if len(flat) % 2 or not len(flat) or np.abs(flat).max() > 4 * max(size):
        raise ValueError(f"has points that are not pairs of x and y near its {size[1]}x{size[0]} image")
    points = flat.reshape(-1, 2)
    if kind != "mask":
        return fill_labelme(kind, points, size)
    try:
        patch = Image.open(io.BytesIO(base64.b64decode(field(shape, "mask"))), formats=["PNG"]).convert("L")
    except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("has a mask that is not a PNG in base64") from None
    canvas = Image.new("L", size[::-1])
    canvas.paste(patch, (int(points[0, 0]), int(points[0, 1])))
    return RunMask.from_array(np.asarray(canvas))
