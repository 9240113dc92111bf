"""Text files such as train.txt and val.txt, which say which images belong to which split."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from segtui.config.text import read_text
from segtui.data.formats.folders import children, split_called, subfolders
from segtui.data.formats.reader import Splits
from segtui.data.labels.listing import LabelledImage, Listing
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.errors import InputError
from segtui.units import some_names


def stems_in(listed_in: Path) -> list[str]:
    """The stems that its lines may mean. A line is a name, which may have spaces, or a name and further columns."""
    return [_stem(name) for line in _lines(listed_in) for name in (line.split()[0], line)]


def _lines(listed_in: Path) -> list[str]:
    return [line.strip() for line in read_text(listed_in, 100_000_000).replace("\\", "/").split("\n") if line.strip()]


def _stem(name: str) -> str:
    return fold_name(raster_stem(Path(name)) if name.lower().endswith(RASTER_SUFFIXES) else Path(name).name)


def _tails(path: str) -> list[str]:
    """a/b/c, b/c and c for a/b/c.png."""
    folders = fold_name(path).split("/")[:-1]
    return ["/".join([*folders[start:], _stem(path)]) for start in range(len(folders) + 1)]


def _listed_images(listed_in: Path, items: Mapping[str, list[LabelledImage]]) -> tuple[list[LabelledImage], list[str]]:
    """The images that a list names, and its lines that name none. A line's folders decide between files of one name."""
    named: dict[Path, LabelledImage] = {}
    missing = []
    for line in _lines(listed_in):
        fits = next((items[name] for name in (*_tails(line.split()[0]), *_tails(line)) if name in items), [])
        if len(fits) > 1:
            message = f'"{line}" in {listed_in} could be {fits[0].image} or {fits[1].image}.'
            raise InputError(message, "Write each image in the list with its folder.")
        named |= {item.image: item for item in fits}
        missing += [] if fits else [line]
    return list(named.values()), missing


def split_by_lists(listing: Listing, data: Path | None) -> Splits:
    """The listing in parts, if the data's folder or its splits/ has lists that fit it. Else it is all train."""
    files = [path for folder in (data, subfolders(data).get("splits")) for path in children(folder)]
    lists = {split: path for path in files if path.suffix == ".txt" and (split := split_called(fold_name(path.stem)))}
    if "train" not in lists or len(lists) < 2:
        return {"train": listing}
    items: dict[str, list[LabelledImage]] = {}
    for item in listing.images:
        for name in {fold_name(item.name or ""), *_tails(item.image.as_posix())}:
            items.setdefault(name, []).append(item)
    found: dict[str, list[LabelledImage]] = {}
    for split, path in lists.items():
        named, missing = _listed_images(path, items)
        if named:
            found[split] = named
        else:
            listing.passed_over[path] = "it names no labelled image"
        if missing and split != "test":
            listing.notes[f"{split}-list"] = f"Lines of {path} that name no labelled image: {some_names(missing)}."
    if "val" in found and "train" not in found:
        raise InputError(f"{lists['train']} names no labelled image, but {lists['val'].name} does.", "Correct it.")
    if "train" not in found:
        return {"train": listing}
    taken = {item.image for part in found.values() for item in part}
    if left := [item.image.name for item in listing.images if item.image not in taken]:
        listing.notes["unlisted"] = f"Images that are in no split's list, and are left out: {some_names(left)}."
    return {split: replace(listing, images=part, files=[*listing.files, lists[split]]) for split, part in found.items()}
