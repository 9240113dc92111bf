"""One mapping from what masks are marked with to class ids, decided for a whole dataset at once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from segtui.config.labels import HIGHEST_ID, Mark
from segtui.data.classes import (
    IGNORE,
    Class,
    Colour,
    background_ids,
    default_colour,
    format_colour,
    is_background,
    is_made_up,
)
from segtui.data.labels.class_tables import ClassTable, NamedClass
from segtui.data.labels.markings import marks_of
from segtui.data.masks.coded import UNCOVERED, Marking
from segtui.data.masks.palette import CREAM, VOC_IDS
from segtui.data.names import fold_name
from segtui.errors import InputError, did_you_mean

MOST_UNNAMED_CLASSES = 160

_WIDE_GAP = 32  # greys this far apart were chosen to be seen, so white is one more of them
_BLACK = (0, 0, 0)


@dataclass(frozen=True)
class ClassMapping:
    classes: tuple[Class, ...]
    ids: Mapping[Marking, int]  # a class id or IGNORE for every marking in the dataset
    numbers_objects: bool = False  # each marking but the background's is one object
    notes: Mapping[str, str] = field(default_factory=dict)  # what was assumed, by the key of its warning
    problems: Mapping[str, InputError] = field(default_factory=dict)  # why the classes can't be trusted

    @cached_property
    def backgrounds(self) -> set[int]:
        return background_ids(self.classes)

    def is_object(self, class_id: int) -> bool:
        return class_id != IGNORE and class_id not in self.backgrounds


def map_classes(
    masks: Sequence[tuple[Path, Mapping[Marking, int]]],
    table: ClassTable | None,
    *,
    ignore: Sequence[Mark] = (),
    objects: bool | None = None,
    known: Sequence[Class] = (),
    void: bool = True,
) -> ClassMapping:
    """For each label file and the pixels of each marking in it.

    `objects` says whether values number objects and not classes, if anybody has said. Colours and names that `table`
    does not number take their ids from `known`, a model's classes. Without `void`, 255 and VOC's cream colour are
    objects like any other.
    """
    return _Mapper(masks, table or ClassTable("", (), suggestion=True), ignore, objects, known, void).mapping()


class _Mapper:
    def __init__(
        self,
        masks: Sequence[tuple[Path, Mapping[Marking, int]]],
        table: ClassTable,
        ignore: Sequence[Mark],
        objects: bool | None,
        known: Sequence[Class],
        void: bool,
    ) -> None:
        self.table, self.known, self.asked, self.void = table, known, ignore, void
        self.ignore = {fold_name(mark) if isinstance(mark, str) else mark for mark in (*ignore, *table.ignored)}
        self.files: dict[Marking, Path] = {}
        for path, markings in masks:
            for marking in markings:
                self.files.setdefault(marking, path)
        self.marks = marks_of([marking for marking in self.files if marking.name is None], table)
        self.objects = objects if self.marks else False  # drawn shapes have names, and no values to read
        self.masks = [(path, {self.marks[one] for one in markings if one in self.marks}) for path, markings in masks]
        self.counts = masks
        self.pixels: Counter[int | Colour] = Counter()
        for _, markings in masks:
            for marking in markings.keys() & self.marks.keys():
                self.pixels[self.marks[marking]] += markings[marking]
        self.entries = {entry.id: entry for entry in table.entries}
        self.ids: dict[Marking, int] = {}
        self.notes: dict[str, str] = {}
        self.problems: dict[str, InputError] = {}
        self.unknown: list[tuple[str, Path]] = []

    def mapping(self) -> ClassMapping:
        self._map_pixels()
        self._map_names([marking for marking in self.files if marking.name is not None])
        if self.unknown and "unknown-class" not in self.problems:
            self._complain_of_unknown()
        dropped = {one.id for one in self.entries.values() if self._is_ignored_class(one)}
        self._note_idle_ignores()
        ids = {marking: IGNORE if number in dropped else number for marking, number in self.ids.items()}
        kept = sorted((set(ids.values()) if self.table.suggestion else {*self.entries}) - {IGNORE, *dropped})
        palette = {
            ids[marking]: marking.colour for marking in ids if marking.indexed and self.marks[marking] == marking.value
        }
        classes = tuple(
            Class(n, one.name, one.colour or palette.get(n) or default_colour(n), one.regions)
            for n, one in ((n, self.entries[n]) for n in kept)
        )
        if len({one.colour for one in classes}) < len(classes):  # a palette that was never filled in
            classes = tuple(replace(one, colour=default_colour(one.id)) for one in classes)
        return ClassMapping(classes, ids, bool(self.objects), self.notes, self.problems)

    def _map_pixels(self) -> None:
        ignored = {mark for marking, mark in self.marks.items() if self._is_ignored_marking(marking)}
        left = sorted(set(self.marks.values()) - ignored)
        if not self.objects:
            self._notice_objects(left)
        if self.objects:
            ids = self._objects(left)
        elif left and isinstance(left[0], tuple):
            ids = self._colours([mark for mark in left if isinstance(mark, tuple)])
        else:
            ids = self._values([mark for mark in left if isinstance(mark, int)])
        # ignore=1 has named the mask value 1, and not the class that 255 or an object's number has become.
        if 1 in ignored and (self.objects or ids.get(255) == 1):
            self.ignore.discard(1)
        self.ids |= {marking: ids.get(mark, IGNORE) for marking, mark in self.marks.items()}

    def _is_ignored_marking(self, marking: Marking) -> bool:
        mark = self.marks[marking]
        colour = mark if isinstance(mark, tuple) else marking.colour
        if mark in self.ignore or (colour and format_colour(colour) in self.ignore):
            return True
        declared = any(mark in one.values or mark in one.colours for one in self.table.entries)
        is_cream = self.void and colour == CREAM and mark in (255, CREAM)
        return not declared and (is_cream or (isinstance(mark, int) and mark < 0))

    def _is_ignored_class(self, entry: NamedClass) -> bool:
        return bool({entry.id, fold_name(entry.name), *map(format_colour, entry.colours)} & self.ignore)

    def _notice_objects(self, marks: Sequence[int | Colour]) -> None:
        """Masks that number their objects would give a class for every number."""
        advice = "If each one is an object, set mask_values=objects."
        too_high = [mark for mark in marks if isinstance(mark, int) and HIGHEST_ID < mark != 65535]
        if (len(marks) > max(MOST_UNNAMED_CLASSES, len(self.entries) + 1) and self.objects is None) or too_high:
            path, most = max(self.masks, key=lambda mask: len(mask[1]))
            kind = "colours" if isinstance(marks[0], tuple) else "values"
            found = f"the value {too_high[-1]}, above the highest class id" if too_high else f"{len(marks):,} {kind}"
            self.problems["too-many-classes"] = InputError(
                f"The masks have {found}, and {path} alone has {len(most):,} {kind}. These can hardly be classes.",
                f"{advice} If they were blurred, export them again as PNG, resized with nearest-neighbour. "
                "If they are classes after all, set mask_values=classes.",
            )
            self.objects = True

    def _objects(self, marks: Sequence[int | Colour]) -> dict[int | Colour, int]:
        names = [one.name for one in self.table.entries if not is_background(one.name)]
        name = names[-1] if 0 < len(self.table.entries) <= 2 and names else "object"
        self.entries = {0: NamedClass("background", 0), 1: NamedClass(name, 1)}
        top = 65535 if any(isinstance(mark, int) and mark > 255 for mark in marks) else 255
        others = [mark for mark in marks if mark not in (0, top)]
        void = self.void and top in marks and top - 1 not in marks
        void = void and any(top in found and not found.isdisjoint(others) for _, found in self.masks)
        if void:
            self._doubt_void(top, others, "mask_values=classes and ")
        return {mark: int(mark not in (0, _BLACK)) for mark in marks if not (void and mark == top)}

    def _values(self, values: list[int]) -> dict[int | Colour, int]:
        declared = {value: entry.id for entry in self.table.entries for value in entry.values}
        ids: dict[int | Colour, int] = {}
        if values and values[-1] in (255, 65535) and values[-1] not in declared:
            top, others = values[-1], [value for value in values[:-1] if value]
            if not others and len(self.entries) <= 2:
                return self._binary(top)
            if others and not self._is_one_more_grey(values):
                self._note_void(values.pop(), others)
        names = [entry.name for entry in self.table.entries]
        if self.table.in_order and len(names) == 1 and len(values) == 2 and values[0] == 0:
            return self._binary(values[1], values[1])
        if self.table.in_order and len(names) == len(values) and not set(values) <= declared.keys():
            self.entries = {value: NamedClass(name, value) for value, name in zip(values, names, strict=True)}
            pairs = ", ".join(f"{entry.id} is {entry.name}" for entry in self.entries.values())
            self.notes["class-order"] = f"The mask values have gaps, so the names go to them in order: {pairs}."
            return dict(zip(values, values, strict=True))
        for value in values:
            if value not in declared:
                unnamed = "background" if value == 0 and (len(values) == 2 or self._is_black(0)) else f"class {value}"
                only = len(values) == 2 and values[0] == 0 != value and not self.table.entries
                if not (value == 0 and self.table.entries and not self.table.in_order and 0 not in self.entries):
                    self._note_unknown(f"the value {value}", value)
                elif not self.table.suggestion:  # a table of the objects alone leaves 0 for the rest
                    unnamed = "background"
                declared[value] = self._add("object" if only else unnamed, value)
            ids[value] = declared[value]
        return ids

    def _is_black(self, index: int) -> bool:
        return Marking(index, _BLACK, indexed=True) in self.marks

    def _binary(self, top: int, number: int = 1) -> dict[int | Colour, int]:
        named = [one for one in self.entries.values() if one.id]
        if not named:
            lone = self.entries.get(0) if self.table.in_order else None
            name = lone.name if lone and not is_background(lone.name) else "object"
            self.entries = {0: self.entries[0]} if 0 in self.entries and name == "object" else {}
            named = [self.entries.setdefault(number, NamedClass(name, number))]
        self.entries.setdefault(0, NamedClass("background", 0))
        return {top: named[0].id} if 0 in self.ignore else {top: named[0].id, 0: 0}

    def _is_one_more_grey(self, values: list[int]) -> bool:
        scale = values[-1] // 255
        return len(values) > 2 and all(b - a >= _WIDE_GAP * scale for a, b in itertools.pairwise(values))

    def _note_void(self, top: int, others: Sequence[int | Colour]) -> None:
        if not self._doubt_void(top, others):
            self.notes["void"] = (
                f"{top} is read as unlabelled, in {sum(top in found for _, found in self.masks)} of {len(self.masks)} "
                f"masks. If it is a class, give it a name in classes. If not, ignore={top} hides this warning."
            )

    def _doubt_void(self, top: int, others: Sequence[int | Colour], also_set: str = "") -> bool:
        """Whether these may be black-and-white masks with a few other values, in which white is the object."""
        with_top = {place for place, (_, found) in enumerate(self.masks) if top in found}
        with_others = {place for place, (_, found) in enumerate(self.masks) if not found.isdisjoint(others)}
        white, pixels = self.pixels[top], sum(self.pixels[mark] for mark in others)
        rare = 2 * len(with_others) <= len(with_top) and pixels < white
        specks = 4 * pixels < white and 10 * pixels < self.pixels[0]  # scribbles have about as much of each class
        apart = len(others) == 1 and with_top.isdisjoint(with_others)
        if not (apart or ((rare or specks) and len(self.entries) <= 2)) or self._fills_a_volume(top, others):
            return False
        first, other = (self.masks[min(places)][0] for places in (with_top, with_others))
        shown = ", ".join(map(str, others[:20]))
        self.problems["mixed-masks"] = InputError(
            f"The masks have {white:,} pixels of {top}, as in {first}, and {pixels:,} of {shown}, as in {other.name}. "
            f"{'None has both, so' if apart else 'So'} {top} could be the object, or unlabelled.",
            f'Set {also_set}classes={{"background": 0, "object": [{shown}, {top}]}} if they are all one class, '
            f"ignore={shown.replace(' ', '')} if those are slips, or ignore={top} if it is unlabelled.",
        )
        return True

    def _fills_a_volume(self, top: int, others: Sequence[int | Colour]) -> bool:
        """Whether it takes whole slices or most of a volume that has other labels, as between painted slices."""
        for _, own in itertools.groupby(self.counts, key=lambda mask: mask[0]):
            slices = [Counter({self.marks.get(one): n for one, n in pixels.items()}) for _, pixels in own]
            total = sum(slices, Counter())
            fills = 2 * total[top] >= total.total() or any(one.keys() == {top} for one in slices)
            if len(slices) > 1 and fills and total[0] and not total.keys().isdisjoint(others):
                return True
        return False

    def _colours(self, colours: list[Colour]) -> dict[int | Colour, int]:
        entries = self.table.entries
        if _BLACK in colours and not any(one.values or _BLACK in one.colours for one in entries):
            self._leave_0_for_the_background()
        ids: dict[int | Colour, int] = {colour: one.id for one in self.entries.values() for colour in one.colours}
        by_value = not ids and bool(self.entries)
        is_voc = all(VOC_IDS.get(colour, 255) <= max(20, len(self.entries)) for colour in colours)
        if by_value and not is_voc and not (len(colours) == 2 and colours[0] == _BLACK and len(self.entries) <= 2):
            shown = ", ".join(format_colour(colour) for colour in colours[:12])
            self.problems["unknown-class"] = InputError(
                f"The masks are in colour ({shown}), but {self.table.source} does not say which colour is which class.",
                f'Give classes as a table, like {{"{self.table.entries[-1].name}": "{format_colour(colours[-1])}"}}.',
            )
            self.entries, by_value = {}, False
        if by_value and len(colours) == 2 and colours[0] == _BLACK and len(self.entries) <= 2:
            binary = self._binary(255)
            ids = {_BLACK: 0, colours[1]: binary[255]}
        known = {one.colour: one.id for one in self.known}
        for colour in colours:
            if colour not in ids:
                wanted = known.get(colour, VOC_IDS[colour] if is_voc else None)
                if by_value and wanted in self.entries:
                    ids[colour] = wanted
                else:
                    if colour != _BLACK:
                        self._note_unknown(f"the colour {format_colour(colour)}", colour)
                    name = "background" if colour == _BLACK else format_colour(colour)
                    ids[colour] = self._add(name, wanted, avoid=known.values())
            self.entries[ids[colour]] = replace(self.entries[ids[colour]], colour=colour)
        return {colour: ids[colour] for colour in colours}

    def _map_names(self, markings: list[Marking]) -> None:
        drawn = sorted(
            (marking for marking in markings if marking != UNCOVERED),
            key=lambda one: (one.value or 0, fold_name(one.name or "")),
        )
        names = {fold_name(marking.name or "") for marking in drawn}
        first = self.entries.get(0)
        unnamed = all(is_made_up(name) for name in names)
        only_names = drawn and self.table.in_order and not self.marks and not self._background()
        if only_names and first and (fold_name(first.name) in names or unnamed):  # it has left out the background
            self._leave_0_for_the_background()
        for marking in drawn:
            name = marking.name or ""
            by_name = {fold_name(one.name): one.id for one in self.entries.values()}
            if fold_name(name) in self.ignore or name == "__ignore__":
                self.ids[marking] = IGNORE
            elif fold_name(name) in by_name:
                self.ids[marking] = by_name[fold_name(name)]
            elif is_background(name):
                self.ids[marking] = self._uncovered(names)
            elif is_made_up(name) and marking.value in self.entries:
                self.ids[marking] = marking.value
            else:
                if not self.table.suggestion:
                    self.unknown.append((f"the class {marking}", self.files[marking]))
                known = {fold_name(one.name): one.id for one in self.known}
                wanted = known.get(fold_name(name), marking.value)
                self.ids[marking] = self._add(name, wanted, avoid=[0, *known.values()])
        if UNCOVERED in markings:
            self.ids[UNCOVERED] = self._uncovered(names)

    def _leave_0_for_the_background(self) -> None:
        self.entries = {one.id + 1: replace(one, id=one.id + 1) for one in self.entries.values()}

    def _background(self) -> NamedClass | None:
        return next((one for one in self.entries.values() if is_background(one.name)), None)

    def _uncovered(self, drawn: Collection[str]) -> int:
        """The class of what lies between the shapes."""
        if background := self._background():
            return background.id
        return 0 if 0 in self.entries and fold_name(self.entries[0].name) not in drawn else self._add("background", 0)

    def _add(self, name: str, wanted: int | None, avoid: Iterable[int] = ()) -> int:
        if wanted is None or wanted in self.entries or wanted > HIGHEST_ID:
            taken = {*self.entries, *avoid}
            wanted = next(number for number in itertools.count() if number not in taken)
        self.entries[wanted] = NamedClass(name, wanted)
        return wanted

    def _note_unknown(self, what: str, mark: int | Colour) -> None:
        if not self.table.suggestion:
            self.unknown.append((what, next(path for path, found in self.masks if mark in found)))

    def _complain_of_unknown(self) -> None:
        (what, path), *others = self.unknown
        names = [entry.name for entry in self.table.entries]
        shown = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
        more = f" Neither is {', '.join(other for other, _ in others[:8])}." if others else ""
        mark = what.split(" ", 2)[2].strip('"')
        near = did_you_mean(mark, names, 0.75) if what.startswith("the class") else ""
        if self.table.in_order and not self._background() and what == f"the value {len(names)}":
            near = 'If 0 is the background, start the list with "background".'
        self.problems["unknown-class"] = InputError(
            f"{path} has {what}, which is not in {self.table.source} ({shown}).{more}",
            f"{near} Add it to {self.table.source}, or set ignore={mark} to leave it out.".strip(),
        )

    def _note_idle_ignores(self) -> None:
        present: set[Mark | Colour] = {*self.marks.values(), *self.entries}
        present |= {fold_name(marking.name or "") for marking in self.files}
        present |= {fold_name(entry.name) for entry in self.entries.values()}
        present |= {format_colour(marking.colour) for marking in self.files if marking.colour}
        idle = [str(mark) for mark in self.asked if (fold_name(mark) if isinstance(mark, str) else mark) not in present]
        if idle:
            self.notes["ignore"] = f"ignore has {', '.join(idle)}, which the labels do not."
