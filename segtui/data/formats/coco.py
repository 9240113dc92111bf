"""COCO JSON with polygons or RLE, as COCO itself, Roboflow and CVAT write it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from segtui.data.formats.class_files import is_class_file
from segtui.data.formats.folders import children, split_in, subfolders
from segtui.data.formats.image_finder import ImageFinder
from segtui.data.formats.json_files import field, identifier, load_json, mentions
from segtui.data.formats.reader import Source, Splits
from segtui.data.formats.unreadable import unreadable_format
from segtui.data.images import MAX_PIXELS
from segtui.data.labels.class_tables import drawn_table, whole_number
from segtui.data.labels.listing import LabelledImage, Listing, Shape, passing_over_test
from segtui.data.labels.shapes import Shapes, compress, numbers
from segtui.data.masks.coded import Marking
from segtui.data.names import fold_name
from segtui.data.rasters import open_raster
from segtui.errors import InputError
from segtui.units import some_names

MAX_FILE_BYTES = 4_000_000_000

_EXPORT_AGAIN = "Correct it, or export the labels again as COCO instance segmentation."


def read(source: Source) -> Splits | None:
    place = source.masks or source.data
    if place is None:
        return None
    if not place.is_dir():
        if place.suffix.lower() != ".json" and (error := unreadable_format(place)):
            raise error
        return {"train": read_coco(place, source.images)}
    files = _json_files(place)
    likely = [path for path in files if is_coco(path)]
    likely = [path for path in likely if path.name.lower().startswith("instances_")] or likely
    if not likely:
        return None
    by_split = {part[0]: path for path in likely if (part := split_in(fold_name(path.stem)))}
    if len(likely) > 1 and len(by_split) < len(likely):
        names = some_names([str(path.relative_to(place)) for path in likely])
        raise InputError(f"{place} holds {len(likely)} JSON files: {names}.", "Name the one COCO file to use.")
    chosen = by_split if len(likely) > 1 else {"train": likely[0]}
    splits, passed = {}, {path: "it is not a file of COCO instances" for path in files if path not in likely}
    for split, path in chosen.items():
        with passing_over_test(split, path, passed):
            splits[split] = read_coco(path, source.images)
    next(iter(splits.values())).passed_over |= passed
    return splits


def read_only_json(source: Source) -> Splits | None:
    """A folder's one JSON file, though it does not look like COCO: reading it says what is wrong with it."""
    place = source.masks or source.data
    if place is None or len(files := _json_files(place)) != 1 or unreadable_format(place):
        return None
    return {"train": read_coco(files[0], source.images)}


def _json_files(place: Path) -> list[Path]:
    folders = (place, subfolders(place).get("annotations"))
    files = [one for folder in folders for one in children(folder) if one.suffix.lower() == ".json"]
    return [path for path in files if not is_class_file(path)]


def is_coco(path: Path) -> bool:
    return mentions(path, '"annotations"', '"image_id"', '"file_name"')


def read_coco(path: Path, images: Path | None = None) -> Listing:
    """Lists the file's images with their shapes. Without `images` they are looked for in the usual places."""
    document = _parse(path)
    listing = Listing(str(path), [], [], "coco", images, path)
    finder = ImageFinder(_usual_folders(path, images))
    shapes_of: dict[str, Shapes | None] = {}
    for place, entry in enumerate(document["images"]):
        try:
            image_id = identifier(field(entry, "id"))
            if image_id in shapes_of:
                raise ValueError(f"repeats the id {image_id}")
            shapes_of[image_id] = None  # known, so that its annotations do not repeat the complaint
            image = finder.find(str(field(entry, "file_name")), path)
            shapes = shapes_of[image_id] = Shapes(path, _shape(entry, image))
            listing.images.append(LabelledImage(image, shapes, coco_id=image_id))
        except InputError as error:
            listing.problems.append(error)
        except ValueError as error:
            listing.problems.append(InputError(f"{path}: images[{place}] {error}.", _EXPORT_AGAIN))

    listing.table, listing.categories = drawn_table(str(path), _categories(document))
    for place, entry in enumerate(document["annotations"]):
        try:
            image_id = identifier(field(entry, "image_id"))
            if image_id not in shapes_of:
                raise ValueError(f"belongs to image {image_id}, which the file does not list")
            if (owner := shapes_of[image_id]) is not None:
                _add(entry, owner, listing.categories[identifier(entry.get("category_id"))], listing)
        except ValueError as error:
            listing.problems.append(InputError(f"{path}: annotations[{place}] {error}.", _EXPORT_AGAIN))
    if listing.empty_annotations:
        listing.notes["empty-annotations"] = (
            f"Annotations in {path.name} that have no outline, such as plain boxes: {listing.empty_annotations:,}. "
            "What they mark counts as background."
        )
    return listing


def _add(entry: dict[str, Any], owner: Shapes, marking: Marking, listing: Listing) -> None:
    crowd = fold_name(str(entry.get("iscrowd"))) in ("1", "1.0", "true")
    try:
        rle = compress(entry.get("segmentation"), owner.shape)
    except ValueError as error:
        if not crowd:
            raise
        listing.notes["bad-crowds"] = f"A crowd in {owner.path.name} is left out, as it {error}."
        return
    if rle:
        owner.drawn.append(Shape(marking, rle, crowd))
    else:
        listing.empty_annotations += not crowd


def _parse(path: Path) -> dict[str, Any]:
    document = load_json(path, MAX_FILE_BYTES, _EXPORT_AGAIN)
    for key in ("images", "annotations"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise unreadable_format(path) or InputError(
                f'{path} is not a COCO file: it has no "{key}" list.', _EXPORT_AGAIN
            )
    entries = [entry for entry in document["annotations"] if isinstance(entry, dict)]
    if not any(entry.get("segmentation") for entry in entries):
        for key, kind in (("segments_info", "panoptic labels"), ("bbox", "boxes without outlines")):
            if any(entry.get(key) for entry in entries):
                advice = "Export the labels as COCO instance segmentation, with polygons or RLE."
                raise InputError(f"{path} holds COCO {kind}, which segtui can't read.", advice)
    return document


def _categories(document: dict[str, Any]) -> dict[str, tuple[int | None, str | None]]:
    """The number and name of each category, and of each one that annotations use although it is not listed."""
    used = dict.fromkeys(identifier(one.get("category_id")) for one in document["annotations"] if isinstance(one, dict))
    given = document.get("categories")
    listed = [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []
    found: dict[str, tuple[int | None, str | None]] = {}
    for one in listed:
        key, name = identifier(one.get("id")), str(one.get("name") or "").strip()
        # Roboflow lists the project itself as category 0, the parent of all the others.
        is_parent = key == "0" and any(
            str(other.get("supercategory")).strip() == name for other in listed if other is not one
        )
        if key in used or not is_parent:
            found[key] = whole_number(key), name or None
    return found | {key: (whole_number(key), None) for key in used if key not in found}


def _shape(entry: dict[str, Any], image: Path) -> tuple[int, int]:
    if not entry.get("height") or not entry.get("width"):
        return open_raster(image).shape
    height, width = (int(side) for side in numbers([entry["height"], entry["width"]], "size")[[0, -1]])
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"is {width}x{height} pixels, where 1 to {MAX_PIXELS:,} are allowed")
    return height, width


def _usual_folders(path: Path, images: Path | None) -> list[Path]:
    """Beside the file, or beside its folder as in annotations/instances_train2017.json and train2017/."""
    subset = path.stem.removeprefix("instances_")
    # Not for labels.json, say: labels/ would hold masks under the names of the images.
    is_subset = subset != path.stem or subset.lower().startswith(("train", "val", "test"))
    if images:
        return [images, *([images / subset] if is_subset else [])]
    below = (*((subset, f"images/{subset}") if is_subset else ()), "", "images", "JPEGImages", "data")
    folders = [root / name for root in (path.parent, path.absolute().parent.parent) for name in below]
    return [folder for folder in folders if folder.is_dir()]
