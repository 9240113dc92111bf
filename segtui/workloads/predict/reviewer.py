"""The run's review: the items that the model was least sure of, and those that would teach it most."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import statistics
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.formats.class_files import classes_from_json
from segtui.data.instances import Instances
from segtui.data.masks.class_maps import read_maps
from segtui.data.prediction import Prediction
from segtui.data.rasters import Raster, open_raster
from segtui.data.video import first_frame
from segtui.errors import InputError, full_disk_explained
from segtui.inference.frames import Source
from segtui.inference.items.images import Images
from segtui.inference.items.pipeline import LARGE_PIXELS
from segtui.inference.items.receipts import Receipt
from segtui.inference.outputs.ranking import Ranked, listed, varied
from segtui.models.preprocessing import Preprocessing
from segtui.review.index import Origin
from segtui.review.writer import ReviewWriter
from segtui.worker.job import Job

MOST_IMAGES, TO_LABEL = 200, 50
MOST_PIXELS = 200_000_000  # of all together, as each mask is read again
KEPT_BYTES = 64 << 20

_NO_MASK = "Its mask is not at hand. Add png to formats to see it here."


class Reviewer:
    """Masks are read back from the output, so a rerun reviews the items that it skipped too."""

    def __init__(self, images: Images, expected: Preprocessing) -> None:
        self._images, self._expected = images, expected
        self._kept: dict[tuple[str, int], bytes] = {}
        self._surest: list[tuple[float, str, int]] = []  # a heap of what is kept
        self._kept_bytes, self._lock = 0, threading.Lock()

    def keep(self, name: str, index: int | None, prediction: Prediction) -> None:
        """For a run that writes no class maps. When there is no more room, the surest frames give way."""
        if prediction.labels.size > LARGE_PIXELS:
            return
        packed = zlib.compress(prediction.labels.astype(np.int16).tobytes(), 1)
        with self._lock:
            self._kept[name, index or 0], self._kept_bytes = packed, self._kept_bytes + len(packed)
            heapq.heappush(self._surest, (prediction.uncertainty or 0, name, index or 0))
            while self._kept_bytes > KEPT_BYTES:
                self._kept_bytes -= len(self._kept.pop(heapq.heappop(self._surest)[1:], b""))

    def write(self, ranking: Sequence[Ranked], output: Path, job: Job) -> None:
        if not ranking:
            return
        to_label = varied(ranking, TO_LABEL)
        job.report.results(label_next=listed(to_label))
        wanted = list(dict.fromkeys([*to_label, *ranking[: 20 * MOST_IMAGES]]))
        header = Receipt.of_item(output, ranking[0].image).header() or {"classes": []}
        classes, names, room = classes_from_json(header["classes"]), dict[Ranked, str](), MOST_PIXELS
        intensity = self._expected.intensity
        with (
            full_disk_explained("The review", job.folder.id),
            ReviewWriter(job.artifacts, classes, intensity, score_name="confidence", has_truth=False) as review,
        ):
            for row in wanted:
                # A file that has since been moved or damaged is left out. The masks stand without a review.
                with contextlib.suppress(InputError, StopIteration):
                    if row not in names and len(set(names.values())) < MOST_IMAGES:
                        room -= self._add(review, row, output, names, room)
            review.recommend(names[row] for row in to_label if row in names)

    def _add(self, review: ReviewWriter, row: Ranked, output: Path, names: dict[Ranked, str], room: int) -> int:
        """Adds the frame, or the whole stack that it is a slice of, and notes its name. Gives its pixels."""
        source = Source(self._images.locate(self._images.by_name[row.image])[1], self._expected)
        header = Receipt.of_item(output, row.image).header() or {"files": {}, "frames": []}
        files = {kind: [output / name for name in header["files"].get(kind, ())] for kind in ("png", "ids")}
        if not source.series:
            name, shape = f"{row.image}:{row.index}", first_frame(source.path).shape[:2]
            own = [path for path in files["png"] if path.stem == f"{row.index:05}"]
            maps = read_maps(own[0], open_raster(own[0])) if own else self._recalled(row.image, [row], shape)
            review.add_prediction(name, Origin.of_file(source.path, frame=row.index), maps, _confidence([row]))
            rows = [row]
        else:
            frames = (Ranked(row.image, **frame) for frame in header["frames"])
            raster, rows = next(pair for pair in _by_series(source.series, frames) if row in pair[1])
            name = row.image if raster.series is None else f"{row.image}:{raster.series}"
            if raster.slices * raster.shape[0] * raster.shape[1] > room:
                return 0
            own = files["png"]
            maps = read_maps(own[0], raster) if own else self._recalled(row.image, rows, raster.shape)
            if own and files["ids"] and not raster.is_stack:
                found = _objects(read_maps(files["ids"][0], raster)[0], maps[0])
                review.add_predicted_objects(name, Origin.of(raster), found, _confidence(rows))
            else:
                worst = int(np.argmax([one.uncertainty or 0 for one in rows]))
                review.add_prediction(name, raster, maps, _confidence(rows), worst)
        if not own and maps.max() == IGNORE:
            review.note(name, _NO_MASK)
        names |= dict.fromkeys(rows, name)
        return maps.size

    def _recalled(self, name: str, rows: Sequence[Ranked], shape: tuple[int, ...]) -> np.ndarray:
        maps = np.full((len(rows), *shape), IGNORE, np.int16)
        for labels, row in zip(maps, rows, strict=True):
            if packed := self._kept.get((name, row.index or 0)):
                labels.flat = np.frombuffer(zlib.decompress(packed), np.int16)
        return maps


def _by_series(series: Sequence[Raster], frames: Iterator[Ranked]) -> Iterator[tuple[Raster, list[Ranked]]]:
    return ((raster, list(itertools.islice(frames, raster.slices))) for raster in series)


def _confidence(rows: Sequence[Ranked]) -> float | None:
    known = [row.uncertainty for row in rows if row.uncertainty is not None]
    return 1 - statistics.fmean(known) if known else None


def _objects(numbers: np.ndarray, labels: np.ndarray) -> Instances:
    """Each has the class of most of its pixels."""
    masks = Instances.of_labels(numbers).masks
    class_ids = [np.bincount(labels[box][pixels]).argmax() for box, pixels in (mask.cropped() for mask in masks)]
    return Instances.of_masks(masks, numbers.shape, class_ids)
