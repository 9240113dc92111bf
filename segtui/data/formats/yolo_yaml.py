"""The data.yaml of a YOLO dataset: the names of its classes, and where its splits are."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import yaml

from segtui.config.text import read_text
from segtui.data.formats.folders import children, split_called, subfolders
from segtui.data.formats.image_finder import ImageFinder
from segtui.data.formats.json_files import mentions
from segtui.data.labels.class_tables import whole_number
from segtui.data.names import fold_name
from segtui.data.rasters import list_rasters
from segtui.errors import InputError, first_line
from segtui.units import some_names

_MAX_FILE_BYTES = 10_000_000
_NAMES = "Write them as names: [cat, dog]."


def find_yaml(place: Path) -> Path | None:
    """The file itself, or the folder's one YAML file that describes a dataset."""
    files = [
        path for path in (children(place) if place.is_dir() else [place]) if path.suffix.lower() in (".yaml", ".yml")
    ]
    if place.is_dir():
        files = [path for path in files if mentions(path, "names:", 'names":', "nc:")]
        files = [path for path in files if fold_name(path.stem) == "data"] or files
    if len(files) > 1:
        names = some_names([path.name for path in files])
        raise InputError(f"{place} holds {len(files)} YAML files: {names}.", "Name the one to use.")
    return files[0] if files else None


def nearby_names(labels: Path) -> tuple[dict[int, str], Path | None]:
    """The classes of a folder of labels, from a data.yaml or a list of names in it or just above it."""
    for folder in (labels, *labels.absolute().parents[:2]):
        if path := find_yaml(folder):
            return DataYaml(path).names(), path
        for path in children(folder):
            if fold_name(path.name) in ("classes.txt", "obj.names", "classes.names"):
                lines = [line.strip() for line in read_text(path, _MAX_FILE_BYTES).split("\n")]
                return dict(enumerate(filter(None, lines))), path
    return {}, None


def in_place_of_images(folder: Path, name: str) -> Path | None:
    """The folder whose path has `name` in place of the last images/, where YOLO looks for labels."""
    places = [place for place, part in enumerate(folder.parts) if fold_name(part) == "images"]
    if not places:
        return None
    above = Path(*folder.parts[: places[-1]])
    labels = subfolders(above).get(fold_name(name), above / name)
    return labels.joinpath(*folder.parts[places[-1] + 1 :]) if labels.is_dir() else None


class _Loader(yaml.BaseLoader):
    """Every value stays text, so that classes called no, on or 1.10 keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


class DataYaml:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            document = yaml.load(read_text(path, _MAX_FILE_BYTES).expandtabs(2), _Loader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else f": {first_line(error)}"
            advice = "Correct it. A path with backslashes goes in single quotes."
            raise InputError(f"{path} is not valid YAML{where}.", advice) from None
        if not isinstance(document, dict):
            raise InputError(f"{path} is not a YOLO data.yaml.", "It should have the entries train, val and names.")
        self._entries = {
            fold_name(str(key)): value for key, value in document.items() if value not in ("", "null", "~")
        }
        if "kpt_shape" in self._entries:
            advice = "Export the labels as YOLO segmentation, with polygons."
            raise InputError(f"{path} describes YOLO keypoints, which segtui can't read as masks.", advice)

    def names(self) -> dict[int, str]:
        given = self._entries.get("names", [])
        if isinstance(given, str):
            given = given.split(",")
        names: dict[int, str] = {}
        for key, name in given.items() if isinstance(given, dict) else enumerate(given):
            if (number := whole_number(key)) is None or not isinstance(name, str) or not name.strip():
                raise InputError(f'{self.path}: names has an entry, "{key}", that is not a number with a name.', _NAMES)
            if number in names or fold_name(name) in map(fold_name, names.values()):
                twice = number if number in names else name.strip()
                raise InputError(f'{self.path}: names has "{twice}" twice.', "Give each class its own number and name.")
            names[number] = name.strip()
        if names and "nc" in self._entries and whole_number(self._entries["nc"]) != len(names):
            message = f"{self.path}: nc is {self._entries['nc']}, but names has {len(names)}."
            raise InputError(message, f"Correct one of them. {_NAMES}")
        return dict(sorted(names.items()))

    @property
    def masks_folder(self) -> str | None:
        """What it calls the folder of masks, if it says that its labels are masks."""
        given = self._entries.get("masks_dir")
        return None if given is None else str(_as_path(str(given)))

    def label_mapping(self) -> dict[int, int | None]:
        """The class of each mask value that is not its own class, or None for one that is ignored."""
        given, mapping = self._entries.get("label_mapping", {}), {}
        advice = "Write it as label_mapping: {0: ignore_label, 7: 0}."
        if not isinstance(given, dict):
            raise InputError(f"{self.path}: label_mapping is not a table.", advice)
        for key, target in given.items():
            if re.fullmatch(r"-[0-9]+", key):  # Cityscapes has a class -1, which no mask holds
                continue
            value, number = whole_number(key), whole_number(target)
            is_ignored = number == 255 or fold_name(str(target)) in ("ignore_label", "", "null", "~")
            if value is None or value in mapping or (number is None and not is_ignored):
                raise InputError(f'{self.path}: label_mapping has the entry "{key}: {target}".', advice)
            mapping[value] = None if is_ignored else number
        return mapping

    def splits(self) -> tuple[dict[str, list[Path]], dict[Path, str]]:
        """The images of each split, and the entries that were passed over."""
        found: dict[str, list[Path]] = {}
        passed = {}
        for key, entry in self._entries.items():
            if not (split := split_called(key)):
                continue
            texts = [str(text) for text in (entry if isinstance(entry, list) else [entry])]
            places = {text: self._find(text) for text in texts}
            if missing := [text for text, place in places.items() if place is None]:
                # Roboflow names all three splits, whether or not they were exported.
                if any(places.values()) or (split == "val" and not missing[0].startswith("../")):
                    raise InputError(f'{self.path}: {key} names "{missing[0]}", which does not exist.', "Correct it.")
                passed[self.path.parent / missing[0]] = f"{self.path.name} names it, but it does not exist"
            elif images := [image for place in places.values() if place for image in self._images(place)]:
                found[split] = images
        for split in ("test", "val"):
            if any(found.get(split) == found[other] for other in found if other not in (split, "test")):
                passed[self.path.parent / split] = f"{self.path.name} gives {split} the images of another split"
                del found[split]
        return found, passed

    def _find(self, text: str) -> Path | None:
        """Paths are often of another machine, and Roboflow's start with a ../ that leads out of the dataset."""
        here, name = self.path.parent, _as_path(text)
        root = _as_path(str(self._entries.get("path", ".")))
        foreign = name.is_absolute() or re.match(r"[A-Za-z]:", str(name))
        inside = Path(*(part for part in name.parts if part != ".."))
        tails = [here.joinpath(*name.parts[start:]) for start in range(1, len(name.parts))] if foreign else []
        places = [here / root / inside, here / root / name, here / inside, here / name, *tails]
        return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)  # noqa: PTH110

    def _images(self, place: Path) -> list[Path]:
        if place.is_dir():
            return list_rasters(place / "images" if (place / "images").is_dir() else place)
        finder = ImageFinder([place.parent, self.path.parent])
        lines = [line.strip() for line in read_text(place, 1_000_000_000).split("\n") if line.strip()]
        # CVAT starts each line with a data/ that its archive does not have.
        return [
            finder.find(line if (place.parent / line).is_file() else line.removeprefix("data/"), place)
            for line in lines
        ]


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111 (an unknown ~user must not raise)
