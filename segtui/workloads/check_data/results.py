"""A dataset in figures and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from segtui.data.classes import format_colour
from segtui.data.dataset import Case, Dataset, Slice, class_pixels, slices_of
from segtui.data.dataset.checks import why_untrainable

_MOST_SIZES = 20
_MOST_DUPLICATES = 1000


def describe(dataset: Dataset) -> dict[str, Any]:
    samples = slices_of(dataset.cases)
    labelled = class_pixels(samples).total()
    results: dict[str, Any] = {"format": dataset.format, **_counts(dataset.cases)}
    results |= {"groups": len(dataset.groups)} | ({"grouped_by": dataset.grouping.pattern} if dataset.grouping else {})
    results["ignored_pixels"] = sum(sample.shape[0] * sample.shape[1] for sample in samples) - labelled
    results["trainable"] = not dataset.mapping.problems and why_untrainable(dataset) is None
    if dataset.later:
        results |= {"datasets": 1 + len(dataset.later), "labels_replaced": dataset.replaced}
    results["classes"] = _classes(dataset, samples)
    if len(dataset.splits) > 1:
        results["splits"] = [{"split": name, **_counts(split)} for name, split in dataset.splits.items()]
    results["sizes"] = _sizes(samples)
    results["scaling"] = dataset.scaling
    if (intensity := dataset.intensity).deep or any(intensity.each):
        results["intensity"] = [
            {"band": band + 1, "scaled": way} | ({} if way == "each" else {"low": low, "high": high})
            for band, way, low, high in zip(intensity.bands, intensity.ways, intensity.low, intensity.high, strict=True)
        ]
    results["duplicates"] = [
        {
            "kind": "exact" if copies.exact else "near",
            "across_splits": len(copies.splits) > 1,
            "images": [f"{split}/{name}" if len(dataset.splits) > 1 else name for split, name in copies.members],
        }
        for copies in dataset.copies[:_MOST_DUPLICATES]
    ]
    if len(dataset.copies) > _MOST_DUPLICATES:
        results["duplicates_not_listed"] = len(dataset.copies) - _MOST_DUPLICATES
    return results | {"sources": dataset.sources}


def _counts(cases: Sequence[Case]) -> dict[str, int]:
    """Each slice of a volume is an image."""
    slices, volumes = slices_of(cases), sum(case.raster.is_stack for case in cases)
    counts = {"images": len(slices), "objects": sum(one.counts.objects for one in slices)}
    return counts | ({"volumes": volumes} if volumes else {})


def _classes(dataset: Dataset, samples: Sequence[Slice]) -> list[dict[str, Any]]:
    pixels = class_pixels(samples)
    total = pixels.total()
    images = {
        name: Counter(number for sample in slices_of(split) for number in sample.pixels)
        for name, split in dataset.splits.items()
    }
    return [
        {
            "id": one.id,
            "name": one.name,
            "images": sum(counts[one.id] for counts in images.values()),
            "pixels": pixels[one.id],
            "percent": 100 * pixels[one.id] / total if total else None,
            **({name: counts[one.id] for name, counts in images.items()} if len(images) > 1 else {}),
            "colour": format_colour(one.colour),
        }
        for one in dataset.classes
    ]


def _sizes(samples: Sequence[Slice]) -> list[dict[str, Any]]:
    """The commonest sizes, and always the smallest and the largest."""
    counts = Counter((*sample.shape, sample.raster.bands, sample.raster.dtype.name) for sample in samples)
    by_area = sorted(counts, key=lambda size: size[0] * size[1])
    shown = dict.fromkeys([*(size for size, _ in counts.most_common(_MOST_SIZES - 2)), by_area[0], by_area[-1]])
    return [
        {"width": size[1], "height": size[0], "bands": size[2], "type": size[3], "images": counts[size]}
        for size in shown
    ]
