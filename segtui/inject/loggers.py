"""Charts the numbers that a script passes to Weights & Biases or to a TensorBoard `SummaryWriter`."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from segtui.inject.wrapping import overhear
from segtui.record.events.names import BOOKKEEPING, LossName, names_a_split, score_rank, split_of, unambiguous
from segtui.record.events.trust import Trust
from segtui.record.log import ATTEMPT_DIR_VARIABLE
from segtui.record.log.meter import Meter, open_meter

DEEPEST, MOST_CLASSES, LONGEST_NAME = 4, 2048, 120
_TAKEN = ("items", "phase", "fps")  # these mean something else to a meter


def _numbers(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A list under the name of a score has one for each class. As in printed lines, the name gets their mean."""
    shape = getattr(value, "shape", None)
    if isinstance(value, Mapping):
        for key, item in value.items() if depth < DEEPEST else ():
            yield from _numbers(f"{name}/{key}" if name else str(key), item, depth + 1)
    elif isinstance(value, (int, float)) or (shape is not None and set(shape) <= {1} and hasattr(value, "item")):
        yield name, value
    elif (isinstance(value, (list, tuple)) or len(shape or ()) == 1) and score_rank(name) and len(value) < MOST_CLASSES:
        value = value.tolist() if shape else [each for each in value if hasattr(each, "__float__")]
        each = {f"{name}/{n}": float(score) for n, score in enumerate(value) if math.isfinite(float(score))}
        yield from [(name, sum(each.values()) / len(each)), *each.items()] if each else ()


class _Listener:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.meter: Meter | None = None
        self._sources: dict[str, str] = {}  # by name, as a script may give the same number to both
        self._folders: set[str] = set()
        self._loss = LossName()
        self._step: object = None

    def _take(self, source: str, values: Mapping[str, Any], step: object) -> None:
        if self.meter is None:
            self.meter = open_meter(os.environ[ATTEMPT_DIR_VARIABLE], Trust.PASSED)
        given = dict(_numbers("", values))
        kept = {
            f"job_{name}" if name in _TAKEN else unambiguous(name[:LONGEST_NAME]): value
            for name, value in given.items()
            if name.rpartition("/")[2] not in BOOKKEEPING
            and not name.startswith(("_", "hp_metric"))
            and self._sources.setdefault(name, source) == source
        }
        if "torch" not in sys.modules:  # or the hooks have the loss of each step
            kept = self._loss.rename(kept)
        if not isinstance(step, int) or step != self._step:
            self.meter.training.go_on()
        self._step = step
        if isinstance(step, int) and "loss" in kept:  # a score's step is often its epoch
            self.meter.training.set_step(step)
        if isinstance(given.get("epoch"), (int, float)) and kept:
            self.meter.training.set_epoch(given["epoch"])
        self.meter.add(kept)

    def logged(self, _: Any, data: Mapping[str, Any], step: object = None, *__: Any, **___: Any) -> None:
        self._take("wandb", data, step)

    def _logged_by(self, result: Any, run: Any, *arguments: Any, **keywords: Any) -> None:
        self.logged(result, *arguments, **keywords)

    def started(self, run: Any, *_: Any, **__: Any) -> None:
        """`wandb.init` sets `wandb.log` anew, to a method of the run. A disabled run has a function of its own."""
        wandb: Any = sys.modules["wandb"]
        is_runs = wandb.log == run.log
        overhear(run, "log", self.logged) if "log" in vars(run) else overhear(type(run), "log", self._logged_by)
        wandb.log = run.log if is_runs else wandb.log

    def _written(self, writer: Any, values: Mapping[str, Any], step: object) -> None:
        """Some scripts tell validation from training only by the folder of its writer."""
        path = str(getattr(writer, "log_dir", None) or getattr(writer, "logdir", "")).rstrip("/")
        self._folders.add(path)
        folder = path.rpartition("/")[2]
        apart = names_a_split(folder) or (len(self._folders) > 1 and split_of(folder))
        named = {
            f"{folder}/{tag}" if apart and not (tag.startswith(folder) or split_of(tag)) else tag: value
            for tag, value in values.items()
        }
        self._take("tensorboard", named, step)

    def scalar(
        self, _: Any, writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *__: Any, **___: Any
    ) -> None:
        self._written(writer, {tag: scalar_value}, global_step)

    def scalars(
        self, _: Any, writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *__: Any, **___: Any
    ) -> None:
        self._written(writer, {main_tag: tag_scalar_dict}, global_step)


_listener = _Listener()
os.register_at_fork(after_in_child=_listener.reset)


def listening_meter() -> Meter | None:
    return _listener.meter


def watch_wandb(module: Any) -> None:
    overhear(module, "init", _listener.started)
    setattr(sys.modules[module.init.__module__], "init", module.init)  # noqa: B010 (where pickle looks for it)


def watch_writer(module: Any) -> None:
    overhear(module.SummaryWriter, "add_scalar", _listener.scalar)
    overhear(module.SummaryWriter, "add_scalars", _listener.scalars)
