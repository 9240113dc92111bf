"""A folder of labels as a whole: its classes, and which images it has."""

from __future__ import annotations

import contextlib
import getpass
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from segtui.data.classes import Class, default_colour, is_background
from segtui.data.formats.class_files import OWN_FILE, classes_to_json, read_class_file
from segtui.data.formats.json_files import load_json, mentions
from segtui.data.images import is_hidden, natural_key
from segtui.data.labels.class_match import join_classes, name_key, renamed
from segtui.data.names import tidy_name
from segtui.errors import InputError
from segtui.record.storage.claim import claim
from segtui.record.storage.files import write_json

FORMAT = 1
IMAGES, MASKS, OBJECTS, PROVENANCE, WORK = "images", "masks", "objects", "provenance", ".segtui/label"
_WAIT_S = 5
_MEND = "Correct it, or restore it from a copy."


@dataclass(frozen=True)
class Scheme:
    """What `classes.json` says."""

    classes: tuple[Class, ...] = ()
    has_objects: bool = False
    unlabelled: int = 255  # the value in the masks
    former_names: tuple[tuple[str, int], ...] = ()  # of the classes, which models and other datasets still use

    @property
    def renames(self) -> dict[str, str]:
        return {name_key(name): self.name_of(class_id) for name, class_id in self.former_names}

    @property
    def background(self) -> int | None:
        return next((one.id for one in self.classes if is_background(one.name)), None)

    def name_of(self, class_id: int) -> str:
        return next((one.name for one in self.classes if one.id == class_id), f"class {class_id}")


@dataclass(frozen=True)
class LabelFolder:
    path: Path

    @classmethod
    def at(cls, path: Path | None) -> LabelFolder | None:
        """A copy may lack the hidden folder, and a damaged `classes.json` its mark."""
        if path is None or not (path / OWN_FILE).is_file():
            return None
        return cls(path) if (path / WORK).is_dir() or mentions(path / OWN_FILE, '"labels_format"') else None

    @classmethod
    def make(cls, path: Path, classes: Sequence[Class]) -> LabelFolder:
        """Opens the folder, or starts it with these classes. Any other folder that holds files is refused."""
        advice = "Give the labels a new folder of their own."
        try:
            path.mkdir(parents=True, exist_ok=True)
            is_used = any(not is_hidden(one.name) for one in path.iterdir())
            if is_used and not cls.at(path):
                raise InputError(f"{path} holds files that `segtui label` did not write.", advice)
            with (folder := cls(path)).claimed("classes", _WAIT_S):
                if not (path / OWN_FILE).exists():
                    highest = max((one.id for one in classes), default=0)
                    folder._write(Scheme(tuple(classes), unlabelled=255 if highest < 255 else 65535))
        except OSError as error:
            raise InputError(f"Labels can't be saved in {path}: {error.strerror}.", advice) from None
        return folder

    def scheme(self) -> Scheme:
        file = self.path / OWN_FILE
        stored = load_json(file, 1_000_000, _MEND)
        if not isinstance(stored, dict) or stored.get("unlabelled") not in (255, 65535):
            raise InputError(f'{file} does not give 255 or 65535 as "unlabelled".', _MEND)
        if stored.get("labels_format") != FORMAT:
            message = f"{self.path} is of format {stored.get('labels_format')}, and this segtui reads {FORMAT}."
            raise InputError(message, "Upgrade segtui to open it.")
        table = read_class_file(file)
        if table is None and stored.get("classes") != []:
            raise InputError(f"{file} does not give each class a name and an id.", _MEND)
        rows = table.entries if table else ()
        classes = tuple(Class(one.id, one.name, one.colour or default_colour(one.id), one.regions) for one in rows)
        try:
            former_names = msgspec.convert(stored.get("former_names", ()), tuple[tuple[str, int], ...])
        except msgspec.ValidationError:
            raise InputError(f'{file} does not give "former_names" as pairs of a name and an id.', _MEND) from None
        return Scheme(classes, stored.get("objects") is True, stored["unlabelled"], former_names)

    def join(self, classes: Sequence[Class]) -> dict[int, int]:
        """Adds those that it lacks, by name. Gives its own id for each."""
        ids: dict[int, int] = {}

        def joined(scheme: Scheme) -> Scheme:
            match = join_classes(scheme.classes, renamed(classes, scheme.renames))
            ids.update(match.ids)
            return replace(scheme, classes=match.classes)

        self._change(joined)
        return ids

    def add_class(self, name: str) -> int:
        """Gives its id. 0 is kept for a background."""

        def added(scheme: Scheme) -> Scheme:
            taken = {one.id for one in scheme.classes}
            number = next(n for n in itertools.count(0 if is_background(name) else 1) if n not in taken)
            new = Class(number, _new_name(scheme, name, number), default_colour(number))
            return replace(scheme, classes=(*scheme.classes, new))

        return self._change(added).classes[-1].id

    def rename_class(self, class_id: int, name: str) -> None:
        def named(scheme: Scheme) -> Scheme:
            new = _new_name(scheme, name, class_id)
            classes = tuple(replace(one, name=new) if one.id == class_id else one for one in scheme.classes)
            former = (*scheme.former_names, (scheme.name_of(class_id), class_id))
            return replace(scheme, classes=classes, former_names=former)

        self._change(named)

    def tell_objects_apart(self) -> None:
        self._change(lambda scheme: replace(scheme, has_objects=True))

    def names(self) -> list[str]:
        """Of the images that have been labelled."""
        records = self.path / PROVENANCE
        found = (path for path in records.rglob("*.json") if not is_hidden(path.name))
        return sorted((path.relative_to(records).as_posix().removesuffix(".json") for path in found), key=natural_key)

    @contextlib.contextmanager
    def claimed(self, what: str, wait_s: float = 0) -> Iterator[None]:
        try:
            person = getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            person = f"user {os.getuid()}"
        with claim(self.path / WORK / f"{what}.claim", person, wait_s=wait_s):
            yield

    def _change(self, change: Callable[[Scheme], Scheme]) -> Scheme:
        """It is read again under a claim, as somebody else may have added a class."""
        with self.claimed("classes", _WAIT_S):
            after = change(before := self.scheme())
            if too_high := [one for one in after.classes if one.id >= after.unlabelled]:
                message = f'The masks in {self.path} have no room for the id {too_high[0].id}, of "{too_high[0].name}".'
                raise InputError(message, "Start a new folder of labels, with all the classes.")
            if after != before:
                self._write(after)
        return after

    def _write(self, scheme: Scheme) -> None:
        settings = {"labels_format": FORMAT, "unlabelled": scheme.unlabelled, "objects": scheme.has_objects}
        classes = classes_to_json(sorted(scheme.classes, key=lambda one: one.id))
        former = {"former_names": scheme.former_names} if scheme.former_names else {}
        write_json(self.path / OWN_FILE, {"segtui": 1, **settings, "classes": classes, **former}, sync=True)


def _new_name(scheme: Scheme, typed: str, class_id: int) -> str:
    if not (name := tidy_name(typed)):
        raise InputError("A class needs a name.")
    for used, other in (*((one.name, one.id) for one in scheme.classes), *scheme.former_names):
        if other != class_id and name_key(used) == name_key(name):
            if (now := scheme.name_of(other)) == used:
                raise InputError(f'There is a class "{used}" already.')
            raise InputError(f'"{now}" was called "{used}", and earlier labels and models still mean it by that.')
    return name
