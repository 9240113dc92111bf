"""A dataset whose layout the user has named, with a pattern for its images and one for its masks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from segtui.config.patterns import has_marks, mark_names, plain_length, readings
from segtui.data.formats.folders import children, image_folder, numbers_objects, split_called
from segtui.data.formats.reader import Source, Splits
from segtui.data.images import is_predicted, natural_key
from segtui.data.labels.class_masks import ClassMasks
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels
from segtui.data.labels.mask_files import MaskFile
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.errors import InputError

Marks = Mapping[str, str]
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


def find(pattern: Path, children_of: Children = children) -> dict[Path, list[Marks]]:
    """The files that fit, each with the ways in which it does. The ending `.*` is that of any image or volume."""
    root = _root(pattern)
    *folders, last = pattern.relative_to(root).parts
    any_suffix = last.endswith(".*")

    def inside(found: Mapping[Path, list[Marks]], part: str, files: bool) -> Iterator[tuple[Path, list[Marks]]]:
        for folder, ways in found.items():
            for path in children_of(folder):
                name = raster_stem(path) if files and any_suffix else path.name
                fits: list[Marks] = [marks for known in ways for marks in readings(part, name, known)]
                fits = [marks for marks in fits if _split_of(marks)]
                if fits and (path.name.lower().endswith(RASTER_SUFFIXES) if files else not is_predicted(path)):
                    yield path, fits

    found: dict[Path, list[Marks]] = {root: [{}]}
    for part in folders:
        found = dict(inside(found, part, files=False))
    return dict(inside(found, last.removesuffix(".*"), files=True))


def pair(images: Path, masks: Path, children_of: Children = children) -> Splits:
    """An image and a mask belong together when every mark but {class} and {channel} has the same value in both."""
    shared = [name for name in mark_names(images) if name != "channel"]
    if odd := set(shared) ^ set(mark_names(masks)) - {"class"} or {"class"} & set(shared):
        raise InputError(
            f"images and masks must have the same marks, but {{{min(odd)}}} is not in both, or is in the wrong one.",
            "Only masks may have {class}, and only images {channel}. Write * for any other part that one side lacks.",
        )
    mask_files, image_files = find(masks, children_of), find(images, children_of)
    for option, pattern, found in (("images", images, image_files), ("masks", masks, mask_files)):
        if not found:
            raise InputError(f"{option}: no image or volume fits {pattern}.", "A mark stands for part of one name.")

    def key(marks: Marks) -> tuple[str, ...]:
        return tuple(fold_name(marks[name]) for name in shared)

    # One pattern may fit the other's files too, as {case}.png fits a_mask.png. The more exact one has them.
    if "class" in mark_names(masks) or plain_length(masks) >= plain_length(images):
        image_files = {path: ways for path, ways in image_files.items() if path not in mask_files}
    else:
        mask_files = {path: ways for path, ways in mask_files.items() if path not in image_files}
    if not (image_files and mask_files):
        raise InputError(f"{images} and {masks} fit the same files.", "Make the two patterns differ.")
    cases: dict[tuple[str, ...], dict[Path, Marks]] = {}
    for path, ways in image_files.items():
        cases.setdefault(key(ways[0]), {})[path] = ways[0]
    labels: dict[tuple[str, ...], dict[Path, Marks]] = {own: {} for own in cases}
    root, of_objects = _root(images), numbers_objects(f"{masks.parent.name}/{masks.name}")
    splits: Splits = defaultdict(
        lambda: Listing(str(root), [], [], "masks", root, _root(masks), numbers_objects=of_objects)
    )
    for path, ways in mask_files.items():
        if marks := next((marks for marks in ways if key(marks) in cases), None):
            labels[key(marks)][path] = marks
        else:
            problem = InputError(
                f"{path} has no image that fits {images}.", "Correct the patterns, or remove the mask."
            )
            splits[_split_of(ways[0])].problems.append(problem)
    channels = {frozenset(fold_name(marks.get("channel", "")) for marks in own.values()) for own in cases.values()}
    if len(channels) > 1:
        sets = " and ".join(f"({', '.join(sorted(own))})" for own in list(channels)[:2])
        raise InputError(f"The cases do not all have the same channels: {sets}.", "Give every case the same files.")
    for own, files in cases.items():
        listing = splits[_split_of(next(iter(files.values())))]
        try:
            listing.images.append(_case(files, labels[own], masks, root))
        except InputError as problem:
            listing.problems.append(problem)
    return dict(splits)


def _split_of(marks: Marks) -> str:
    """Empty where {split} stands for a word that is none."""
    return split_called(fold_name(marks.get("split", "train"))) or ""


def _case(images: Mapping[Path, Marks], labels: Mapping[Path, Marks], masks: Path, root: Path) -> LabelledImage:
    first, *more = sorted(images, key=lambda path: natural_key(images[path].get("channel", "")))
    for files, mark in ((images, "channel"), (labels, "class")):
        seen: dict[str, Path] = {}
        for path, marks in files.items():
            if (other := seen.setdefault(fold_name(marks.get(mark, "")), path)) != path:
                message = f"{other} and {path} both fit the pattern, as one and the same case."
                raise InputError(message, f"Make it tell them apart: with plain text, {{{mark}}} or one more mark.")
    if not labels:
        raise NoLabels(f"{first} has no mask that fits {masks}.", "Give it one.")
    values = [value for mark, value in images[first].items() if mark not in ("split", "channel")]
    name = values[0] if len(values) == 1 else (first.parent.relative_to(root) / raster_stem(first)).as_posix()
    if "class" not in mark_names(masks):
        return LabelledImage(first, MaskFile(next(iter(labels))), tuple(more), name)
    return LabelledImage(first, ClassMasks({marks["class"]: path for path, marks in labels.items()}), tuple(more), name)


def _root(pattern: Path) -> Path:
    """The folder above the first mark."""
    return next(folder for folder in pattern.parents if not is_pattern(folder))
