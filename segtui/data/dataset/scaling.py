"""Chooses how each band of a dataset is scaled: by one range, case by case, or by a CT window."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from segtui.config.labels import LabelOptions
from segtui.data.classes import IGNORE
from segtui.data.dataset.scan import ScannedFile
from segtui.data.rasters.familiar import GREY_CHROMA
from segtui.data.rasters.hounsfield import PADDING
from segtui.data.rasters.intensity import Intensity, fit_intensity
from segtui.data.rasters.tails import ONE_IN, ONE_IN_SPARSE
from segtui.errors import InputError

_WINDOW_SHARES = (0.005, 0.995)
_NARROWEST_HU = 40
_UNLIKE_GAIN = 2  # between the dimmest and the brightest tenth of the images

_NAMED = {
    "ct": r"ct|cta|ctres|cect|ncct|ccta|ldct|hu",
    "each": r"z ?score|rescale|mri?|t[12]\w*|flair|adc|dwi|pet|pt|suv|spect",
    "dataset": r"no ?norm\w*|rgb to 0 1|depth|disparity|height|elevation|dem|dsm",
}


def choose_intensity(
    splits: Sequence[Sequence[ScannedFile]], names: Sequence[str], options: LabelOptions
) -> tuple[Intensity, str]:
    """With the reason for it. It is fitted to the first split, which is trained on. `names` are those of the bands."""
    examples = {file.bands: file.raster.path for split in splits for file in split}
    if len(examples) > 1 and examples.keys() != {1, 3}:
        found = ", ".join(f"{path} has {count}" for count, path in sorted(examples.items()))
        raise InputError(f"The images differ in their number of bands: {found}.", "Give them all the same bands.")
    deep = ([file.deep_pixels for file in split if file.deep_pixels is not None] for split in splits)
    fitted, files = fit_intensity(max(examples, default=3), next(filter(None, deep), []), options.bands), splits[0]
    if options.intensity == "ct" and not any(file.look.deep for file in files):
        message = "intensity=ct needs Hounsfield units, but the training images have 8 bits, and so have a window."
        raise InputError(message, "Set intensity=dataset to take them as they are.")

    names = names if len(names) == fitted.source_bands else [names[0] if len(names) == 1 else ""] * fitted.source_bands
    given = (options.intensity, f"intensity={options.intensity} is set") if options.intensity != "auto" else None
    ways, reasons = zip(*(given or _choose(files, band, names[band]) for band in fitted.bands), strict=True)
    limits = [
        _window(files, band) if way == "ct" else (0.0, 0.0) if way == "each" else (low, high)
        for way, band, low, high in zip(ways, fitted.bands, fitted.low, fitted.high, strict=True)
    ]
    each, ct = (tuple(way == one for way in ways) if one in ways else () for one in ("each", "ct"))
    lows, highs = zip(*limits, strict=True)
    is_sparse = any(_would_clip_a_class(files, band) for band in compress(fitted.bands, each))
    chosen = replace(fitted, low=lows, high=highs, each=each, ct=ct, one_in=ONE_IN_SPARSE if is_sparse else ONE_IN)
    return chosen, "; ".join(dict.fromkeys(reasons))


def _choose(files: Sequence[ScannedFile], band: int, name: str) -> tuple[str, str]:
    words = re.sub(r"[\W_]+", " ", name.lower())
    named = [way for way, pattern in _NAMED.items() if re.search(rf"\b({pattern})\b", words)]
    way, said = named[0] if len(named) == 1 else None, f'channel_names says "{name}"'  # PET-CT could be either
    modalities = {file.raster.header.modality for file in files}
    if way is None and None not in modalities:
        way, said = "ct" if modalities == {"CT"} else "each", f"the files say {', '.join(sorted(map(str, modalities)))}"
    if way not in (None, "ct"):
        return way, said
    if way is None and any(file.raster.header.is_on_map for file in files):
        return "dataset", "the images are maps"
    units = Counter(file.look.units_of(band) for file in files)
    if units["ct"] and units["other"] > len(files) / 10:
        return "each", "only some of the images are in Hounsfield units"
    if way == "ct":
        return ("ct", said) if any(file.look.deep for file in files) else ("dataset", "8-bit CT already has a window")
    if units["ct"] + units["cropped"] >= len(files) / 2 and units["other"] <= len(files) / 10:
        return "ct", "the values look like Hounsfield units"
    if 2 * sum(map(_is_scan, files)) >= len(files):
        return "each", "the images are scans, and not in Hounsfield units"
    if _unlike_gain(files, band):
        return "each", "the images differ in gain"
    return "dataset", "no sign of scans or of unlike gain"


def _is_scan(file: ScannedFile) -> bool:
    """A stack of colour pictures is more likely a film."""
    header = file.raster.header
    return header.kind not in ("picture", "tiff") or (file.raster.is_stack and not header.is_colour)


def _unlike_gain(files: Sequence[ScannedFile], band: int) -> bool:
    """Whether images of the same classes differ in contrast as a microscope's do, and not as scenes or depths do."""
    kinds = [(file.look.deep, frozenset(_classes(file))) for file in files]
    labelled = Counter(kind for kind in kinds if kind[1])  # an empty well is dim at any gain
    commonest = max(labelled, key=labelled.__getitem__, default=None)
    looks = [file.look for file, kind in zip(files, kinds, strict=True) if kind == commonest]
    levels = np.array([[one[band % len(one)] for one in (look.bottom, look.median, look.top)] for look in looks])
    if len(looks) < 2 or not len(levels := levels[levels[:, 2] > levels[:, 0]]):
        return False
    bottom, median, top = levels.T
    span, deep = top - bottom, looks[0].deep
    if max(_spread(span), span.max() / np.median(span) / 4) < _UNLIKE_GAIN or (not deep and span.max() < 32):
        return False
    if np.mean(median - bottom < span / 4) > 2 / 3:  # bright objects on a dark ground, as in fluorescence
        return True
    is_grey = np.mean([(look.chroma or 0) <= GREY_CHROMA for look in looks]) > 2 / 3
    return bool(is_grey and median.min() > 0 and _spread(span / median) ** 3 < _spread(span))  # both rise in step


def _classes(file: ScannedFile) -> set[int]:
    ids = {file.mapping.ids.get(marking, IGNORE) for contents in file.contents for marking in contents.pixels}
    return {number for number in ids if file.mapping.is_object(number)}


def _spread(values: np.ndarray) -> float:
    low, high = np.percentile(values, (10, 90), method="nearest")
    return float(high / low)


def _would_clip_a_class(files: Sequence[ScannedFile], band: int) -> bool:
    """Whether much of some class is among the brightest pixels of its images, as spots, vessels and PET lesions are."""
    pixels: Counter[int] = Counter()
    clipped: Counter[int] = Counter()
    shares = []
    for file in files:
        mapping = file.mapping
        if file.tissue is None:  # a picture, whose objects are taken to be bright
            counts = file.contents[0].counted(mapping).pixels
            shares.append(sum(counts[one] for one in counts if mapping.is_object(one)) / math.prod(file.raster.shape))
        elif (sample := file.tissue.of_band(band, mapping))[0].any():
            values, weights, ids = sample[:, sample[0] != 0]
            beyond = values > _quantiles(values, weights, [1 - 1 / ONE_IN])[0]
            for number in filter(mapping.is_object, np.unique(ids).astype(int).tolist()):
                pixels[number] += int(weights[ids == number].sum())
                clipped[number] += int(weights[(ids == number) & beyond].sum())
    are_small = any(shares) and np.median([share for share in shares if share]) < 2 / ONE_IN
    return bool(are_small) or any(clipped[number] > pixels[number] / 4 for number in pixels)


def _window(files: Sequence[ScannedFile], band: int) -> tuple[float, float]:
    """Nearly all of the labelled voxels lie in it."""
    sample = np.hstack([file.tissue.of_band(band, file.mapping) for file in files if file.tissue and file.look.deep])
    if any(file.look.units_of(band) == "ct" for file in files):
        sample = sample[:, sample[0] > PADDING]
    if not sample.size:
        return 0.0, 1.0
    labelled = ~np.isin(sample[2], [IGNORE, *(files[0].mapping.backgrounds or [0])])
    values, weights, _ = sample[:, labelled] if labelled.any() else sample
    low, high = _quantiles(values, weights, _WINDOW_SHARES)
    # Tissue of nearly one value must still differ from what is darker and from what is brighter.
    margin = max((min(_NARROWEST_HU, float(np.ptp(sample[0])) / 10) or 1) - (high - low), 0) / 2
    return low - margin, high + margin


def _quantiles(values: np.ndarray, weights: np.ndarray, shares: Sequence[float]) -> list[float]:
    order = np.argsort(values)
    reached = np.cumsum(weights[order], dtype=np.float64)
    return values[order][np.searchsorted(reached, np.multiply(shares, reached[-1]))].tolist()
