"""What looks wrong with a dataset that could be read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from segtui.data.classes import is_made_up
from segtui.data.dataset.case import Case, class_pixels, slices_of
from segtui.data.dataset.dataset import Dataset
from segtui.data.dataset.groups import USUAL, group_of
from segtui.errors import InputError
from segtui.units import some_names

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}

_SPECK = 10  # pixels for each image that has the class
_IF_NOT_TRAINED = "A model can't learn what it never sees."
_IF_NOT_SCORED = "Its scores can't show whether a model finds them."


def find_warnings(dataset: Dataset) -> dict[str, str]:
    """Messages by key, the gravest first."""
    found = {key: str(problem) for key, problem in dataset.mapping.problems.items()}
    if problem := why_untrainable(dataset):
        found["untrainable"] = str(problem)
    for check in (_copies, _groups, _missing_classes, _specks, _depths, _blurred):
        found |= dict(check(dataset))
    for listing in dataset.listings.values():
        found = found | listing.notes | found
    for number, listings in enumerate(dataset.later, 2):
        found |= {f"{key}-{number}": note for listing in listings.values() for key, note in listing.notes.items()}
    return found | dict(dataset.mapping.notes)


def all_alike(cases: Sequence[Case]) -> bool:
    """Whether there is nothing to tell apart. Cells that fill their images are one class, but many objects."""
    return len(class_pixels(cases)) < 2 and all(one.objects < 2 for case in cases for one in case.counts)


def why_untrainable(dataset: Dataset) -> InputError | None:
    source, present = dataset.listings["train"].source, class_pixels(dataset.train)
    if all_alike(dataset.train):
        names = [f"{one.name} ({one.id})" for one in dataset.classes if one.id in present]
        found = f"only one class, {names[0]}" if names else "no labelled pixel"
        return InputError(
            f"{source} has {found}, so a model has nothing to tell apart.",
            "Check that the masks are not empty, and that ignore leaves at least two classes, the background included.",
        )
    if not dataset.val and len({case.group for case in dataset.train}) == 1:
        if dataset.grouping and len(dataset.train) > 1:
            message = f"All of {source} is one group, {dataset.train[0].group}, so nothing can be held out."
            return InputError(message, "Add another patient or video, or set val_data, or group_by=none.")
        what = "volume" if dataset.train[0].raster.is_stack else "image"
        copied = " and copies of it" if len(dataset.train) > 1 else ""
        return InputError(
            f"{source} has only one {what}{copied}, so nothing can be held out to score a model on.",
            f"Add more {what}s, cut this one into parts, or set val_data.",
        )
    return None


def _copies(dataset: Dataset) -> Iterator[tuple[str, str]]:
    for exact, key, what in (
        (True, "duplicates", "The same image is"),
        (False, "near-duplicates", "Nearly the same image is"),
    ):
        if groups := [one for one in dataset.copies if one.exact == exact and len(one.splits) > 1]:
            first = dict(reversed(groups[0].members))
            example = " and ".join(f"{first[split]} ({SPLIT_NAMES[split]})" for split in groups[0].splits)
            yield key, f"{what} in more than one split {_times(len(groups))}{example}. That flatters the scores."
    if groups := [one for one in dataset.copies if one.exact and len(one.splits) == 1]:
        example = " and ".join(name for _, name in groups[0].members[:2])
        yield "repeats", f"An image is repeated within a split {_times(len(groups))}{example}."


def _groups(dataset: Dataset) -> Iterator[tuple[str, str]]:
    if not (grouping := dataset.grouping):
        return
    if grouping in USUAL and not dataset.val:
        found = f"By their names, the cases come from {len(dataset.groups):,} patients, videos or other groups"
        effect = "Whole groups are held out and resampled. Set group_by to a regular expression, or to none, to choose."
        yield "groups", f"{found}: {some_names(dataset.groups)}. {effect}"
    trained = {group_of(case.name, grouping) for case in dataset.train}
    others = dict.fromkeys(group_of(case.name, grouping) for case in dataset.cases[len(dataset.train) :])
    if grouping.certain and (shared := [group for group in others if group and group in trained]):
        message = f"Groups that are in the training split and in another: {some_names(shared)}."
        yield "shared-groups", f"{message} That flatters the scores. If they only share a name, set group_by=none."


def _times(count: int) -> str:
    return "once: " if count == 1 else f"{count:,} times, such as "


def _missing_classes(dataset: Dataset) -> Iterator[tuple[str, str]]:
    present = {split: class_pixels(cases).keys() for split, cases in dataset.splits.items()}
    anywhere = {number for found in present.values() for number in found}
    if unused := [one.name for one in dataset.classes if one.id not in anywhere]:
        yield "unused-classes", f"Named, but in no label: {some_names(unused)}."
    for split, found in present.items():
        if missing := [one.name for one in dataset.classes if one.id in anywhere and one.id not in found]:
            effect = _IF_NOT_TRAINED if split == "train" else _IF_NOT_SCORED
            message = f"Missing from the {SPLIT_NAMES[split]} split: {some_names(missing)}. {effect}"
            yield f"missing-from-{split}", message


def _specks(dataset: Dataset) -> Iterator[tuple[str, str]]:
    slices = slices_of(dataset.cases)
    pixels, images = class_pixels(slices), Counter(number for one in slices for number in one.pixels)
    unnamed = [one for one in dataset.classes if is_made_up(one.name) and len(dataset.classes) > 2]
    if specks := [one for one in unnamed if pixels[one.id] < _SPECK * images[one.id]]:
        example = next(one.labels.path for one in slices if specks[0].id in one.pixels)
        found = f"Classes of only a few pixels, as a soft brush leaves: {some_names([one.name for one in specks])}."
        advice = "Each counts in the mean IoU, so list them in ignore if they are slips."
        yield "specks", f"{found} One is in {example}. {advice}"


def _depths(dataset: Dataset) -> Iterator[tuple[str, str]]:
    examples = {case.raster.dtype == "uint8": case.path.name for case in dataset.cases}
    if len(examples) > 1 and set(dataset.intensity.ways) != {"each"}:
        found = f"Some images have 8 bits, as {examples[True]} does, and others more, as {examples[False]} does."
        yield "depths", f"{found} The two kinds are scaled separately, so the same thing may differ in brightness."


def _blurred(dataset: Dataset) -> Iterator[tuple[str, str]]:
    if blurred := [one.labels.path for one in slices_of(dataset.cases) if one.counts.recovered]:
        found = f"Masks blurred by JPEG or smooth resizing: {len(blurred)}, such as {blurred[0].name}."
        effect = "Their objects were recovered by colour, and the smallest may be lost."
        yield "blurred-masks", f"{found} {effect} PNG resized with nearest-neighbour is exact."
