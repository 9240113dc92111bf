"""A dataset whose layout the user has named, with a pattern for its images and one for its masks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from segtui.config.patterns import has_marks, mark_names, plain_length, readings
from segtui.data.formats.folders import children, image_folder, numbers_objects, split_in
from segtui.data.formats.reader import Source, Splits
from segtui.data.images import is_predicted, natural_key
from segtui.data.labels.class_masks import ClassMasks
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.data.rasters.storage import dicom_files
from segtui.errors import InputError

Marks = Mapping[str, str]
Found = dict[Path, list[Marks]]  # files, each with the ways in which it fits a pattern
Children = Callable[[Path], Sequence[Path]]


def is_pattern(place: Path | None) -> bool:
    return place is not None and has_marks(place) and not place.exists()


def read(source: Source) -> Splits:
    """A folder that is given beside a pattern stands for the files in it, each named for its case."""
    images, masks = source.images or image_folder(Source(source.data)) or source.data, source.masks
    if images is None or masks is None or masks.is_file():
        raise InputError(f"images is the pattern {images}, which goes with mask files.", "Set masks to a pattern too.")
    images, masks = (place if is_pattern(place) else place / "{case}.*" for place in (images, masks))
    return pair(images, masks)


def find(pattern: Path, children_of: Children = children) -> Found:
    """The ending `.*` is that of any image or volume."""
    root = _root(pattern)
    *folders, last = pattern.relative_to(root).parts
    any_suffix = last.endswith(".*")

    def inside(found: Found, part: str, files: bool) -> Iterator[tuple[Path, list[Marks]]]:
        for folder, ways in found.items():
            for path in children_of(folder):
                name = raster_stem(path) if files and any_suffix else path.name
                fits: list[Marks] = [marks for known in ways for marks in readings(part, name, known)]
                if fits and (_is_image(path) if files else not is_predicted(path)):
                    yield path, fits

    found: Found = {root: [{}]}
    for part in folders:
        found = dict(inside(found, part, files=False))
    return dict(inside(found, last.removesuffix(".*"), files=True))


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(RASTER_SUFFIXES) or bool(dicom_files(path, 1))


def pair(images: Path, masks: Path, children_of: Children = children) -> Splits:
    """An image and a mask belong together when every mark but {class} and {channel} has the same value in both."""
    shared = _shared_marks(images, masks)
    image_files, mask_files = _files(images, masks, children_of)

    def key(marks: Marks) -> tuple[str, ...]:
        return tuple(re.sub(r"^0+(?=[0-9]+$)", "", fold_name(marks[name])) for name in shared)

    cases: dict[tuple[str, ...], dict[Path, Marks]] = {}
    for path, ways in image_files.items():
        cases.setdefault(key(ways[0]), {})[path] = ways[0]
    channels = {frozenset(fold_name(marks.get("channel", "")) for marks in own.values()) for own in cases.values()}
    if len(channels) > 1:
        sets = " and ".join(f"({', '.join(sorted(own))})" for own in list(channels)[:2])
        raise InputError(f"The cases do not all have the same channels: {sets}.", "Give every case the same files.")
    labels: dict[tuple[str, ...], dict[Path, Marks]] = {own: {} for own in cases}
    problems = []
    for path, ways in mask_files.items():
        if marks := next((marks for marks in ways if key(marks) in cases), None):
            labels[key(marks)][path] = marks
        else:
            problems.append(InputError(f"{path} has no image that fits {images}.", "Correct the patterns."))

    root, split_of = _root(images), _splits(image_files, _root(images))
    of_objects = numbers_objects(f"{masks.parent.name}/{masks.name}")
    splits = {
        split: Listing(str(root), [], [], "masks", root, _root(masks), numbers_objects=of_objects)
        for split in sorted(set(split_of.values()), key="test".__eq__)
    }
    next(iter(splits.values())).problems += problems
    for own, files in cases.items():
        listing = splits[split_of[next(iter(files))]]
        try:
            listing.images.append(_case(files, labels[own], images, masks))
        except InputError as problem:
            listing.problems.append(problem)
    return splits


def _shared_marks(images: Path, masks: Path) -> list[str]:
    ours, theirs = set(mark_names(images)) - {"channel"}, set(mark_names(masks)) - {"class"}
    if odd := ours ^ theirs:
        raise InputError(
            f"images and masks must have the same marks, but {{{min(odd)}}} is not in both, or is in the wrong one.",
            "Only masks may have {class}, and only images {channel}. Write * for any other part that one side lacks.",
        )
    return sorted(ours)


def _files(images: Path, masks: Path, children_of: Children) -> tuple[Found, Found]:
    """One pattern may fit the other's files too, as {case}.png fits a_mask.png. The more exact one has them."""
    image_files, mask_files = find(images, children_of), find(masks, children_of)
    for option, pattern, found in (("images", images, image_files), ("masks", masks, mask_files)):
        if not found:
            advice = "A pattern starts in the dataset's folder, and ends as the files do, or in .* for any ending."
            raise InputError(f"{option}: no image or volume fits {pattern}.", advice)
    if "class" in mark_names(masks) or plain_length(masks) >= plain_length(images):
        image_files = {path: ways for path, ways in image_files.items() if path not in mask_files}
    else:
        mask_files = {path: ways for path, ways in mask_files.items() if path not in image_files}
    if not (image_files and mask_files):
        raise InputError(f"{images} and {masks} fit the same files.", "Make the two patterns differ.")
    return image_files, mask_files


def _splits(images: Found, root: Path) -> dict[Path, str]:
    """By {split}, or else by folders such as train/ and val/, if every image is in one and they are not all alike."""
    found = {}
    for path, (marks, *_) in images.items():
        words = [marks["split"]] if "split" in marks else path.relative_to(root).parent.parts
        found[path] = next((part[0] for word in words if (part := split_in(fold_name(word)))), "")
        if "split" in marks and not found[path]:
            message = f'{path} has "{marks["split"]}" for {{split}}, which is none of train, val and test.'
            raise InputError(message, "Name the splits with images, masks, val_images and val_masks.")
    is_split = all(found.values()) and len(set(found.values())) > 1
    return found if is_split else dict.fromkeys(found, "train")


def _case(images: Mapping[Path, Marks], labels: Mapping[Path, Marks], pattern: Path, masks: Path) -> LabelledImage:
    first, *more = sorted(images, key=lambda path: natural_key(images[path].get("channel", "")))
    for files, mark in ((images, "channel"), (labels, "class")):
        seen: dict[str, Path] = {}
        for path, marks in files.items():
            if (other := seen.setdefault(fold_name(marks.get(mark, "")), path)) != path:
                message = f"{other} and {path} both fit the pattern, as one and the same case."
                raise InputError(message, f"Make it tell them apart: with plain text, {{{mark}}} or one more mark.")
    if not labels:
        raise NoLabels(f"{first} has no mask that fits {masks}.", "Give it one.")
    # Plain text stays in the name, as the word in patient{case} says what a group is. A folder of one case names it.
    folder, stem = first.parent.relative_to(_root(pattern)), raster_stem(first)
    if more:
        name = "/".join(value for mark, value in images[first].items() if mark != "channel")
    else:
        name = (folder / stem if mark_names(pattern.name) else folder).as_posix()
    if "class" not in mark_names(masks):
        return LabelledImage(first, MaskFile(next(iter(labels))), tuple(more), name)
    return LabelledImage(first, ClassMasks({marks["class"]: path for path, marks in labels.items()}), tuple(more), name)


def _root(pattern: Path) -> Path:
    """The folder above the first mark."""
    return next(folder for folder in pattern.parents if not is_pattern(folder))
