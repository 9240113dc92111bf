"""Keeps the masks of every scored image, where its photo is, and a copy of the photos that scored worst."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Class, is_background
from segtui.data.instances import Instances
from segtui.data.rasters import Raster
from segtui.data.rasters.header import Planes
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.record.events.lines import FORMAT
from segtui.review.files import FOLDER, index_file
from segtui.review.index import Box, Index, Label, Origin, ScoredImage, Span, worst_first, write_index
from segtui.review.maps import band_rows, count_pairs, pack_runs, to_runs
from segtui.review.objects import class_ious, object_maps
from segtui.review.originals import Originals, reduced

COPIES = 50
COPY_BYTES = 32 << 20


@dataclass(frozen=True)
class Source:
    """An image file, a slice of a stack, or a frame of a video or of a folder of frames."""

    path: Path
    slice: int | None = None
    frame: int | None = None
    more: tuple[Path, ...] = ()  # files with further bands
    planes: Planes = "auto"
    series: int | None = None

    @classmethod
    def of(cls, raster: Raster, slice: int | None = None) -> Source:
        return cls(raster.path, slice, None, tuple(other.path for other in raster.more), raster.planes, raster.series)


# A function gives uint8 RGB for a photo that is in no file. It is called at the end, and only for the worst images.
Photo = Source | Callable[[], np.ndarray]


class ReviewWriter:
    """An earlier review stays whole until `close` replaces it. As a context manager, a failure leaves it as it was.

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
    ) -> None:
        self._index_file = index_file(artifacts)
        self._pack = artifacts / FOLDER / f"pack.0.{os.urandom(4).hex()}.bin"
        self._index = Index(
            format=FORMAT,
            pack=self._pack.name,
            score_name=score_name,
            noun=noun,
            caption=caption,
            background=_background(classes),
            classes=[Label(each.id, each.name, each.colour) for each in classes],
            intensity=intensity.to_json() if intensity else None,
            images=[],
        )
        self._entries: dict[str, ScoredImage] = {}
        self._ranks = itertools.count()
        self._drawn: dict[str, Callable[[], np.ndarray]] = {}
        self._pack.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._pack.open("xb")

    def __enter__(self) -> ReviewWriter:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.close()
        else:
            self.discard()

    def add(self, name: str, photo: Photo, truth: np.ndarray, predicted: np.ndarray, score: float | None) -> None:
        """Two maps of class ids at the photo's size. IGNORE is unscored in the truth, and no class in a prediction."""
        entry, pairs = self._store(name, photo, truth, predicted, score)
        entry.ious = _rounded(_class_ious(pairs))

    def add_objects(
        self,
        name: str,
        photo: Photo,
        true: Instances,
        found: Instances,
        ignored: np.ndarray | bool,
        score: float | None,
    ) -> None:
        """Each found mask is the prediction for the true object of its index. `ignored` marks the unscored pixels."""
        entry, _ = self._store(name, photo, *object_maps(true, found, ignored), score)
        entry.objects, entry.ious = true.class_ids.tolist(), _rounded(class_ious(true, found))

    def note(self, name: str, text: str, region: Box | None = None) -> None:
        """A remark to show with an image that was added, and the (top, left, height, width) that it is about.

        The screen lists images with notes in the order of these calls.
        """
        entry = self._entries[name]
        entry.note, entry.rank = text, next(self._ranks)
        entry.region = (int(region[0]), int(region[1]), int(region[2]), int(region[3])) if region else None

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            self._index.images = list(self._entries.values())
            self._copy_worst()
            self._file.close()
        except BaseException:
            self.discard()
            raise
        write_index(self._index_file, self._index)
        for pack in self._pack.parent.glob("pack.0.*.bin"):
            if pack != self._pack:
                pack.unlink(missing_ok=True)

    def discard(self) -> None:
        """Drop what was added, unless it has been closed."""
        if not self._file.closed:
            self._pack.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # closing writes what is left, which a full disk refuses
                self._file.close()

    def _store(
        self, name: str, photo: Photo, truth: np.ndarray, predicted: np.ndarray, score: float | None
    ) -> tuple[ScoredImage, Counter[tuple[int, int]]]:
        if truth.ndim != 2 or truth.shape != predicted.shape:
            raise ValueError(f"The truth of {name} has shape {truth.shape}, and its prediction {predicted.shape}.")
        if name in self._entries:
            raise ValueError(f"Two images of one review are both named {name}.")
        height, width = truth.shape
        score = None if score is None or not math.isfinite(score) else float(score)
        entry = ScoredImage(name, (height, width), score, [], band_rows(width), [])
        pairs: Counter[tuple[int, int]] = Counter()
        for top in range(0, height, entry.band_rows):
            runs = to_runs(truth[top : top + entry.band_rows], predicted[top : top + entry.band_rows])
            entry.bands.append(self._append(pack_runs(runs)))
            pairs.update(count_pairs(runs))
        if isinstance(photo, Source):
            entry.origin = _origin(photo)
        else:
            self._drawn[name] = photo
        self._entries[name] = entry
        return entry, pairs

    def _append(self, data: bytes) -> Span:
        return self._file.tell(), self._file.write(data)

    def _copy_worst(self) -> None:
        worst = sorted(self._entries.values(), key=worst_first)[:COPIES]
        copies: dict[str, bytes] = {}
        with contextlib.closing(Originals(self._index.intensity)) as originals:
            for entry in sorted(worst, key=_reading_order):
                try:
                    pixels = originals.overview(entry) if entry.origin else reduced(self._drawn[entry.name]())
                except InputError:  # the scores stand, and the screen says why there is no photo
                    continue
                encoded = io.BytesIO()
                Image.fromarray(pixels).save(encoded, "JPEG", quality=90, subsampling=0)
                copies[entry.name] = encoded.getvalue()
        end = self._file.tell() + COPY_BYTES
        for entry in worst:
            if entry.name in copies and self._file.tell() < end:
                entry.copy = self._append(copies[entry.name])


def _reading_order(entry: ScoredImage) -> tuple[str, int]:
    """A stack or a video is then opened once, and read forwards."""
    return (entry.origin.path, entry.origin.frame or entry.origin.slice or 0) if entry.origin else ("", 0)


def _background(classes: Sequence[Class]) -> int | None:
    """The class whose absence is "missed" and not "wrong class". A street scene has none."""
    named = [each.id for each in classes if is_background(each.name)]
    return named[0] if named else 0 if len(classes) == 2 and classes[0].id == 0 else None


def _origin(source: Source) -> Origin:
    path = source.path.absolute()
    status = path.stat() if path.is_file() else None
    size, modified = (status.st_size, int(status.st_mtime)) if status else (None, None)
    more = tuple(str(other.absolute()) for other in source.more)
    return Origin(str(path), size, modified, source.slice, source.frame, more, source.planes, source.series)


def _class_ious(pairs: Counter[tuple[int, int]]) -> dict[int, float]:
    unions: Counter[int] = Counter()
    for (true, predicted), pixels in pairs.items():
        if true != IGNORE:
            unions.update(dict.fromkeys({true, predicted} - {IGNORE}, pixels))
    return {class_id: pairs[class_id, class_id] / union for class_id, union in unions.items()}


def _rounded(ious: dict[int, float]) -> list[tuple[int, float]]:
    return [(int(class_id), round(float(iou), 4)) for class_id, iou in sorted(ious.items())]
