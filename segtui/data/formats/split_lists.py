"""Text files such as train.txt and val.txt, which say which images belong to which split."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from segtui.config.text import read_text
from segtui.data.formats.folders import children, split_called, subfolders
from segtui.data.formats.reader import Splits
from segtui.data.labels.listing import LabelledImage, Listing
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.units import some_names


def stems_in(listed_in: Path) -> list[tuple[str, ...]]:
    """The stems that each line may mean. It is a name, which may have spaces, or a name and further columns."""
    lines = [line.strip() for line in read_text(listed_in, 100_000_000).replace("\\", "/").split("\n") if line.strip()]
    return [(_stem(line.split()[0]), _stem(line)) for line in lines]


def _stem(name: str) -> str:
    return fold_name(raster_stem(Path(name)) if name.lower().endswith(RASTER_SUFFIXES) else Path(name).name)


def split_by_lists(listing: Listing, data: Path | None) -> Splits:
    """The listing in parts, if the data's folder or its splits/ has lists that fit it. Else it is all train."""
    files = [path for folder in (data, subfolders(data).get("splits")) for path in children(folder)]
    lists = {split: path for path in files if path.suffix == ".txt" and (split := split_called(fold_name(path.stem)))}
    if "train" not in lists or len(lists) < 2:
        return {"train": listing}
    items = {fold_name(raster_stem(item.image)): item for item in listing.images}
    found: dict[str, list[LabelledImage]] = {}
    for split, path in lists.items():
        named = [next((stem for stem in stems if stem in items), None) for stems in stems_in(path)]
        if named and None not in named and len(items) == len(listing.images):
            found[split] = [items[stem] for stem in dict.fromkeys(named) if stem]
        elif split == "test" or not named:
            listing.passed_over[path] = "its images have no labels"
        else:
            listing.passed_over[path] = "its lines do not each name one labelled image"
            listing.notes["split-lists"] = f"The splits in {path} are not used: {listing.passed_over[path]}."
            return {"train": listing}
    if "train" not in found:
        return {"train": listing}
    taken = {item.image for part in found.values() for item in part}
    if left := [item.image.name for item in listing.images if item.image not in taken]:
        listing.notes["unlisted"] = f"Images that are in no split's list, and are left out: {some_names(left)}."
    return {split: replace(listing, images=part, files=[*listing.files, lists[split]]) for split, part in found.items()}
