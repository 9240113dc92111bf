"""Aggregates a process's metrics at the source, and sends them about twice a second."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import deque
from numbers import Real
from typing import TYPE_CHECKING, Any

from segtui.record.events.lines import Aggregate
from segtui.record.events.metric_room import WARNING, has_room, no_room
from segtui.record.events.names import is_held_out, is_training_loss
from segtui.record.events.writer import EventWriter
from segtui.record.log.tensors import DeviceValue, as_number, torch_memory
from segtui.record.log.training_log import TrainingLog

if TYPE_CHECKING:
    from segtui.record.log.samples import Allowance, Outbox

INTERVAL_S = 0.5
MOST_PENDING = 1024
EXIT_WAIT_S = 2.0

_SPECIAL = frozenset({"items", "step", "total", "phase"})


def _count(value: Any) -> float | None:
    """A step or an epoch, if it is a plain number. One on a device is not waited for."""
    if value is None or not isinstance(value, (int, float, Real)):
        return None
    return float(value) if 0 <= float(value) < 1e15 else None


class Meter:
    """Collects values, items and progress. `send` turns what has come since its last call into one event."""

    def __init__(self, writer: EventWriter, trust: int | None = None) -> None:
        """`trust` is for values that were not meant for us."""
        self.writer, self._trust = writer, trust
        self._lock = threading.RLock()
        self._values: dict[str, Aggregate] = {}
        self._progress: dict[str, float] = {}
        self._pending: deque[tuple[str, DeviceValue]] = deque()
        self._pending_read = 0.0
        self._items = self._seconds = 0.0
        self._clock: float | None = None
        self._phase: str | None = None
        self._total: float | None = None  # of the training loop
        self._overflowed = False
        self._gauges: dict[str, float] = {}
        self.training = TrainingLog()

    def add(self, values: dict[str, Any]) -> None:
        """Take what `segtui.log` was given. A value that is not a number is counted as dropped."""
        with self._lock:
            if "phase" in values and str(values["phase"]) != self._phase:
                self.phase(str(values["phase"]), start_clock=False)
            if "step" in values or "epoch" in values:
                self._locate(values)
            for name, value in values.items():
                if type(value) is not float:
                    if value is None or name == "phase":
                        continue
                    try:
                        value = float(value) if type(value) is int else as_number(value)
                    except Exception:
                        self.writer.dropped += 1
                        continue
                    if isinstance(value, DeviceValue):
                        self._pending.append((name, value))
                        continue
                self._take(name, value)
            if self._pending:
                self.settle(wait=len(self._pending) > MOST_PENDING)

    def _locate(self, values: dict[str, Any]) -> None:
        """Tells the training log the step and the epoch that these values belong to."""
        if "epoch" in values and (epoch := _count(values["epoch"])) is not None:
            self.training.set_epoch(epoch)
        if (step := _count(values.get("step"))) is None:
            return
        has_loss = "loss" in values or any(map(is_training_loss, values))
        if has_loss or not any(map(is_held_out, (self._phase or "", *values))):
            self._total = _count(values.get("total")) or self._total
            self.training.count(step, self._total)
        elif not is_held_out(self._phase or "") or "total" not in values:
            self.training.count_if_later(step)

    def _take(self, name: str, value: float) -> None:
        if name in _SPECIAL:
            if value - value != 0:
                self.writer.dropped += 1
            elif name == "items":
                self.count(value)
            else:
                self._progress["done" if name == "step" else name] = value
            return
        if (aggregate := self._values.get(name)) is not None:
            aggregate.add(value)
        elif has_room(name, len(self._values)):
            self._values[name] = Aggregate.of(value)
        else:
            if not self._overflowed:
                self._overflowed = True
                self.writer.warn(WARNING, no_room(name))
            return
        self.training.add(name, value)

    def settle(self, wait: bool = True) -> None:
        """Take in values that were on a device. Only the job's own thread may: others can break a graph capture."""
        with self._lock:
            now = time.monotonic()
            overdue = now - self._pending_read > INTERVAL_S
            while self._pending and (wait or self._pending[0][1].ready(overdue)):
                name, value = self._pending.popleft()
                self._pending_read = now
                self._take(name, value.read())

    def count(self, items: float, seconds: float | None = None) -> None:
        """`items` took `seconds`, or else the time since the last count. A first count only starts the clock."""
        with self._lock:
            now = time.perf_counter()
            if seconds is None and self._clock is not None:
                seconds = now - self._clock
            self._clock = now
            if seconds is not None:
                self._items += items
                self._seconds += seconds

    def progress(self, **fields: float) -> None:
        with self._lock:
            self._progress.update(fields)

    def phase(self, name: str, *, start_clock: bool = True, **fields: Any) -> None:
        with self._lock:
            self.send()
            self._phase, self._clock = name, time.perf_counter() if start_clock else None
            self.writer.emit("phase", name=name, **fields)

    def send(self) -> None:
        with self._lock:
            event: dict[str, Any] = {**self._progress, **self.training.news()}
            values = {name: aggregate.dump() for name, aggregate in self._values.items()}
            if "step" not in event and (
                held_out := {name: values.pop(name) for name in list(values) if is_held_out(name)}
            ):
                self._emit(t=round(self.training.held_out_at, 4), values=held_out)  # only its time tells its step
            if values:
                event["values"] = values
            if self._seconds > 0:
                event["items"], event["seconds"] = self._items, self._seconds
            self._values, self._progress, self._items, self._seconds = {}, {}, 0.0, 0.0
            gauges = torch_memory() if self._trust is None else {}
            if gauges and (event or gauges != self._gauges):
                event["gauges"] = self._gauges = gauges
            if event:
                self._emit(**event)

    def _emit(self, **event: Any) -> None:
        self.writer.emit("metrics", **event, **({} if self._trust is None else {"trust": self._trust}))

    def end_training(self) -> None:
        """The next training has best scores of its own."""
        with self._lock:
            self.send()
            self.training = TrainingLog()


class BackgroundMeter(Meter):
    """A meter with its own thread, so that the job never touches the disk."""

    def __init__(self, writer: EventWriter, trust: int | None = None) -> None:
        super().__init__(writer, trust)
        self._outbox: Outbox | None = None
        self._allowance: Allowance | None = None
        self._refused = False
        self._pid = os.getpid()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._send_until_closed, name="segtui-meter", daemon=True)
        self._thread.start()

    def add_masks(self, image: Any, prediction: Any, truth: Any, name: str) -> None:
        """Take what `segtui.log_masks` was given."""
        from segtui.record.log.given_masks import given_sample
        from segtui.record.log.samples import OUTBOX, Allowance

        if self._allowance is None:
            self._allowance, self._outbox = Allowance(), OUTBOX if OUTBOX.folder else None
        if self._outbox:
            try:
                self._outbox.settle()
                if self._allowance.grants(time.monotonic()):
                    self._outbox.put(given_sample(image, prediction, truth, name))
            except Exception as error:
                self._refuse_masks(error)

    def _refuse_masks(self, error: Exception) -> None:
        if not self._refused:
            self._refused = True
            self.writer.warn("log-masks", f"segtui.log_masks left a sample out: {error}."[:400])

    def _write_masks(self) -> None:
        try:
            if self._outbox:
                self._outbox.write()
        except Exception as error:
            self._refuse_masks(error)

    def _send_until_closed(self) -> None:
        while not self._closing.wait(INTERVAL_S):
            self.send()
            self._write_masks()
            self.writer.flush()
        self.writer.close()

    def close(self, **outcome: Any) -> None:
        if self._pid != os.getpid() or self._closing.is_set():
            return
        try:
            self.settle()
            if self._outbox:
                self._outbox.settle()
        except RuntimeError:  # the device has failed, and its values are lost with it
            self.writer.dropped += len(self._pending)
        self.send()
        self._write_masks()
        self.writer.emit("end", **outcome)
        self._closing.set()
        self._thread.join(EXIT_WAIT_S)


def open_meter(attempt: str, trust: int | None = None) -> BackgroundMeter:
    # The random part keeps one writer to a file when PIDs repeat, as they do across containers.
    meter = BackgroundMeter(EventWriter(f"{attempt}/job-{os.getpid()}-{os.urandom(3).hex()}.jsonl"), trust)
    atexit.register(meter.close)
    if "multiprocessing.util" in sys.modules:  # its children, loader workers among them, exit without atexit
        sys.modules["multiprocessing.util"].Finalize(None, meter.close, exitpriority=0)
    return meter
