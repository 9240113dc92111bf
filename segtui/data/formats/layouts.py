"""Recognises how a labelled dataset is laid out on disk. This is the one way in to every format."""

from __future__ import annotations

import os
from pathlib import Path

from segtui.config.labels import LabelOptions
from segtui.data.formats import (
    cityscapes,
    coco,
    instance_files,
    labelme,
    mask_folders,
    nnunet,
    patterns,
    sample_folders,
    segment_output,
    voc,
    yolo,
)
from segtui.data.formats.class_files import find_class_files, is_own_class_file, read_class_file
from segtui.data.formats.folders import children, holds_results, image_folder, is_label_folder, split_in, subfolders
from segtui.data.formats.label_folder import reader as label_folder
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.formats.reader import Reader, RivalFolders, Source, Splits, UnknownLayout, Unlabelled
from segtui.data.formats.split_lists import split_by_lists
from segtui.data.formats.splits import find_splits
from segtui.data.formats.suggestions import suggest_patterns
from segtui.data.formats.unreadable import unreadable_format
from segtui.data.images import is_predicted
from segtui.data.labels.listing import Listing, NoLabels, passing_over_test, refuse
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters
from segtui.errors import InputError

# These have marks of their own, and know their own splits.
_WHOLE_DATASETS: tuple[Reader, ...] = (
    *(label_folder.read, nnunet.read, cityscapes.read, voc.read, yolo.read_described, segment_output.read),
)
# These are tried on each split, in this order.
_PARTS: tuple[Reader, ...] = (
    instance_files.read,
    mask_folders.read,
    mask_folders.read_one_folder,
    labelme.read,
    coco.read,
    yolo.read_folders,
    sample_folders.read_nested,
    sample_folders.read_cases,
)
_NAMED_BY_THEMSELVES = ("coco", "yolo", "labelme", "nnunet", "decathlon", "trimaps", "instance-files", "segment")


def list_splits(options: LabelOptions) -> Splits:
    """The listing of each split. Quick, because no picture is decoded yet."""
    splits = _list(_source(options.data, options.images, options.masks), options.skip_unlabelled)
    if len(splits) == 1 and splits["train"].format == "masks":
        splits = split_by_lists(splits["train"], options.data)
    if options.val_data or options.val_images:
        given = _list(_held_out_source(options), options.skip_unlabelled, "val_")
        if "val" in splits:
            splits["train"].passed_over[splits["val"].root or Path(splits["val"].source)] = "held-out data was given"
        splits["val"] = given.get("val", given["train"])
    if (test := splits.get("test")) and test.problems:
        splits["train"].passed_over[test.root or Path(test.source)] = test.problems[0].message
        del splits["test"]
    refuse("The data", list(dict.fromkeys(problem for listing in splits.values() for problem in listing.problems)))
    if not options.classes:
        for split, listing in splits.items():
            _name_classes(listing, (split == "val" and options.val_data) or options.data)
    return {split: splits[split] for split in ("train", "val", "test") if split in splits}


def _source(data: Path | None, images: Path | None, masks: Path | None, within: Path | None = None) -> Source:
    """`images` and `masks` may be relative to the dataset."""
    root = data or within or Path()
    root = root.parent if root.is_file() else root
    return Source(data, *(place and Path(os.path.normpath(root / place)) for place in (images, masks)))


def _held_out_source(options: LabelOptions) -> Source:
    """The patterns of the training data serve for `val_data` too, if they fit it."""
    alike = _source(options.val_data, options.images, options.masks)
    is_relative = options.masks and not options.masks.is_absolute() and not (options.val_images or options.val_masks)
    if is_relative and alike.masks and patterns.is_pattern(alike.masks) and patterns.find(alike.masks):
        return alike
    return _source(options.val_data, options.val_images, options.val_masks, within=options.data)


def _list(source: Source, skip_unlabelled: bool, prefix: str = "") -> Splits:
    for path in source:
        if path is not None and not path.exists() and not patterns.is_pattern(path):
            raise InputError(f"{path} does not exist.", "Check the path.")
    try:
        splits = patterns.read(source) if any(map(patterns.is_pattern, source[1:])) else _recognise(source)
    except InputError as error:
        if LabelFolder.at(source.data):  # whose layout is not in doubt
            raise
        unnamed = isinstance(error, UnknownLayout | RivalFolders) and not source.masks
        if unnamed and (output := next(filter(segment_output.items_in, subfolders(source.data).values()), None)):
            advice = f"To take the masks that `segment` wrote to {output.name}/ as labels, set {prefix}masks={output}."
            raise InputError(error.message, f"{advice}\n{error.advice}") from None
        raise _with_patterns(error, source.data, prefix) from None
    if "train" not in splits:  # a dataset that is published only to be scored on
        splits["train"] = splits.pop("val" if "val" in splits else "test")
    for listing in splits.values() if skip_unlabelled else ():
        _skip_unlabelled(listing)
    return splits


def _recognise(source: Source) -> Splits:
    place = source.masks or source.data or source.images or Path()
    if (splits := _read(source)) is None:
        if not source.masks and (predicted := next(filter(is_predicted, children(place)), None)):
            raise Unlabelled(
                f"No labels were found in {place}, and {predicted.name}/ holds the masks of `segtui predict`.",
                f"To take those as labels, set masks={predicted}.",
            )
        raise unreadable_format(place) or UnknownLayout(
            f"No labelled images were found in {place}.",
            "It should hold images/ and masks/, pairs like a.jpg and a_mask.png, or a dataset in the layout of COCO, "
            "YOLO, LabelMe, VOC, Cityscapes or nnU-Net. Or set both images and masks, each to a folder or to a pattern "
            "such as images='{case}/ct.nii.gz' and masks='{case}/organs/{class}.nii.gz'.",
        )
    for split, listing in splits.items():
        unpaired = [problem for problem in listing.problems if not isinstance(problem, NoLabels)]
        if split != "test" and listing.format == "masks" and len(unpaired) > len(listing.images):
            try:
                refuse(listing.source, listing.problems)
            except InputError as error:
                unpaired_all = unreadable_format(place) or UnknownLayout(error.message, error.advice)
                raise error if listing.images else unpaired_all from None
    return splits


def _with_patterns(error: InputError, data: Path | None, prefix: str) -> InputError:
    try:
        lines = suggest_patterns(data, prefix) if data and data.is_dir() else []
    except InputError:  # a folder that can't be read
        return error
    if isinstance(error, RivalFolders):  # its own advice chooses one, so the only news is that they may be classes
        lines = [line for line in lines if "{class}" in line]
    if not lines:
        return error
    advice = "\n  ".join([f"Name its layout with {'one of these lines' if lines[1:] else 'these options'}:", *lines])
    if isinstance(error, UnknownLayout):
        return InputError(f"The layout of {data} is not one that segtui knows.", advice)
    return InputError(error.message, f"{error.advice}\n{advice}")


def _read(source: Source) -> Splits | None:
    found = _first_reading(_WHOLE_DATASETS, source) or _read_splits(source)
    found = found or _first_reading(_PARTS, source)
    if found:
        _note_other_labels(source, found)
        return found
    inner = list(subfolders(source.data).values())
    if len(inner) == 1 and not inner[0].is_symlink() and not image_folder(source):  # as an archive unpacks
        found = _read(source._replace(data=inner[0]))
    try:
        return found or coco.read_only_json(source)
    except InputError as error:
        raise UnknownLayout(error.message, error.advice) from None


def _first_reading(readers: tuple[Reader, ...], source: Source) -> Splits | None:
    """A reading with problems gives way to a clean one in another format, unless it found a folder of masks."""
    first = None
    for read in readers:
        try:
            found = read(source)
        except InputError:
            if first is None:
                raise
            continue
        if found and (read is not mask_folders.read_one_folder or not found["train"].problems):
            return found
        first = first or found
    return first


def _read_splits(source: Source) -> Splits | None:
    sources, passed = find_splits(source)
    splits: Splits = {}
    unlabelled = {}
    for split, part in sources.items():
        place = part.data or part.images or Path()
        with passing_over_test(split, place, passed):
            if (found := _read(part)) and len(found) == 1:
                splits[split] = next(iter(found.values()))
            elif split == "test":
                passed[place] = "it has no labels"
            else:
                unlabelled[split] = place
    if splits and "train" in unlabelled:
        raise unreadable_format(unlabelled["train"]) or UnknownLayout(
            f"No labelled images were found in {unlabelled['train']}.", "Lay it out like the other split, or remove it."
        )
    for listing in splits.values():
        listing.passed_over |= passed
        if val := unlabelled.get("val"):  # as a competition keeps its validation labels to itself
            listing.passed_over[val] = "it has no labels"
            listing.notes["unlabelled-split"] = f"No labels were found in {val}, so it is not used for validation."
    return splits or None


def _skip_unlabelled(listing: Listing) -> None:
    if skipped := [problem for problem in listing.problems if isinstance(problem, NoLabels)]:
        listing.problems = [problem for problem in listing.problems if not isinstance(problem, NoLabels)]
        listing.notes[f"unlabelled-{listing.source}"] = (
            f"Images without labels that are left out: {len(skipped):,}. For one, {skipped[0].message}"
        )


def _note_other_labels(source: Source, splits: Splits) -> None:
    """Labels in a second format are named, as they might have been the ones that were meant."""
    listings = list(splits.values())
    first = listings[0]
    used = [path for one in listings for path in (one.root, one.label_source, *one.files, *one.passed_over) if path]
    if source.masks:
        return
    used += [item.labels.path for one in listings for item in one.images[:1]]
    for path in children(source.data):
        if any(one.is_relative_to(path) for one in used):
            continue
        if is_predicted(path):
            first.passed_over[path] = "it is an output of predict"
        elif _holds_labels(path):
            first.passed_over[path] = f"the labels in {first.label_source} come first"
            first.notes["other-labels"] = (
                f"The labels are read from {first.label_source}, but {path} seems to hold labels too. "
                f"To read those, set masks to it."
            )


def _holds_labels(path: Path) -> bool:
    name = fold_name(path.name)
    inside = children(path)[:20] if is_label_folder(name) and not holds_results(name) else []
    return (
        any(one.suffix.lower() == ".json" and coco.is_coco(one) for one in (path, *inside))
        or any(one.suffix.lower() == ".json" and labelme.is_labelme(one) for one in inside)
        or any(one.suffix.lower() == ".txt" and yolo.is_yolo(one) for one in inside)
        or bool(inside and list_rasters(path))
    )


def _name_classes(listing: Listing, data: Path | None) -> None:
    """From a class file in the labels' folder, or above it within the dataset."""
    labels = listing.label_source
    if labels is None or listing.format == label_folder.FORMAT:
        return
    top = data if data and data.is_dir() and labels.is_relative_to(data) else labels.parent
    if split_in(fold_name(top.name)) or split_in(fold_name(labels.name)):
        top = top.parent if top == data or top == labels.parent else top
    folders = [folder for folder in (labels, *labels.parents) if folder.is_relative_to(top)]
    chosen = None
    for path in [] if listing.numbers_objects else find_class_files(folders):
        if listing.format in _NAMED_BY_THEMSELVES and not is_own_class_file(path):
            continue
        if chosen:
            listing.passed_over[path] = f"the classes in {chosen.name} come first"
        elif table := read_class_file(path):
            chosen, listing.table = path, table
            listing.files.append(path)
        else:
            listing.passed_over[path] = "it is not a list or table of classes"
            listing.notes["class-file"] = (
                f"{path} is not used: it does not give each class a name and a value or colour."
            )
