"""Ultralytics' semantic datasets: a data.yaml whose labels are masks, in a folder that mirrors images/."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from segtui.data.formats.pairing import by_name
from segtui.data.formats.yolo_yaml import DataYaml, in_place_of_images
from segtui.data.labels.class_tables import ClassTable, NamedClass
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters, raster_stem
from segtui.errors import InputError

_VOID = 255


def describes_masks(described: DataYaml, images: Sequence[Path]) -> bool:
    """For a file that names no folder of masks. It may be left over from polygons, so masks/ must fit its classes."""
    try:
        found = list_masks(described, images[:1]).images if images else []
        values = {marking.value for item in found for marking in MaskFile(item.labels.path).coded().markings.values()}
    except InputError:
        return bool(described.label_mapping())
    return bool(found) and (bool(described.label_mapping()) or values <= {0, 1, _VOID, *described.names()})


def list_masks(described: DataYaml, images: Sequence[Path]) -> Listing:
    name, mapping = described.masks_folder or "masks", described.label_mapping()
    renumbered = tuple((value, -1 if number is None else number) for value, number in mapping.items())
    listing = Listing(str(described.path), [], [], "yolo" if mapping or described.masks_folder else "masks")
    listing.files, listing.table = [described.path], _table(described)
    masks = {}
    for folder in dict.fromkeys(image.parent for image in images):
        if (labels := in_place_of_images(folder, name)) is None:
            raise InputError(f"{folder} has no masks.", f"They go in {name}/, beside images/.")
        listing.label_source = listing.label_source or labels
        masks[folder] = by_name(labels, list_rasters(labels, recursive=False), listing.problems)
    for image in images:
        if mask := masks[image.parent].get((".", fold_name(raster_stem(image)))):
            listing.images.append(LabelledImage(image, MaskFile(mask, exact=bool(mapping), renumbered=renumbered)))
        else:
            listing.problems.append(NoLabels(f"{image} has no mask in {name}/.", "Add one of the same name."))
    return listing


def _table(described: DataYaml) -> ClassTable | None:
    """A lone class is the object, at 1. With two classes, 255 may be the white of a black-and-white mask."""
    names = described.names()
    if len(names) == 1:
        names = {0: "background", 1: next(iter(names.values()))}
    entries = tuple(NamedClass(name, number, values=(number,)) for number, name in names.items())
    ignored = (_VOID,) if len(names) > 2 and _VOID not in names else ()
    return ClassTable(str(described.path), entries, ignored=ignored) if names else None
