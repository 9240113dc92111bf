"""Which class of one list each class of another stands for: of a model and its labels, or of two datasets."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from segtui.data.classes import IGNORE, Class, default_colour, is_background, is_made_up
from segtui.data.instances import Instances
from segtui.data.names import fold_name
from segtui.data.rasters.header import strips
from segtui.errors import InputError, did_you_mean
from segtui.units import some_names

MOST_NAMED = 12


@dataclass(frozen=True)
class ClassMatch:
    classes: tuple[Class, ...]  # the dataset's, and where it has no name for one, the name that is predicted
    ids: Mapping[int, int]  # predicted id to labelled id
    foreign: Sequence[Class]  # predicted classes that stand for none of the dataset's
    notes: Sequence[str]  # what was assumed

    def translated(self, labels: np.ndarray) -> np.ndarray:
        """Changes a map of predicted ids into labelled ids, in place."""
        table = np.full(np.iinfo(np.uint16).max + 1, IGNORE, np.int16)
        table[list(self.ids)] = list(self.ids.values())
        for rows in strips(labels.shape):
            labels[rows] = table[labels[rows]]
        return labels

    def objects(self, found: Instances) -> Instances:
        """Those of a class that the labels have, with its labelled id."""
        known = found.take(np.isin(found.class_ids, list(self.ids)))
        return replace(known, class_ids=np.array([self.ids[one] for one in known.class_ids.tolist()], np.int64))


def match_classes(predicted: Sequence[Class], labelled: Sequence[Class], pairs: Mapping[str, str]) -> ClassMatch:
    """By `pairs`, then by name, and by id only where one side has no name. Unlike names never match."""
    ids = {_find(a, predicted, "predicted").id: _find(b, labelled, "labelled").id for a, b in pairs.items()}
    by_name = {name_key(one.name): one for one in labelled if _is_colour(one.name) or not is_made_up(one.name)}
    moved, unchecked, named = [], [], {}
    for one in predicted:
        if one.id not in ids and (twin := by_name.get(name_key(one.name))):
            ids[one.id] = twin.id
            moved += [f"{one.name} ({one.id} is {twin.id} in the labels)"] * (one.id != twin.id)
    free = {one.id: one for one in labelled if one.id not in ids.values()}
    ours, theirs = _lone_object(predicted), _lone_object(labelled)
    binary = bool(ours and theirs)
    for one in [one for one in predicted if one.id not in ids]:
        twin = free.get(theirs.id if theirs and one == ours else one.id)
        if twin and _may_be_one(one.name, twin.name, binary):
            ids[one.id] = twin.id
            better = one if is_made_up(twin.name) and not is_made_up(one.name) else twin
            named[twin.id] = replace(twin, name=better.name, regions=better.regions)
            if not binary and is_made_up(one.name) != is_made_up(twin.name):
                unchecked.append(f"{one.id} ({better.name})")
    notes = [f"Classes are matched by name, as their ids differ: {some_names(moved, MOST_NAMED)}."] * bool(moved)
    if unchecked:
        notes.append(
            f"Only one side names these classes, so they are matched by id alone: {some_names(unchecked, MOST_NAMED)}."
        )
    classes = tuple(named.get(one.id, one) for one in labelled)
    return ClassMatch(classes, ids, [one for one in predicted if one.id not in ids], notes)


def join_classes(known: Sequence[Class], more: Sequence[Class]) -> ClassMatch:
    """The known classes keep their ids. Any other is added, with its own id and colour where those are free."""
    both_have_object = all(any(one.name == "object" for one in side) for side in (known, more))
    if not both_have_object and not (_lone_object(known) and _lone_object(more)):
        known, more = _by_value(known, more), _by_value(more, known)
    match = match_classes(more, known, {"object": "object"} if both_have_object else {})
    classes, ids = {one.id: one for one in match.classes}, dict(match.ids)
    taken = {*classes, *(one.id for one in match.foreign)}
    free = (number for number in itertools.count(1) if number not in taken)
    for one in match.foreign:
        ids[one.id] = number = next(free) if one.id in classes else one.id
        is_used = one.colour in [other.colour for other in classes.values()]
        name = f"class {number}" if is_numbered(one.name) else one.name
        classes[number] = replace(one, id=number, name=name, colour=default_colour(number) if is_used else one.colour)
    return ClassMatch(tuple(classes[number] for number in sorted(classes)), ids, (), match.notes)


def renamed(classes: Sequence[Class], renames: Mapping[str, str]) -> tuple[Class, ...]:
    """With the names that they have been given since. `renames` goes by `name_key`."""
    own = {name_key(one.name) for one in classes}
    free = {former: name for former, name in renames.items() if name_key(name) not in own}
    return tuple(replace(one, name=free.get(name_key(one.name), one.name)) for one in classes)


def _by_value(classes: Sequence[Class], others: Sequence[Class]) -> list[Class]:
    """The "object" of masks with two values is the class of its value, where the other side has only values too."""
    numbered = {one.id: one.name for one in others if is_numbered(one.name)}
    return [replace(one, name=numbered.get(one.id, one.name)) if one.name == "object" else one for one in classes]


def listed(classes: Iterable[Class]) -> str:
    return some_names([one.name if is_numbered(one.name) else f"{one.name} ({one.id})" for one in classes], MOST_NAMED)


def name_key(name: str) -> str:
    return "background" if is_background(name) else re.sub(r"[\s_-]+", " ", fold_name(name))


def is_numbered(name: str) -> bool:
    return is_made_up(name) and name.startswith("class")


def _is_colour(name: str) -> bool:
    return is_made_up(name) and name.startswith("#")


def _lone_object(classes: Sequence[Class]) -> Class | None:
    objects = [one for one in classes if not is_background(one.name)]
    return objects[0] if len(objects) == 1 else None


def _may_be_one(predicted: str, labelled: str, binary: bool) -> bool:
    """The lone "object" of black-and-white masks is not simply whichever of many classes has its id."""
    if not binary and (predicted == "object") != (labelled == "object"):
        return False
    if not binary and _is_colour(predicted) and _is_colour(labelled):
        return False
    return is_made_up(predicted) or is_made_up(labelled)


def _find(name: str, classes: Sequence[Class], side: str) -> Class:
    for one in classes:
        if name_key(name) == name_key(one.name) or name == str(one.id):
            return one
    near = did_you_mean(name, [one.name for one in classes])
    raise InputError(f'class_map has "{name}", which is no {side} class.', near or f"They are {listed(classes)}.")
