"""Some images with their labels drawn on them, as a model will be shown them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segtui.data.classes import IGNORE, Class, is_background
from segtui.data.dataset import Dataset, Slice, class_pixels, slices_of
from segtui.data.overlay import PREVIEW_SIDE, class_overlay, save_preview
from segtui.data.rasters import pictures
from segtui.data.rasters.recent import forget_recent
from segtui.units import some_names
from segtui.worker.job import Job

_SMALLEST_SIDE = 480  # smaller images are enlarged, so that outlines do not hide what they outline
_LINE = 20  # the height of a line of the legend
_MOST_IN_LEGEND = 24


def draw_overlays(dataset: Dataset, count: int, job: Job) -> None:
    split_of = {sample: name for name, split in dataset.splits.items() for sample in slices_of(split)}
    chosen = choose(list(split_of), count)
    if chosen:
        job.report.phase("draw overlays", len(chosen), "images")
    for number, sample in enumerate(chosen, start=1):
        present = [one for one in dataset.classes if one.id in sample.pixels and not is_background(one.name)]
        path = job.artifacts / "overlays" / f"{number:02}.jpg"
        save_preview(path, _with_legend(_drawn(sample, dataset), present[:_MOST_IN_LEGEND]))
        name = f"{split_of[sample]}/{sample.name}" if len(dataset.splits) > 1 else sample.name
        job.report.preview(path, f"{name}: {some_names([one.name for one in present]) or 'only background'}")
        job.report.step()


def choose(samples: Sequence[Slice], count: int) -> list[Slice]:
    """The image with most of the rarest class that is not shown yet, and so on; then an even spread of the rest."""
    chosen: list[Slice] = []
    for number, _ in reversed(class_pixels(samples).most_common()):
        if len(chosen) < count and not any(number in sample.pixels for sample in chosen):
            chosen.append(max(samples, key=lambda sample: sample.pixels.get(number, 0)))
    rest = [sample for sample in samples if sample not in chosen]
    rest = [sample for sample in rest if len(sample.pixels) > 1] or rest
    places = np.linspace(0, len(rest) - 1, min(count - len(chosen), len(rest))).round().astype(int)
    return chosen + [rest[place] for place in places]


def _drawn(sample: Slice, dataset: Dataset) -> np.ndarray:
    raster, (height, width) = sample.raster, sample.shape
    step = raster.step_for(PREVIEW_SIDE)
    labels = np.concatenate([sample.read_labels((top, 0, 1, width))[:, ::step] for top in range(0, height, step)])
    forget_recent()
    if step > 1 and raster.is_photo:
        raw = pictures.read_reduced(raster.path, (labels.shape[1], labels.shape[0]))
    else:
        raw = raster.read_every(step, sample.index)
    intensity = dataset.intensity.for_raster(raster)
    forget_recent()
    zoom = math.ceil(_SMALLEST_SIDE / max(labels.shape))
    photo, labels = (part.repeat(zoom, 0).repeat(zoom, 1) for part in (intensity.to_rgb(raw), labels))
    drawn = class_overlay(photo, labels, dataset.classes) if dataset.classes else photo
    stripes = np.add.outer(*map(np.arange, labels.shape)) % 8 < 2
    drawn[(labels == IGNORE) & stripes] = 160
    return drawn


def _with_legend(drawn: np.ndarray, classes: Sequence[Class]) -> np.ndarray:
    font, width = ImageFont.load_default(14), drawn.shape[1]
    legend = Image.new("RGB", (width, _LINE * (len(classes) + 1)), (24, 24, 28))
    pen, x, y = ImageDraw.Draw(legend), 4, 0
    for one in classes:
        name = " ".join(one.name.split())[:40]
        length = 32 + round(font.getlength(name))
        if x > 4 and x + length > width:
            x, y = 4, y + _LINE
        pen.rectangle((x, y + 4, x + 12, y + 16), one.colour, outline="grey")
        pen.text((x + 18, y + 2), name, "white", font)
        x += length
    return np.concatenate([drawn, np.asarray(legend)[: y + _LINE]])
