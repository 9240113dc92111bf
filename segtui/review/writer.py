"""Keeps the masks of every scored image, where its photo is, and a copy of the photos that scored worst."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import os
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Class, background_ids, is_background, regions_of
from segtui.data.dataset import Slice
from segtui.data.instances import Instances
from segtui.data.rasters import Raster
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.metrics.confusion import Confusion
from segtui.record.events.lines import FORMAT
from segtui.review.files import FOLDER, index_file
from segtui.review.index import Box, Label, Note, Origin, Review, ScoredImage, Span, worst_first, write_index
from segtui.review.maps import band_rows, count_pairs, pack_runs, runs_in_bands
from segtui.review.object_writer import ObjectWriter
from segtui.review.originals import Originals, overview_factor
from segtui.review.volume_writer import VolumeWriter
from segtui.review.worst_slice import worst_voxel

COPIES = 50
COPY_BYTES = 32 << 20
COPY_VOXELS = 1_200_000_000

# A function gives uint8 RGB for a photo that is in no file. It is called at the end, and only for the worst images.
Photo = Origin | Callable[[], np.ndarray]


class ReviewWriter:
    """A context manager. An earlier review stays whole, and is replaced only when the block ends well.

    `intensity` turns deep or many-band files into pictures. With the noun "object", the classes are the objects of
    a video.
    """

    def __init__(
        self,
        artifacts: Path,
        classes: Sequence[Class],
        intensity: Intensity | None = None,
        *,
        score_name: str = "mIoU",
        caption: str = "",
        noun: str = "class",
        has_truth: bool = True,
    ) -> None:
        self._index_file = index_file(artifacts)
        self._pack = artifacts / FOLDER / f"pack.0.{os.urandom(4).hex()}.bin"
        self._index = Review(
            format=FORMAT,
            pack=self._pack.name,
            score_name=score_name,
            noun=noun,
            about=caption,
            background=_background(classes),
            labels=_labels(classes),
            intensity=intensity.to_json() if intensity else None,
            images=[],
            has_truth=has_truth,
        )
        self._entries: dict[str, ScoredImage] = {}
        self._index.folder, self._classes = self._pack.parent, classes
        self._volume: VolumeWriter | None = None
        self._ranks = itertools.count()
        self._drawn: dict[str, Callable[[], np.ndarray]] = {}
        self._pack.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._pack.open("xb")

    def __enter__(self) -> ReviewWriter:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self._finish_volume()
                self._index.images = list(self._entries.values())
                if self._index.has_truth:  # a prediction's images may be private, and no report shows them
                    self._copy_worst()
                self._file.close()
                write_index(self._index_file, self._index)
                for pack in self._pack.parent.glob("pack.0.*.bin"):
                    if pack != self._pack:
                        pack.unlink(missing_ok=True)
        finally:
            if not self._file.closed:
                self._pack.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # closing writes what is left, which a full disk refuses
                    self._file.close()

    def add(self, name: str, photo: Photo, truth: np.ndarray, predicted: np.ndarray, score: float | None) -> None:
        """Two maps of class ids at the photo's size. IGNORE is unscored in the truth, and no class in a prediction."""
        if truth.ndim != 2 or truth.shape != predicted.shape:
            raise ValueError(f"The truth of {name} has shape {truth.shape}, and its prediction {predicted.shape}.")
        self._check_new(name)
        height, width = truth.shape
        score = None if score is None or not math.isfinite(score) else float(score)
        self._entries[name] = entry = ScoredImage(name, (height, width), score, [], band_rows(width), [])
        pairs: Counter[tuple[int, int]] = Counter()
        for runs in runs_in_bands(truth, predicted):
            entry.bands.append(self._append(pack_runs(runs)))
            pairs.update(count_pairs(runs))
        entry.ious = _rounded(_class_ious(pairs))
        if isinstance(photo, Origin):
            entry.origin = photo
        else:
            self._drawn[name] = photo

    def add_slice(
        self,
        sample: Slice,
        truth: np.ndarray,
        predicted: np.ndarray,
        score: float | None,
        objects: tuple[Instances, Instances] | None = None,
    ) -> None:
        """A photo with its score, or the next slice of a volume on the file's own grid.

        `objects` are the true and the found ones. A volume scores their F1, or without them its mean Dice.
        """
        if self._volume and self._volume.name != sample.case.name:
            self._finish_volume()
        if sample.index is None:
            self.add(sample.name, Origin.of(sample.raster), truth, predicted, score)
            entry = self._entries[sample.name]
            if any(one.regions for one in self._classes):
                entry.ious = _region_ious(Confusion(self._classes).add(truth, predicted))
            if objects:
                writer = ObjectWriter(sample.raster, self._append)
                writer.add(0, truth, *objects)
                entry.tally = writer.finish(statistics.fmean(iou for _, iou in entry.ious) if entry.ious else None)
            return
        if self._volume is None:
            self._check_new(sample.case.name)
            self._volume = VolumeWriter(sample.case.name, sample.raster, self._classes, self._append)
        self._volume.add(sample.index, truth, predicted, objects)

    def add_objects(
        self, name: str, photo: Photo, maps: tuple[np.ndarray, np.ndarray], class_ids: np.ndarray, ious: Sequence[float]
    ) -> None:
        """`maps` are those of `object_maps`. Each object has a class and an IoU, and the image scores their mean."""
        self.add(name, photo, *maps, statistics.fmean(ious))
        by_class = {one: statistics.fmean(np.compress(class_ids == one, ious)) for one in set(class_ids.tolist())}
        self._entries[name].objects, self._entries[name].ious = class_ids.tolist(), _rounded(by_class)

    def add_prediction(
        self, name: str, source: Raster | Origin, maps: np.ndarray, confidence: float | None, worst: int = 0
    ) -> None:
        """Where there is no truth. `maps` has the class ids of each slice, and a volume opens at the `worst` one."""
        if isinstance(source, Origin) or not source.is_stack:
            self.add(name, source if isinstance(source, Origin) else Origin.of(source), maps[0], maps[0], confidence)
            return
        self._check_new(name)
        self._volume = VolumeWriter(name, source, self._classes, self._append)
        for index, labels in enumerate(maps):
            self._volume.add(index, labels, labels, None)
        self._finish_volume()
        entry = self._entries[name]
        assert entry.volume
        entry.score = confidence
        if ((maps[worst] != IGNORE) & (maps[worst] != self._index.background)).any():
            entry.volume.worst = (worst, *entry.volume.worst[1:])

    def add_predicted_objects(self, name: str, origin: Origin, found: Instances, confidence: float | None) -> None:
        self.add_prediction(name, origin, found.id_map().astype(np.int32)[None], confidence)
        entry, class_ids = self._entries[name], found.class_ids.tolist()
        entry.objects, entry.ious = class_ids, _rounded(dict.fromkeys(class_ids, 1.0))

    def recommend(self, names: Iterable[str]) -> None:
        """The images to label next."""
        self._index.to_label = [name for name in dict.fromkeys(names) if name in self._entries]

    def note(self, name: str, text: str, region: Box | None = None) -> None:
        """A remark to show with an image or a slice ("case:7"), and the (top, left, height, width) that it is about.

        The screen lists images with notes in the order of these calls.
        """
        self._finish_volume()
        box = (int(region[0]), int(region[1]), int(region[2]), int(region[3])) if region else None
        if name in self._entries:
            entry = self._entries[name]
            entry.note, entry.rank, entry.region = text, next(self._ranks), box
            return
        case, _, index = name.rpartition(":")
        entry = self._entries[case]
        assert entry.volume
        entry.volume.notes.append(Note(int(index), text, box))
        if not entry.note:
            entry.note, entry.rank = f"{text}, on slice {index}", next(self._ranks)

    def _check_new(self, name: str) -> None:
        if name in self._entries:
            raise ValueError(f"Two images of one review are both named {name}.")

    def _finish_volume(self) -> None:
        if self._volume is None:
            return
        entry = self._entries[self._volume.name] = self._volume.finish()
        entry.ious, self._volume = _region_ious(self._volume.confusion), None
        if self._index.background is None:  # the class that the volume's score leaves out
            self._index.background = min(background_ids(self._classes), default=None)
        self._file.flush()
        assert entry.volume
        entry.volume.worst = worst_voxel(self._index, entry)

    def _append(self, data: bytes) -> Span:
        return self._file.tell(), self._file.write(data)

    def _copy_worst(self) -> None:
        worst = sorted(self._entries.values(), key=worst_first)[:COPIES]
        # A volume is read whole for the one slice that is copied, which takes seconds if it is large.
        read = itertools.accumulate((entry.voxels if entry.volume else 0 for entry in worst), initial=0)
        worst = [entry for entry, voxels in zip(worst, read, strict=False) if voxels < COPY_VOXELS]
        copies: dict[str, bytes] = {}
        with contextlib.closing(Originals(self._index.intensity)) as originals:
            for entry in sorted(worst, key=_reading_order):
                try:
                    pixels = originals.overview(entry) if entry.origin else self._drawn[entry.name]()
                except InputError:  # the scores stand, and the screen says why there is no photo
                    continue
                picture, encoded = Image.fromarray(pixels).reduce(overview_factor(pixels.shape)), io.BytesIO()
                picture.save(encoded, "JPEG", quality=90, subsampling=0)
                copies[entry.name] = encoded.getvalue()
        end = self._file.tell() + COPY_BYTES
        for entry in worst:
            if entry.name in copies and self._file.tell() < end:
                entry.copy = self._append(copies[entry.name])


def _reading_order(entry: ScoredImage) -> tuple[str, int]:
    """A stack or a video is then opened once, and read forwards."""
    return (entry.origin.path, entry.origin.frame or entry.origin.slice or 0) if entry.origin else ("", 0)


def _labels(classes: Sequence[Class]) -> list[Label]:
    """The classes, and the unions of them that have no class of their name."""
    labels = {one.id: Label(one.id, one.name, one.colour) for one in classes}
    for region in regions_of(classes):
        if region.members != (region.id,):
            colour = labels.get(region.id, labels[region.members[0]]).colour
            labels[region.id] = Label(region.id, region.name, colour, region.members)
    return list(labels.values())


def _region_ious(confusion: Confusion) -> list[tuple[int, float]]:
    return _rounded({row["id"]: row["iou"] for row in confusion.per_class() if row["iou"] is not None})


def _background(classes: Sequence[Class]) -> int | None:
    """The class whose absence is "missed" and not "wrong class". A street scene has none."""
    named = [each.id for each in classes if is_background(each.name)]
    return named[0] if named else 0 if len(classes) == 2 and classes[0].id == 0 else None


def _class_ious(pairs: Counter[tuple[int, int]]) -> dict[int, float]:
    unions: Counter[int] = Counter()
    for (true, predicted), pixels in pairs.items():
        if true != IGNORE:
            unions.update(dict.fromkeys({true, predicted} - {IGNORE}, pixels))
    return {class_id: pairs[class_id, class_id] / union for class_id, union in unions.items()}


def _rounded(ious: dict[int, float]) -> list[tuple[int, float]]:
    return [(int(class_id), round(float(iou), 4)) for class_id, iou in sorted(ious.items())]


def object_maps(true: Instances, found: Instances, ignored: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """Each found mask is the prediction for the true object of its index, and takes that object's number.

    Where one object claims a pixel rightly and another wrongly, the wrong claim shows.
    """
    right, wrong = np.zeros((2, *true.shape), np.int32)
    for index in true.painting_order():
        box, pixels = found.masks[index].cropped()
        inside = true.masks[index].to_array()[box]
        right[box][pixels & inside] = wrong[box][pixels & ~inside] = index + 1
    truth = true.id_map().astype(np.int32)
    return np.where(ignored & (truth == 0), IGNORE, truth), np.where(wrong > 0, wrong, right)
