"""Cityscapes: leftImg8bit/ and gtFine/, with several label files for each image that differ in their endings."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from segtui.data.formats.folders import split_called, subfolders
from segtui.data.formats.reader import Source, Splits
from segtui.data.images import list_images
from segtui.data.labels.class_tables import listed
from segtui.data.labels.listing import LabelledImage, Labels, Listing, NoLabels
from segtui.data.labels.mask_files import ClassesAndObjects, MaskFile

_FIRST_INSTANCE = 1000  # an object's id is 1000 times its class, plus its number
_ARCHIVES = ("leftimg8bit_", "gtfine_", "gtcoarse", "imgsfine")  # each unpacks into a folder of its own
_NAMES = (
    "unlabeled,ego vehicle,rectification border,out of roi,static,dynamic,ground,road,sidewalk,parking,rail track,"
    "building,wall,fence,guard rail,bridge,tunnel,pole,polegroup,traffic light,traffic sign,vegetation,terrain,sky,"
    "person,rider,car,truck,bus,caravan,trailer,train,motorcycle,bicycle"
)
_SCORED = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)


def read(source: Source) -> Splits | None:
    named = subfolders(source.data)
    outer = [path for name, path in named.items() if name.startswith(_ARCHIVES)]
    named = {name: path for folder in outer for name, path in subfolders(folder).items()} | named
    images = source.images or named.get("leftimg8bit")
    labels = source.masks or named.get("gtfine") or named.get("gtcoarse")
    if images is None or labels is None or not {"gtfine", "gtcoarse"} & {part.lower() for part in labels.parts[-3:]}:
        return None
    image_parts, label_parts = (
        {split: path for name, path in subfolders(folder).items() if (split := split_called(name))}
        for folder in (images, labels)
    )
    parts = [split for split in ("train", "val") if split in image_parts and split in label_parts]
    splits: Splits = {split: _listing(image_parts[split], label_parts[split]) for split in parts}
    splits = splits or {"train": _listing(images, labels)}
    first = next(iter(splits.values()))
    if parts and "test" in label_parts:
        first.passed_over[label_parts["test"]] = "Cityscapes does not publish the test labels"
    if "gtcoarse" in named and labels == named.get("gtfine"):
        first.passed_over[named["gtcoarse"]] = "gtFine has finer labels"
    return splits


def _listing(images: Path, labels: Path) -> Listing:
    listing = Listing(str(images), [], [], "cityscapes", images, labels)
    files: dict[str, dict[str, Path]] = {}
    for path in list_images(labels, recursive=True):
        frame, _, kind = path.stem.lower().rpartition("_")
        files.setdefault(frame.removesuffix("_gtfine").removesuffix("_gtcoarse"), {})[kind] = path
    kind = "labelids" if any("labelids" in kinds for kinds in files.values()) else "labeltrainids"
    names = _NAMES.split(",")
    # The benchmark scores 19 classes. In labelTrainIds the others are 255 already.
    void = tuple(number for number in range(len(names)) if number not in _SCORED) if kind == "labelids" else (255,)
    table = listed("Cityscapes", names if kind == "labelids" else [names[n] for n in _SCORED], suggestion=True)
    listing.table = replace(table, ignored=void)
    for image in list_images(images, recursive=True):
        kinds = files.get(image.stem.lower().removesuffix("_leftimg8bit"), {})
        if kind not in kinds:
            listing.problems.append(NoLabels(f"{image} has no labelIds file in {labels}.", "Add it."))
            continue
        classes = MaskFile(kinds[kind], exact=True)
        found: Labels = classes
        if "instanceids" in kinds:
            found = ClassesAndObjects(classes, replace(classes, path=kinds["instanceids"]), _FIRST_INSTANCE)
        listing.images.append(LabelledImage(image, found))
    return listing
