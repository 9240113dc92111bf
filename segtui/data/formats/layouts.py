"""Recognises how a labelled dataset is laid out on disk. This is the one way in to every format."""

from __future__ import annotations

from pathlib import Path

from segtui.config.labels import LabelOptions
from segtui.data.formats import cityscapes, coco, instance_files, labelme, mask_folders, nnunet, voc, yolo
from segtui.data.formats.class_files import find_class_file, is_own_class_file, read_class_file
from segtui.data.formats.folders import children, image_folder, is_label_folder, split_in, subfolders
from segtui.data.formats.reader import Reader, Settings, Source, Splits
from segtui.data.formats.splits import find_splits
from segtui.data.formats.unreadable import unreadable_format
from segtui.data.labels.listing import Listing, refuse
from segtui.data.masks.ids import Background
from segtui.data.names import fold_name
from segtui.errors import InputError

# These have marks of their own, and know their own splits.
_WHOLE_DATASETS: tuple[Reader, ...] = (nnunet.read, cityscapes.read, voc.read, yolo.read_described)
# These are tried on each split, in this order.
_PARTS: tuple[Reader, ...] = (
    instance_files.read,
    mask_folders.read,
    mask_folders.read_one_folder,
    labelme.read,
    coco.read,
    yolo.read_folders,
    instance_files.read_sample_folders,
)
_NAMED_BY_THEMSELVES = ("coco", "yolo", "labelme", "nnunet", "decathlon", "trimaps", "instance-files")


def list_splits(options: LabelOptions, settings: Settings | None = None) -> Splits:
    """The listing of each split. Quick, because no picture is decoded yet."""
    settings = settings or Settings()
    splits = _list(Source(options.data, options.images, options.masks), settings)
    if options.val_data or options.val_images:
        given = _list(Source(options.val_data, options.val_images, options.val_masks), settings)
        if "val" in splits:
            splits["train"].passed_over[splits["val"].root or Path(splits["val"].source)] = "held-out data was given"
        splits["val"] = given.get("val", given["train"])
    if (test := splits.get("test")) and (test.problems or settings.for_objects):
        why = test.problems[0].message if test.problems else "it is the test split"
        splits["train"].passed_over[test.root or Path(test.source)] = why
        del splits["test"]
    refuse("The data", [problem for listing in splits.values() for problem in listing.problems])
    if not options.classes and (options.ignore or not settings.for_objects):
        for split, listing in splits.items():
            _name_classes(listing, (split == "val" and options.val_data) or options.data)
    return {split: splits[split] for split in ("train", "val", "test") if split in splits}


def list_dataset(
    data: Path | None,
    images: Path | None = None,
    masks: Path | None = None,
    *,
    void: bool = True,
    background: Background = "auto",
    skip_crowds: bool = True,
) -> Listing:
    """The objects of a dataset folder or file, or of its training split. `images` and `masks` name its folders."""
    return _list(Source(data, images, masks), Settings(void, background, skip_crowds, for_objects=True))["train"]


def _list(source: Source, settings: Settings) -> Splits:
    for path in source:
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist.", "Check the path.")
    splits = _read(source, settings)
    if splits is None:
        place = source.masks or source.data or source.images
        raise (place and unreadable_format(place)) or InputError(
            f"No labelled images were found in {place}.",
            "It should hold images/ and masks/, pairs like a.jpg and a_mask.png, or a dataset in the layout of COCO, "
            "YOLO, LabelMe, VOC, Cityscapes or nnU-Net. Or set both images and masks.",
        )
    if "train" not in splits:  # a dataset that is published only to be scored on
        splits["train"] = splits.pop("val" if "val" in splits else "test")
    return splits


def _read(source: Source, settings: Settings) -> Splits | None:
    found = _first_reading(_WHOLE_DATASETS, source, settings) or _read_splits(source, settings)
    found = found or _first_reading(_PARTS, source, settings)
    if found:
        _note_other_labels(source, found)
        return found
    inner = list(subfolders(source.data).values())
    if len(inner) == 1 and not inner[0].is_symlink() and not image_folder(source):  # as an archive unpacks
        return _read(source._replace(data=inner[0]), settings)
    return None


def _first_reading(readers: tuple[Reader, ...], source: Source, settings: Settings) -> Splits | None:
    """A reading with problems gives way to a clean one in another format, unless it found a folder of masks."""
    first = None
    for read in readers:
        try:
            found = read(source, settings)
        except InputError:
            if first is None:
                raise
            continue
        if found and (read is not mask_folders.read_one_folder or not found["train"].problems):
            return found
        first = first or found
    return first


def _read_splits(source: Source, settings: Settings) -> Splits | None:
    sources, passed = find_splits(source)
    splits: Splits = {}
    unlabelled = []
    for split, part in sources.items():
        place = part.data or part.images or Path()
        try:
            found = _read(part, settings)
        except InputError as error:
            if split != "test":
                raise
            passed[place] = error.message
            continue
        if found and len(found) == 1:
            splits[split] = next(iter(found.values()))
        elif split == "test":
            passed[place] = "it has no labels"
        else:
            unlabelled.append(place)
    if splits and unlabelled:
        raise unreadable_format(unlabelled[0]) or InputError(
            f"No labelled images were found in {unlabelled[0]}.", "Lay it out like the other split, or remove it."
        )
    for listing in splits.values():
        listing.passed_over |= passed
    return splits or None


def _note_other_labels(source: Source, splits: Splits) -> None:
    """Labels in a second format are named, as they might have been the ones that were meant."""
    listings = list(splits.values())
    first = listings[0]
    used = [path for one in listings for path in (one.root, one.label_source, *one.files, *one.passed_over) if path]
    if source.masks or first.format in ("labelme", "coco"):
        return
    for path in children(source.data):
        if any(one.is_relative_to(path) for one in used):
            continue
        inside = children(path)[:20] if is_label_folder(fold_name(path.name)) else []
        if any(one.suffix.lower() == ".json" and coco.is_coco(one) for one in (path, *inside)) or (
            inside and all(one.suffix.lower() in (".txt", ".json") for one in inside)
        ):
            first.passed_over[path] = f"the labels in {first.label_source} come first"
            first.notes["other-labels"] = (
                f"The labels are read from {first.label_source}, but {path} seems to hold labels too. "
                f"To read those, set masks to it."
            )


def _name_classes(listing: Listing, data: Path | None) -> None:
    """From a class file in the labels' folder, or above it within the dataset."""
    labels = listing.label_source
    if labels is None:
        return
    top = data if data and data.is_dir() and labels.is_relative_to(data) else labels.parent
    if split_in(fold_name(top.name)) or split_in(fold_name(labels.name)):
        top = top.parent if top == data or top == labels.parent else top
    folders = [folder for folder in (labels, *labels.parents) if folder.is_relative_to(top)]
    path = find_class_file(folders)
    if path and (listing.format not in _NAMED_BY_THEMSELVES or is_own_class_file(path)) and not listing.numbers_objects:
        if table := read_class_file(path):
            listing.table = table
            listing.files.append(path)
        else:
            listing.passed_over[path] = "it is not a list or table of classes"
