"""COCO JSON with polygons or RLE. Every shape is checked first: pycocotools trusts its input with raw memory."""

from __future__ import annotations

import json
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segtui.config.text import read_bytes
from segtui.data.images import MAX_PIXELS, open_upright
from segtui.data.labels import Contents, LabelledImage, Listing, fold_name
from segtui.errors import InputError

MAX_FILE_BYTES = 4_000_000_000

_COMPRESSED_RLE = re.compile(rb"(?:[P-o]{0,6}+[0-O])++")
_EXPORT_AGAIN = "Correct it, or export the labels again as COCO instance segmentation."
_SET_IMAGES = "Set images (val_images for held-out data) to the folder that the file names start from."


@dataclass(frozen=True, slots=True)
class CocoShapes:
    """The objects of one image, as compressed RLE. They may overlap. Ids count from 1 in the file's order."""

    path: Path
    shape: tuple[int, int]
    counts: list[bytes] = field(default_factory=list)

    def contents(self) -> Contents:
        return Contents(self.shape, range(1, len(self.counts) + 1), zlib.crc32(b" ".join(self.counts)))

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        for number in ids:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools on NumPy 2
                mask = coco_mask.decode({"size": list(self.shape), "counts": self.counts[number - 1]})
            yield np.ascontiguousarray(mask, np.int8)


def read_coco(path: Path, images: Path | None = None, *, skip_crowds: bool = True) -> Listing:
    """Lists the file's images with their objects. Without `images` they are looked for in the usual places."""
    document = _parse(path)
    listing = Listing(str(path), [], [])
    finder = _ImageFinder([images] if images else _usual_folders(path))
    shapes_of: dict[str, CocoShapes | None] = {}
    for place, entry in enumerate(document["images"]):
        try:
            image_id = _identifier(entry, "id")
            if image_id in shapes_of:
                raise ValueError(f"repeats the id {image_id}")
            shapes_of[image_id] = None  # known, so that its annotations do not repeat the complaint
            image = finder.find(str(_field(entry, "file_name")), path)
            shapes = shapes_of[image_id] = CocoShapes(path, _shape(entry, image))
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
            elif counts := _compressed(entry.get("segmentation"), owner.shape):
                owner.counts.append(counts)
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


def _numbers(values: Any, what: str) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ValueError(f"has a {what} that is not made of numbers")
    return numbers


def _shape(entry: dict[str, Any], image: Path) -> tuple[int, int]:
    if not entry.get("height") or not entry.get("width"):
        picture = open_upright(image)
        return picture.height, picture.width
    height, width = (int(side) for side in _numbers([entry["height"], entry["width"]], "size")[[0, -1]])
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"is {width}x{height} pixels, where 1 to {MAX_PIXELS:,} are allowed")
    return height, width


def _compressed(segmentation: Any, shape: tuple[int, int]) -> bytes | None:
    """Any form of segmentation as compressed RLE, or None when it covers no pixel."""
    if isinstance(segmentation, list) and len(segmentation) == 1 and isinstance(segmentation[0], dict):
        segmentation = segmentation[0]
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        rle = _checked_rle(segmentation, shape)
    elif isinstance(segmentation, list):
        polygons = _checked_polygons(segmentation, shape)
        if not polygons:
            return None
        rle = coco_mask.merge(coco_mask.frPyObjects(polygons, *shape))
    else:
        raise ValueError("has a segmentation that is neither polygons nor RLE")
    return rle["counts"] if coco_mask.area(rle) else None


def _checked_polygons(segmentation: list[Any], shape: tuple[int, int]) -> list[list[float]]:
    one_without_brackets = not isinstance(segmentation[0], list) or all(
        isinstance(part, list) and len(part) == 2 and not isinstance(part[0], list) for part in segmentation
    )
    polygons = []
    for part in [segmentation] if one_without_brackets else segmentation:
        points = _numbers(part, "polygon")
        if len(points) % 2:
            raise ValueError("has a polygon with an odd number of coordinates")
        if len(points) < 6:  # no area; and pycocotools would take four numbers for a box
            continue
        if np.abs(points).max() > 4 * max(shape):  # rasterising costs memory in proportion to the outline
            raise ValueError(f"has a polygon far outside its {shape[1]}x{shape[0]} image")
        polygons.append(points.tolist())
    return polygons


def _checked_rle(rle: dict[str, Any], shape: tuple[int, int]) -> dict[str, Any]:
    size = _numbers(rle.get("size", shape), "size").tolist()
    if size != list(shape):
        given = "x".join(f"{side:g}" for side in size[1::-1])
        raise ValueError(f"has RLE of size {given}, but its image is {shape[1]}x{shape[0]}")
    counts = _field(rle, "counts")
    runs = _run_lengths(counts.strip().encode(errors="replace")) if isinstance(counts, str) else _numbers(counts, "RLE")
    pixels = shape[0] * shape[1]
    if ((runs < 0) | (runs > pixels) | (runs % 1 != 0)).any() or runs.sum() != pixels:
        raise ValueError(f"has RLE counts that do not add up to its {shape[1]}x{shape[0]} image")
    return coco_mask.frPyObjects({"size": list(shape), "counts": runs.astype(np.int64).tolist()}, *shape)


def _run_lengths(text: bytes) -> np.ndarray:
    """Compressed RLE holds signed numbers at five bits a letter, each relative to the run two before it."""
    if not _COMPRESSED_RLE.fullmatch(text):
        raise ValueError("has RLE counts that are not in COCO's encoding")
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(letters < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    shifts = 5 * (np.arange(len(letters)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((letters & 31) << shifts, starts) - ((letters[ends] & 16) << (shifts[ends] + 1))
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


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
