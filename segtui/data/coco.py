"""COCO JSON with polygons or RLE. Every shape is checked first: pycocotools trusts its input with raw memory."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from segtui.config.text import read_bytes
from segtui.data.coded_masks import Shade
from segtui.data.images import MAX_PIXELS, open_upright
from segtui.data.labels import LabelledImage, Listing
from segtui.data.names import fold_name
from segtui.data.shapes import Shapes, compress, numbers
from segtui.errors import InputError

MAX_FILE_BYTES = 4_000_000_000

_EXPORT_AGAIN = "Correct it, or export the labels again as COCO instance segmentation."
_SET_IMAGES = "Set images (val_images for held-out data) to the folder that the file names start from."


def read_coco(path: Path, images: Path | None = None, *, skip_crowds: bool = True) -> Listing:
    """Lists the file's images with their objects. Without `images` they are looked for in the usual places."""
    document = _parse(path)
    listing = Listing(str(path), [], [])
    finder = _ImageFinder([images] if images else _usual_folders(path))
    shapes_of: dict[str, Shapes | None] = {}
    for place, entry in enumerate(document["images"]):
        try:
            image_id = _identifier(entry, "id")
            if image_id in shapes_of:
                raise ValueError(f"repeats the id {image_id}")
            shapes_of[image_id] = None  # known, so that its annotations do not repeat the complaint
            image = finder.find(str(_field(entry, "file_name")), path)
            shapes = shapes_of[image_id] = Shapes(path, _shape(entry, image))
            listing.images.append(LabelledImage(image, shapes))
        except InputError as error:
            listing.problems.append(error)
        except ValueError as error:
            listing.problems.append(InputError(f"{path}: images[{place}] {error}.", _EXPORT_AGAIN))

    for place, entry in enumerate(document["annotations"]):
        try:
            image_id = _identifier(entry, "image_id")
            if image_id not in shapes_of:
                raise ValueError(f"belongs to image {image_id}, which the file does not list")
            if (owner := shapes_of[image_id]) is None:
                continue
            if skip_crowds and fold_name(str(entry.get("iscrowd"))) in ("1", "1.0", "true"):
                listing.crowds += 1
            elif counts := compress(entry.get("segmentation"), owner.shape):
                owner.add(Shade(name="object"), counts)
            else:
                listing.empty_annotations += 1
        except ValueError as error:
            listing.problems.append(InputError(f"{path}: annotations[{place}] {error}.", _EXPORT_AGAIN))
    return listing


def _parse(path: Path) -> dict[str, Any]:
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        document = json.loads(data, object_pairs_hook=lambda pairs: {k.strip().lower(): v for k, v in pairs})
    except json.JSONDecodeError as error:
        message = f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        raise InputError(message, _EXPORT_AGAIN) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is neither UTF-8 nor UTF-16, as JSON must be.", "Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or has a number too long, to be COCO.", _EXPORT_AGAIN) from None
    for key in ("images", "annotations"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise InputError(f'{path} is not a COCO file: it has no "{key}" list.', _EXPORT_AGAIN)
    return document


def _field(entry: Any, key: str) -> Any:
    if not isinstance(entry, dict) or entry.get(key) is None:
        raise ValueError(f'has no "{key}"')
    return entry[key]


def _identifier(entry: Any, key: str) -> str:
    """7, 7.0 and " 7" are one id."""
    return str(_field(entry, key)).strip().removesuffix(".0")


def _shape(entry: dict[str, Any], image: Path) -> tuple[int, int]:
    if not entry.get("height") or not entry.get("width"):
        picture = open_upright(image)
        return picture.height, picture.width
    height, width = (int(side) for side in numbers([entry["height"], entry["width"]], "size")[[0, -1]])
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"is {width}x{height} pixels, where 1 to {MAX_PIXELS:,} are allowed")
    return height, width


def _usual_folders(path: Path) -> list[Path]:
    """Beside the file, or beside its folder as in annotations/instances_train2017.json and train2017/."""
    split = path.stem.removeprefix("instances_")
    # Not for labels.json, say: labels/ would hold masks under the names of the images.
    of_split = (split, f"images/{split}") if split.lower().startswith(("train", "val", "test")) else ()
    below = (*of_split, "", "images", "JPEGImages", "data")
    folders = [root / name for root in (path.parent, path.absolute().parent.parent) for name in below]
    return [folder for folder in folders if folder.is_dir()]


class _ImageFinder:
    """Finds files that were named on another machine: with backslashes, another letter case or a foreign prefix."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._names: dict[Path, dict[str, Path]] = {}
        self._taken: dict[Path, tuple[str, str]] = {}  # the name that led to a file, and the prefix it lost

    def find(self, file_name: str, source: Path) -> Path:
        name = Path(file_name.strip().replace("\\", "/"))
        # A name keeps all the folders it can: without them, seq1/001.jpg could be taken for another 001.jpg.
        foreign = name.is_absolute() or re.match(r"[A-Za-z]:|~|\.\./", str(name))
        tails = [Path(*name.parts[start:]) for start in range(1, len(name.parts))] if foreign else []
        attempts = ((tail, self._below(folder, tail)) for tail in (name, *tails) for folder in self._folders)
        used, found = next(((tail, found) for tail, found in attempts if found), (name, None))
        if found is None:
            raise InputError(f'{source} names "{file_name}", which is not in {self._folders[0]}.', _SET_IMAGES)
        dropped = fold_name("/".join(name.parts[: len(name.parts) - len(used.parts)]))
        first, first_dropped = self._taken.setdefault(found, (file_name, dropped))
        if dropped != first_dropped:
            raise InputError(f'{source} names "{first}" and "{file_name}", but only {found} is there.', _SET_IMAGES)
        return found

    def _below(self, folder: Path, name: Path) -> Path | None:
        try:
            if (exact := folder / name.expanduser()).is_file():
                return exact
            for part in name.parts:
                if folder not in self._names:
                    self._names[folder] = {fold_name(child.name): child for child in folder.iterdir()}
                folder = self._names[folder][fold_name(part)]
            return folder if folder.is_file() else None
        except (OSError, KeyError, ValueError, RuntimeError):
            return None
