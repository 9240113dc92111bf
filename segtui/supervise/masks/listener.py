"""Turns the samples that a job sends, and the images that it writes for TensorBoard, into the run's previews."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.log.samples import FOLDER, SUFFIX, Allowance
from segtui.record.secrets.marks import conceal
from segtui.record.storage.files import atomic_write
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.supervise.step_count import StepCount

if TYPE_CHECKING:
    from PIL import Image

    from segtui.supervise.tensorboard.wire import Picture

MOST_KEPT, LONGEST_NAME, MOST_A_POLL = 120, 80, 8
STEP_WAIT_S = 3.0  # for the hooks' report of the step at which a sample was taken
COLLAPSED_SAMPLES, COLLAPSED_STEPS = 3, 20


class _Kept(NamedTuple):
    t: float
    name: str
    path: Path


class MaskListener:
    def __init__(self, run: RunFolder, attempt: Attempt, writer: EventWriter, steps: StepCount | None) -> None:
        self._run, self._attempt, self._writer, self._steps = run, attempt, writer, steps
        self._inbox = attempt.path / FOLDER
        self._kept: list[_Kept] = []
        self._count = 0
        self._pictures: deque[Picture] = deque(maxlen=Allowance.BURST)
        self._allowance = Allowance()
        self._one_class: list[tuple[int, int | None]] = []  # the latest samples in a row: that class, and the step
        self._warned = False

    def add_picture(self, picture: Picture) -> None:
        if self._allowance.grants(picture[0]):
            self._pictures.append(picture)

    def _step_at(self, t: float, final: bool) -> tuple[bool, int | None]:
        """Whether to go on with something from that time now, and its step."""
        step = self._steps.step_at(t) if self._steps else None
        return final or not self._steps or step is not None or steady_time.now() - t > STEP_WAIT_S, step

    def poll(self, final: bool = False) -> None:
        for path in sorted(self._inbox.glob(f"*{SUFFIX}"))[: None if final else MOST_A_POLL]:
            ready, step = self._step_at(float(path.name.partition("-")[0]), final)
            if not ready:
                break
            header, _, pixels = path.read_bytes().partition(b"\n")
            path.unlink()
            self._take(json.loads(header), pixels, step)
        while self._pictures:
            written, own_step, name, file = self._pictures[0]
            ready, step = self._step_at(t := written - steady_time.lag(), final)
            if not ready:
                break
            self._pictures.popleft()
            from segtui.supervise.masks.picture import decoded

            with contextlib.suppress(OSError):
                self._keep(t, name, f"step {own_step if step is None else step:,}", decoded(file))
        if final:
            shutil.rmtree(self._inbox, ignore_errors=True)

    def _take(self, header: dict[str, Any], pixels: bytes, step: int | None) -> None:
        from segtui.supervise.masks.picture import drawn  # most jobs send none, and are spared Pillow

        picture, panels = drawn(header, pixels)
        step = None if step is None else step + header["in_step"]
        facts = [f"sample {self._count + 1}" if step is None else f"step {step:,}"]
        facts += ["slice {}/{}".format(*header["slice"])] if header["slice"] else []
        self._keep(header["t"], header["name"], f"{', '.join(facts)}, {' | '.join(panels)}", picture)
        if len(header["present"]) == 2:
            self._watch_classes(header["present"][0], header["present"][1], step)

    def _watch_classes(self, predicted: list[int], labelled: list[int], step: int | None) -> None:
        """A sample whose labels have only one class tells nothing, unless the model finds two in it."""
        if len(predicted) != 1:
            self._one_class = []
        elif len(labelled) > 1:
            same = self._one_class if self._one_class and self._one_class[0][0] == predicted[0] else []
            self._one_class = [*same, (predicted[0], step)]
        message, steps = "", [step for _, step in self._one_class if step is not None]
        if len(self._one_class) >= COLLAPSED_SAMPLES and (not steps or steps[-1] - steps[0] >= COLLAPSED_STEPS):
            since = f", since step {steps[0]:,}," if steps else ""
            message = (
                f"The model keeps predicting only class {self._one_class[0][0]}: in every sample{since} whose labels "
                "have more. If that lasts, check the learning rate, the labels' values and the classes' balance."
            )
        if bool(message) != self._warned:
            self._warned = bool(message)
            self._writer.warn("one-class", message)

    def _keep(self, t: float, name: str, facts: str, picture: Image.Image) -> None:
        self._count += 1
        name, attempt = conceal(name)[:LONGEST_NAME], self._attempt
        path = self._run.artifacts / "masks" / f"{attempt.rank}.{attempt.number}-{self._count:05}.jpg"
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, sync=False) as file:
            picture.save(file, format="JPEG", quality=90, subsampling=0)
        self._kept.append(_Kept(t, name, path))
        preview = {"path": self._relative(path), "caption": f"{name}: {facts}"}
        self._writer.emit("info", artifact=self._relative(path.parent), preview=preview)
        if len(self._kept) > MOST_KEPT:
            self._kept.remove(spare := self._most_crowded())
            self._writer.emit("info", preview={"path": self._relative(spare.path), "removed": True})
            spare.path.unlink(missing_ok=True)

    def _most_crowded(self) -> _Kept:
        """The one that leaves the shortest gap among those of its name, so that the history stays evenly spread."""
        named: dict[str, list[_Kept]] = {}
        for each in self._kept:
            named.setdefault(each.name, []).append(each)
        inner = [(c.t - a.t, b) for own in named.values() for a, b, c in zip(own, own[1:], own[2:], strict=False)]
        return min(inner)[1] if inner else self._kept[0]

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self._run.path))
