"""Chooses the scale, the crop and the batch from the data and the device. No clock is read, so a plan repeats."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from segtui.data.classes import Class
from segtui.data.dataset import Dataset, Sample, Slice, class_pixels
from segtui.data.volume import Grid
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.head import FEATURE_DROPOUT
from segtui.training.semantic.label_survey import LabelSurvey
from segtui.training.semantic.means import Encoding, Means
from segtui.training.semantic.object_survey import ObjectSurvey
from segtui.training.semantic.order import rare_classes_first

SMALLEST_SIDE, USUAL_SIDE = 224, 512  # pretrained encoders have seen whole scenes between these sizes
THINNEST, THICK_ENOUGH = 3, 12  # pixels across a class's objects, after scaling
# The sizes of objects after scaling. Small ones are enlarged to the first, and never shrink below the second.
SMALLEST_OBJECT, CLEAR_OBJECT, LARGE_OBJECT, MOST_ENLARGING = 10, 24, 48, 3
ENOUGH_IMAGES = 80  # rather than encode fewer than these, large images are made smaller
MOST_VIEWS = 4
LEAST_STEPS = 50  # in an epoch, however small the dataset

# The peak of a step's tensors in fp32, for each pixel of a batch: of the head, of unet:resnet18, and for each output.
_HEAD_BYTES, _WHOLE_BYTES, _OUTPUT_BYTES = 650, 1400, 20
_VOXEL_BYTES = 300  # the same for the 3D network
_SIDES = ({"left", "right"}, {"l", "r"}, {"lt", "rt"})
_MEASURED_IMAGES = 12
_LINE_CELLS, _LINE_DROPOUT = 3000, 0.88
_LINE_SLACK = 2  # or a head would learn by heart where in its cell each label lies
_RATES = {"head": 6e-3, "smp": 1e-3, "transformers": 2e-4}


@dataclass(frozen=True)
class Wishes:
    """What the user has set. None leaves the choice to the plan."""

    scale: float | None = None
    crop: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    stride: int | None = None  # only a trained head has a say in this


@dataclass(frozen=True)
class Plan:
    scale: float
    side: int | None
    tile: int
    stride: int  # pixels in a cell of features, after scaling. 1 for a model that trains whole.
    widths: tuple[int, ...]  # of the head
    crop: int
    batch_size: int
    lr: float
    pixels_in_time: float  # how many, after scaling, can be encoded in their share of the time
    context: bool = False  # the head's cells look at those around them
    is_larger: bool = False  # the encoder is DINOv2-base, or costs as much
    is_upright: bool = False
    uses_muon: bool = False  # for a head. A 3D network always does.
    dropout: float = FEATURE_DROPOUT
    slack: int = 0  # pixels by which a crop may lie off its cells
    views: int = 0  # of each tile, to encode after the tiles themselves

    # For volumes.
    grid: Grid | None = None
    strides: tuple[tuple[int, ...], ...] = ()  # of a 3D network's levels

    @property
    def patch(self) -> tuple[int, ...]:
        """A 3D network's crop."""
        return self.grid.window if self.grid else ()

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.stride, self.is_larger)

    def preprocessing(self, dataset: Dataset) -> Preprocessing:
        return Preprocessing(
            dataset.intensity, dataset.familiar, self.tile, self.grid, side=self.side, scale=self.scale
        )

    def kept_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """A flat tile is padded to whole cells, and to at least one crop."""
        if self.patch:
            return tuple(shape)
        return tuple(max(math.ceil(side / self.stride) * self.stride, self.crop) for side in shape)

    def steps_per_epoch(self, pixels: int, ranks: int) -> int:
        """An epoch's crops have as many pixels as the data."""
        return max(math.ceil(pixels / (self._crop_pixels * self.batch_size * ranks)), LEAST_STEPS)

    def tile_share(self, samples: Sequence[Sample]) -> int | None:
        """The most tiles to take of one, so that the first of several huge images does not use up the time of all."""
        if self.patch:
            return None
        if self.grid is None:
            return max(math.ceil(4 * self.pixels_in_time / self.tile**2 / len(samples)), 4)
        areas = [math.prod(self.grid.scaled_shape(one.shape, one.spacing)[1:]) for one in samples]
        return max(math.ceil(2 * self.pixels_in_time / sum(min(area, self.tile**2) for area in areas)), 4)

    def within(self, room_bytes: float, outputs: int) -> Plan:
        """With the batch halved until a step should fit. Batch norm needs two crops."""
        own = _VOXEL_BYTES if self.patch else _HEAD_BYTES if self.stride > 1 else _WHOLE_BYTES
        batch_size = self.batch_size
        while batch_size >= 4 and batch_size * self._crop_pixels * (own + outputs * _OUTPUT_BYTES) > room_bytes:
            batch_size //= 2
        return replace(self, batch_size=batch_size)

    def describe(self) -> str:
        size = f"images resized to the area of {self.side} px squared" if self.side else f"scale {self.scale:g}"
        cells = f", features every {self.stride} px" if self.stride > 1 else ""
        views = f", up to {self.views} more view{'s' * (self.views > 1)} of each" if self.views else ""
        crop = f"tiles to {self.tile} px{views}{cells}, crop {self.crop}"
        if self.patch:
            crop = f"patches of {' x '.join(map(str, reversed(self.patch)))}"
        return f"{self.grid.describe() if self.grid else size}, {crop}, batch {self.batch_size}, lr {self.lr:g}"

    @property
    def _crop_pixels(self) -> int:
        return math.prod(self.patch) if self.patch else self.crop**2


def choose_flips(wish: str, classes: Sequence[Class], grid: Grid | None, upright: bool = False) -> str:
    """Mirroring would teach that a left thing is a right one. Where anything lies in a body says what it is.

    Scenes and large objects are kept `upright`. What lies where is read from features, which don't turn with a crop.
    """
    if wish != "auto":
        return wish
    if grid and (grid.directions or len(classes) > 2):
        return "none"
    words = {word.casefold() for one in classes for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", one.name)}
    return "none" if any(pair <= words for pair in _SIDES) else "mirror" if upright else "all"


def make_plan(
    samples: Sequence[Slice],
    held_out: int,
    kind: str,
    means: Means,
    wishes: Wishes,
    objects: ObjectSurvey | None = None,
) -> Plan:
    """For flat images."""
    labels = LabelSurvey.of(rare_classes_first(samples, seed=0)[:_MEASURED_IMAGES])
    sides = sorted(math.sqrt(math.prod(sample.shape)) for sample in samples)
    usual = statistics.median(sides)
    scale = wishes.scale or _scale(len(samples), usual, means.cells * 16**2, labels.thinnest, objects)
    side = round(usual * scale) if wishes.scale is None and _are_mixed_photos(samples, sides) else None
    area = (usual * scale) ** 2 * (len(samples) + held_out)
    shortest = statistics.median(min(sample.shape) for sample in samples) * scale
    plan = plan_flat(area, shortest, kind, means, wishes, objects.long * scale if objects else None)
    plan = replace(plan, scale=1.0 if side else scale, side=side, is_upright=labels.is_upright and not objects)
    if kind != "head":
        return plan
    rounds = means.rounds(plan.encoding, area) if means.is_timed else 0
    plan = replace(plan, views=int(min(max(rounds - 1, 0) * (1 + held_out / len(samples)), MOST_VIEWS)))
    if not objects and labels.has_only_lines(plan.stride / 2 / scale):
        dropout = _dropout_for_lines(samples, scale / plan.stride)
        are_few = dropout > FEATURE_DROPOUT
        return replace(plan, dropout=dropout, uses_muon=not are_few, slack=_LINE_SLACK if are_few else 0)
    return replace(plan, context=plan.context or not objects)


def _dropout_for_lines(samples: Sequence[Slice], cells_a_pixel: float) -> float:
    """Lines that fill few cells would be learnt by heart from the features, and the sooner with Muon."""
    cells = sum(sorted(class_pixels(samples).values())[:-1]) * cells_a_pixel**2
    return round(min(max(1 - cells / _LINE_CELLS, FEATURE_DROPOUT), _LINE_DROPOUT), 2)


def plan_flat(
    area: float, shortest: float, kind: str, means: Means, wishes: Wishes, length: float | None = None
) -> Plan:
    """For images or slices that have been scaled: `area` is that of all, and `shortest` the side of a usual one.

    Objects of some `length` get crops that hold one, in batches of the usual number of pixels. The borders
    between small ones show only in the pixels, so a head is then wider where it reads those, and learns faster.
    Long ones leave less to the pixels, and get finer features.
    """
    recipe, frozen, are_long = means.recipe, kind == "head", length is not None and length > LARGE_OBJECT
    encoding = means.encoding(area, wishes.stride, wants_detail=are_long)
    stride = encoding.stride
    unit = stride if frozen else 32
    usual, batch_size = (recipe.head_crop, recipe.head_batch) if frozen else (recipe.whole_crop, recipe.whole_batch)
    if length is not None:
        fitting = min(max(1.25 * length, usual * 3 / 4), usual * 4 / 3)
        usual, batch_size = round(fitting), int(batch_size * (usual / fitting) ** 2)
    (half, quarter, cell), more = recipe.widths, frozen and length is not None and not are_long
    crop = wishes.crop or min(usual, shortest)
    crop = max(round(crop / unit), 2) * unit
    return Plan(
        scale=1.0,
        side=None,
        tile=max(48 * stride if frozen else 768, USUAL_SIDE, crop),
        stride=stride if frozen else 1,
        widths=(half * 3 // 2, quarter * 7 // 40 * 8, cell) if more else recipe.widths,
        crop=crop,
        batch_size=wishes.batch_size or batch_size,
        lr=wishes.lr or _RATES[kind] * (2 if more else 1),
        pixels_in_time=means.cells / encoding.cells(1),
        context=are_long,
        uses_muon=frozen and not more,
        is_larger=frozen and encoding.is_larger,
    )


def _scale(images: int, side: float, pixels_in_time: float, thickness: float, objects: ObjectSurvey | None) -> float:
    """Small images are enlarged. Large ones shrink to save time, but never so far that a thin class is lost.

    Large objects shrink too, so that the head sees them whole, but never so far that the small ones run together.
    """
    if side <= USUAL_SIDE and not objects:
        return round(max(SMALLEST_SIDE / side, 1), 3)
    scale = 1.0
    if side > USUAL_SIDE:
        useful = max(USUAL_SIDE / side, THICK_ENOUGH / thickness)
        in_time = math.sqrt(pixels_in_time / min(images, ENOUGH_IMAGES)) / side
        scale = max(min(useful, in_time), 2 * SMALLEST_SIDE / side)
    if objects:
        scale = max(min(scale, LARGE_OBJECT / objects.usual), CLEAR_OBJECT / objects.small)
    scale = min(max(scale, THINNEST / thickness), 1)
    enlarged = min(SMALLEST_OBJECT / objects.small, MOST_ENLARGING) if objects else 0
    scale = max(scale, SMALLEST_SIDE / side, enlarged)
    return 1.0 if 0.85 < scale < 1.15 else float(f"{scale:.3g}")  # a slight change would blur more than it gives


def _are_mixed_photos(samples: Sequence[Slice], sides: Sequence[float]) -> bool:
    """Photos from several cameras show like scenes at unlike sizes. In scans and maps a pixel has a fixed size."""
    photos = all(sample.path.suffix.lower() in (".jpg", ".jpeg") for sample in samples)
    return photos and sides[len(sides) * 9 // 10] > 2 * sides[len(sides) // 10]
