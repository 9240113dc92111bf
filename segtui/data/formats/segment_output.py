"""What `segtui segment` wrote, as objects of one class: a.jpg.masks.json, or a.jpg.ids.png where that was corrected."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from segtui.data.formats.folders import children, image_folder, is_label_folder, split_called, subfolders
from segtui.data.formats.json_files import field, load_json
from segtui.data.formats.reader import Source, Splits
from segtui.data.images import IDS_SUFFIX, MASKS_SUFFIX, OVERLAY_SUFFIX, list_files
from segtui.data.instances import Instances
from segtui.data.labels.listing import LabelledImage, Listing, NoLabels, Shape, check_size
from segtui.data.labels.shapes import Shapes, compress, packed
from segtui.data.masks.coded import Marking
from segtui.data.masks.ids import read_mask
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, list_rasters, open_raster
from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.units import some_names

_MAX_FILE_BYTES = 500_000_000
_MARGIN = 0.02  # SAM often leaves the outermost pixels out of the background
_LEAST_OF_BORDER = 1 / 3  # a disc that just fits the image has less
_SEGMENT_AGAIN = "Correct it, or delete it and run segment again."
_NOTES = {
    "background": "Masks that reach all four sides and lie along over a third of the border are taken for the "
    "background, and left out",
    "parts": "Masks that lie within a larger one, and count as objects of their own",
    "clips": "The masks of clips are left out",
}


def read(source: Source) -> Splits | None:
    """As its masks are a model's, it is read only where `masks` names it, or where there can be no other labels."""
    named = [path for name, path in subfolders(source.data).items() if is_label_folder(name)]
    beside_images = not named and any(path.name.endswith(MASKS_SUFFIX) for path in children(source.data))
    folder = source.masks or (named[0] if len(named) == 1 else source.data if beside_images else None)
    if folder is None or not (names := items_in(folder)):
        return None
    first = next((name for name in names if name.lower().endswith(RASTER_SUFFIXES)), names[0])
    root = source.images or source.data or folder
    root = root if (root / first).exists() else image_folder(source) or root
    if not any((root / name).exists() for name in names):
        message = f"{folder} holds the masks that `segment` made for images such as {first}, which are not in {root}."
        raise InputError(message, f"Give the folder that was segmented as the data, and set masks={folder}.")
    images = [path for path in list_rasters(root) if not path.name.endswith((IDS_SUFFIX, OVERLAY_SUFFIX))]
    problems: list[InputError] = [
        NoLabels(f"{path} has no masks in {folder}.", "Run segment again.")
        for path in sorted(set(images) - {root / name for name in names})
    ]
    tops = {top: split_called(fold_name(top)) for top in {name.split("/")[0] for name in names}}
    splits, noted = dict[str, Listing](), defaultdict[str, list[str]](list)
    for name in names:
        if not name.lower().endswith(RASTER_SUFFIXES):
            noted["clips"].append(name)
            continue
        split = (all(tops.values()) and tops[name.split("/")[0]]) or "train"
        listing = splits.setdefault(split, Listing(str(folder), [], [], "segment", root, folder))
        try:
            path, found = _objects(folder, name, root / name)
        except InputError as error:
            problems.append(error)
            continue
        objects = [mask for mask in found.masks if not _is_background(mask)]
        noted["background"] += [name] * (len(found) - len(objects))
        noted["parts"] += [name] * _parts(objects, found.shape)
        drawn = [Shape(Marking(name="object"), packed(mask)) for mask in objects]
        listing.images.append(LabelledImage(root / name, Shapes(path, (found.shape[0], found.shape[1]), drawn)))
    if not splits:
        raise InputError(f"{folder} holds only the masks of clips.", "Save their frames as images, and segment those.")
    listing = splits.get("train") or splits.get("val") or splits["test"]
    listing.problems += problems
    for key, where in noted.items():
        if where:
            listing.notes[f"segment-{key}"] = f"{_NOTES[key]}: {len(where):,}, in {some_names(sorted(set(where)))}."
    return splits


def items_in(folder: Path) -> list[str]:
    """The names of the images and clips that `segment` wrote masks for here."""
    endings = (MASKS_SUFFIX, *(suffix + IDS_SUFFIX for suffix in RASTER_SUFFIXES))
    files = list_files(folder, endings, recursive=True) if folder.is_dir() else []
    names = (path.relative_to(folder).as_posix().removesuffix(MASKS_SUFFIX).removesuffix(IDS_SUFFIX) for path in files)
    return [name for name in dict.fromkeys(names) if Path(name).suffix]


def _objects(folder: Path, name: str, image: Path) -> tuple[Path, Instances]:
    """With the file that gave them. The list has overlapping masks whole, so the ids count only once corrected."""
    picture, path, shape = folder / (name + IDS_SUFFIX), folder / (name + MASKS_SUFFIX), open_raster(image).shape
    if picture.exists():
        ids = read_mask(picture, void=False)
        check_size(image, shape, picture, ids.shape)
        if not path.exists():
            return picture, Instances.of_labels(ids)
    try:
        document = load_json(path, _MAX_FILE_BYTES, _SEGMENT_AGAIN)
        rles = [compress(field(row, "segmentation"), shape) for row in field(document, "masks")]
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a list of the masks of {image}: it {error}.", _SEGMENT_AGAIN) from None
    empty = RunMask(np.zeros(0, np.int64), shape)  # which keeps the later masks' numbers
    listed = Instances.of_masks([RunMask.from_coco(rle) if rle else empty for rle in rles], shape)
    if not picture.exists() or np.array_equal(listed.id_map(), ids) or _is_as_written(picture):
        return path, listed.take(listed.areas > 0)
    if not _is_as_written(path):
        message = f"{picture} and {path.name} show different masks, and either may be the one that was corrected."
        raise InputError(message, "Delete the one that is not right.")
    return picture, Instances.of_labels(ids)


def _is_as_written(path: Path) -> bool:
    """Whether the receipt of its item, where there is one, has its digest."""
    item = path.absolute().with_name(path.name.removesuffix(MASKS_SUFFIX).removesuffix(IDS_SUFFIX))
    receipts = (output / f".segtui/segment/items/{item.relative_to(output)}.receipt" for output in item.parents)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:32].encode()
    return any(receipt.is_file() and digest in receipt.read_bytes() for receipt in receipts)


def _is_background(mask: RunMask) -> bool:
    down, across = (np.arange(int(side * _MARGIN), side - int(side * _MARGIN)) for side in mask.shape)
    sides = [mask.holds(np.full_like(across, y), across) for y in down[[0, -1]]]
    sides += [mask.holds(down, np.full_like(down, x)) for x in across[[0, -1]]]
    return all(side.any() for side in sides) and bool(np.concatenate(sides).mean() > _LEAST_OF_BORDER)


def _parts(masks: list[RunMask], shape: tuple[int, ...]) -> int:
    """How many have nine tenths of their pixels in larger ones."""
    covered, count = np.zeros(shape, bool), 0
    for mask in sorted(masks, key=lambda mask: -mask.area):
        box, pixels = mask.cropped()
        count += covered[box][pixels].mean() >= 0.9
        covered[box] |= pixels
    return int(count)
