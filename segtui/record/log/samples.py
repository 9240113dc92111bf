"""Carries one sample's image, prediction and truth from a job to its supervisor, which draws them.

The job's own thread only starts small copies. Another thread turns them into bytes, and writes a file.
"""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from segtui.record.log import ATTEMPT_DIR_VARIABLE

FOLDER, SUFFIX = "samples", ".sample"  # in the attempt's folder. The supervisor makes it only if masks are wanted.
IGNORED = 255  # in a file, where the other values are places in its list of classes
LONGEST_SIDE, LONGEST_SIDE_IN_3D, MOST_SLICES = 512, 256, 32
MOST_WAITING = 64
LEAST_COVERED = 0.8  # of the pixels, by planes of which one is the background. The others may be ignored.
MOST_UNSURE = 0.1  # of the pixels. With more, what the loss was given is no mask.


class Sample(NamedTuple):
    """Each array is a tensor or NumPy's, of shape (planes, slices, height, width)."""

    name: str
    t: float
    grid: tuple[int, ...]  # the prediction's, before it was thinned
    prediction: Any  # one plane of class ids or scores, or a plane of flags for each class
    truth: Any = None  # likewise. A negative id is ignored.
    unsure: Any = None  # where the truth was neither one class nor another
    images: tuple[Any, ...] = ()  # what may be the image. It is shown only if they are all equal.
    aligned: bool = True  # the image lies on the masks' grid
    in_step: bool = False  # it was taken during a step, and not after one


class Allowance:
    """Lets a burst through, such as the first images of a validation, and then one every so often."""

    BURST, GAP_S = 24, 2.0

    def __init__(self) -> None:
        self._spent_until = -math.inf

    def grants(self, t: float) -> bool:
        since = max(self._spent_until, t - self.BURST * self.GAP_S)
        if granted := since + self.GAP_S <= t:
            self._spent_until = since + self.GAP_S
        return granted


def _slice_step(grid: tuple[int, ...]) -> int:
    return math.ceil(min(grid) / MOST_SLICES)


def thinned(array: Any, grid: tuple[int, ...]) -> Any:
    """A view in which the last axes, those of `grid`, have become slices, rows and columns, and are not too many."""
    if len(grid) == 2:
        every = math.ceil(max(grid) / LONGEST_SIDE)
        return array[..., None, ::every, ::every]
    for axis in range(grid.index(min(grid)) - 3, -3, -1):  # a volume is cut across its shortest axis
        array = array.swapaxes(axis, axis - 1)
    every = math.ceil(max(grid) / LONGEST_SIDE_IN_3D)
    return array[..., :: _slice_step(grid), ::every, ::every]


def _class_ids(planes: Any, covering: bool) -> Any:
    """`covering` planes include one for the background."""
    import numpy as np

    if planes.dtype.kind == "f" and not (planes == planes.round()).all():
        planes = planes > (0.5 if planes.min() >= 0 and planes.max() <= 1 else 0)
    if len(planes) == 1:
        return np.nan_to_num(planes[0]).astype(np.int32)
    ids = np.zeros(planes.shape[1:], np.int32)
    for plane in np.argsort(-planes.sum((1, 2, 3)), kind="stable"):  # the largest first, so that nested regions show
        ids[planes[plane] > 0] = plane + (not covering)
    return ids


def _values(ids: Any) -> list[int]:
    """Those at which a run of equal ids begins. `numpy.unique` takes many times as long, and its first call imports."""
    ids = ids.ravel()
    return sorted({int(ids[0]), *ids[1:][ids[1:] != ids[:-1]].tolist()})


def _as_bytes(image: Any) -> Any:
    """RGB if it has three channels, and else the first as grey."""
    import numpy as np

    image = np.moveaxis(image, 0, -1) if len(image) == 3 else image[0]
    if image.dtype == np.uint8 and image.max() > 1:
        return image
    image = np.nan_to_num(image.astype(np.float32))
    values = np.sort(image[:: len(image) // 64 + 1, :: image.shape[1] // 64 + 1], None)
    low, high = values[len(values) // 200], values[-1 - len(values) // 200]
    if low == high:
        low, high = image.min(), image.max()
    return ((image.clip(low, high) - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def encoded(sample: Sample) -> bytes:
    """A line of JSON, and then the pixels of one slice: the prediction's, the truth's and the image's."""
    import numpy as np

    truth = None if sample.truth is None else np.asarray(sample.truth)
    if sample.unsure is not None and np.asarray(sample.unsure).mean() > MOST_UNSURE:
        truth = None
    prediction = np.asarray(sample.prediction)
    telling = truth if truth is not None and len(truth) > 1 else prediction
    covering = len(telling) > 1 and telling.sum(0).max() <= 1 and (telling.sum(0) == 1).mean() > LEAST_COVERED
    if covering and prediction.dtype.kind == "f" and len(prediction) > 1:
        prediction = prediction.argmax(0)[None]
    masks = [_class_ids(each, covering) for each in (prediction, truth) if each is not None]
    present = list(map(_values, masks))
    if not sample.in_step and any(255 in values for values in present):
        # By hand it is the foreground of a black and white mask, and else the usual mark of ignored pixels.
        binary = {*present[0], *present[-1]} <= {0, 1, 255} and not {1, 255} <= {*present[-1]}
        masks = [np.where(mask == 255, 1 if binary else -1, mask) for mask in masks]
        present = list(map(_values, masks))
    present = [[value for value in values if value >= 0] for values in present]
    depth = int((masks[-1] > 0).sum((1, 2)).argmax())
    classes = sorted({value for values in present for value in values})[:IGNORED]
    cuts = [mask[depth] for mask in masks]
    parts = [np.where(cut < 0, IGNORED, np.searchsorted(classes, cut).clip(0, IGNORED)).astype("u1") for cut in cuts]
    images = [np.asarray(image) for image in sample.images]
    if images and all(np.array_equal(images[0], other) for other in images[1:]):
        parts.append(_as_bytes(images[0][:, depth]))
    header = {
        **{key: getattr(sample, key) for key in ("name", "t", "aligned", "in_step")},
        "classes": classes,
        "present": present,
        "shapes": [part.shape for part in parts],
        "slice": [depth * _slice_step(sample.grid) + 1, min(sample.grid)] if len(sample.grid) == 3 else None,
    }
    return b"".join([json.dumps(header).encode(), b"\n", *(part.tobytes() for part in parts)])


class Outbox:
    """A process has one, which the hooks and `segtui.log_masks` share."""

    def __init__(self) -> None:
        self.writing_s = 0.0  # the CPU time that the latest sample took to write
        self.reset()

    def reset(self) -> None:
        self.copying: deque[tuple[Any, Sample]] = deque(maxlen=MOST_WAITING)
        self._copied: deque[Sample] = deque(maxlen=MOST_WAITING)

    @property
    def folder(self) -> Path | None:
        attempt = os.environ.get(ATTEMPT_DIR_VARIABLE)
        return Path(attempt, FOLDER) if attempt and Path(attempt, FOLDER).is_dir() else None

    def put(self, sample: Sample) -> None:
        """Copies the arrays, which the job may then change. A CUDA device is not waited for."""
        devices = set()

        def copy(array: Any) -> Any:
            if not hasattr(array, "is_cuda"):
                return None if array is None else array.copy()
            array = array.float() if array.is_floating_point() else array
            if array.is_cuda:
                devices.add(array.device)
            return array.to("cpu", non_blocking=array.is_cuda, copy=True)

        masks = {name: copy(getattr(sample, name)) for name in ("prediction", "truth", "unsure")}
        sample = sample._replace(**masks, images=tuple(map(copy, sample.images)))
        events = []
        for device in devices:
            cuda = sys.modules["torch"].cuda
            events.append(cuda.Event())
            events[-1].record(cuda.current_stream(device))
        self.copying.append((events, sample))
        self.settle()

    def settle(self) -> None:
        """Notice the copies that are done. Only the job's own thread may: others can break a graph capture."""
        while self.copying:
            events = self.copying[0][0]
            if events and (
                sys.modules["torch"].cuda.is_current_stream_capturing() or not all(e.query() for e in events)
            ):
                return
            self._copied.append(self.copying.popleft()[1])

    def write(self) -> None:
        """For a background thread. With no supervisor to take them, the files stop at a limit."""
        while self._copied:
            try:
                sample = self._copied.popleft()
            except IndexError:  # the other thread that writes has taken it
                return
            if (folder := self.folder) and sum(1 for _ in folder.iterdir()) < MOST_WAITING:
                began, draft = time.thread_time(), folder / f"{sample.t:.6f}-{os.getpid()}.tmp"
                draft.write_bytes(encoded(sample))
                draft.replace(draft.with_suffix(SUFFIX))
                self.writing_s = time.thread_time() - began


OUTBOX = Outbox()
os.register_at_fork(after_in_child=OUTBOX.reset)
