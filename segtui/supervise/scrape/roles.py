"""Tells the bar of a job's main work from the bars around it: downloads, validation, and a count of epochs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

from segtui.record.events.names import TRAINING, split_of, words
from segtui.supervise.scrape.bars import Bar

LONGEST_PHASE = 40

_CHORE = re.compile(
    r"\b(?:(?:down|up)?load(?:ing)?|fetching|writing|saving|scanning|caching|unzipping|extracting data|resolving"
    r"|generating \w{1,16} split|tokeniz\w{1,5}|preparing|pre-?processing|indexing|copying|finding best)\b"
    r"|^(?:map|filter)(?:$| \()",
    re.IGNORECASE,
)
_COUNTING = re.compile(r" \((?:\d+ ?/|\))")  # a count that goes stale, or the brackets that a metric stood in
_PREDICTION = re.compile(r"\b(?:predict|infer|sampling)", re.IGNORECASE)
_EPOCH = re.compile(r"\bepoch\W{0,4}(\d{1,9})(?: ?/ ?(\d{1,9}))?", re.IGNORECASE)


def epoch_in(label: str) -> tuple[float | None, float | None]:
    """The epoch that a label names, and how many there are."""
    found = _EPOCH.search(label)
    return (float(found[1]), float(found[2]) if found[2] else None) if found else (None, None)


def much_shorter(length: float | None, training: float | None) -> bool:
    """Epochs may differ a little in length. A loop that is far shorter is over other data."""
    return bool(length and training and length < 0.75 * training)


class Role(Enum):
    MAIN = auto()
    HELD_OUT = auto()
    CHORE = auto()
    ASIDE = auto()  # a loop around the main one, or a nameless one within it


@dataclass
class _Loop:
    total: float | None  # labels change from step to step, so a loop is known by its length
    done: float
    trains: bool = False
    name: str = ""

    @property
    def open(self) -> bool:
        return self.total is not None and self.done < self.total


class Loops:
    def __init__(self) -> None:
        self._main: _Loop | None = None
        self._outer: _Loop | None = None
        self._latest: _Loop | None = None  # of the bars that could be the main one
        self.passes = 0  # how often a main loop has begun
        self._finished: set[float | None] = set()
        self._last: tuple[float | None, float] = (None, 0)  # the total and the count of the latest such bar

    @property
    def training(self) -> bool:
        return self._main is not None and self._main.trains

    @property
    def counting(self) -> bool:
        """Whether a bar is giving the progress."""
        return self._main is not None and self._main.open

    @property
    def outer_count(self) -> tuple[float, float | None] | None:
        """The turn that the loop around the training one is in, counted from 1, and how many it has."""
        return (self._outer.done + 1, self._outer.total) if self._outer else None

    def place(self, bar: Bar, label: str, has_loss: bool) -> tuple[Role, str]:
        """A bar's role and the name of its phase. `label` is the bar's own without the metrics in it."""
        name = _COUNTING.split(label[:LONGEST_PHASE])[0].strip(" ,:|")
        self._latest = None
        if bar.unit in ("B", "iB", "bytes"):
            return Role.CHORE, "Downloading" if not label or "." in label else name
        if not has_loss and (chore := _CHORE.search(label)):
            return Role.CHORE, chore[0].capitalize() if "/" in label else name
        if split := split_of(label):
            return Role.HELD_OUT, {"val": "Validation", "eval": "Evaluation", "test": "Test"}[split]
        if self.training and not has_loss and _PREDICTION.search(label):
            return Role.HELD_OUT, "Prediction"
        epoch = _EPOCH.search(label)
        named = "Epoch " + "/".join(filter(None, epoch.groups())) if epoch else ""
        trains = (has_loss or bool(epoch)) and not self._between_epochs(bar, named or name)
        loop = self._follow(bar, trains or not TRAINING.isdisjoint(words(label)))
        if epoch:
            loop.name = named
        elif not loop.name:
            loop.name = name
        return Role.MAIN if loop is self._main else Role.ASIDE, loop.name or "Running"

    def _between_epochs(self, bar: Bar, name: str) -> bool:
        """Whether a bar is a shorter one with no name of its own, as that of validation often is.

        One that comes round twice in a row is the next stage of training.
        """
        main, (total, done) = self._main, self._last
        self._last = bar.total, bar.done
        if not (main and main.trains and main.done and name in ("", main.name)):
            return False
        return much_shorter(bar.total, main.total) and not (total == bar.total == done and not bar.done)

    def _follow(self, bar: Bar, trains: bool) -> _Loop:
        main, outer = self._main, self._outer
        if outer and outer.total == bar.total and (bar.done or (main and main.trains and main.total != bar.total)):
            outer.done = bar.done
            return outer
        if main and main.total == bar.total:
            loop = main
            if bar.done < main.done:
                loop.name = ""
        else:
            loop = _Loop(bar.total, bar.done)
            if main and main.open and not main.done:  # the open loop has taken no step yet, so this one is inside it
                self._outer, self._main = main, loop
            elif main is None or trains or not (main.trains or main.open):
                self._main = loop
        self.passes += loop is self._main and (loop is not main or bar.done < loop.done)
        # Where unnamed loops alternate, as training and validation do, the first to start again is training.
        again = bar.done == 0 and bar.total in self._finished and loop is self._main
        loop.done, loop.trains = bar.done, loop.trains or trains or again
        if bar.done == bar.total and len(self._finished) < 100:
            self._finished.add(bar.total)
        self._latest = loop
        return loop

    def saw_loss(self) -> None:
        """A loss printed while a bar is under way marks that bar as the training one."""
        if self._latest and self._latest.open and (self._latest is self._main or not self.training):
            self._main, self._latest.trains = self._latest, True

    def saw_trainer_evaluation(self) -> None:
        """Hugging Face's Trainer names neither of its bars, and of the two the outer one trains."""
        if self._outer:
            self._main, self._outer = self._outer, None
            self._main.trains = True


class TrainingStart:
    """Notices when training begins after other counted work, such as a scan of the data, whose speed must then go."""

    def __init__(self) -> None:
        self.by_lines = False  # training prints lines, and has no bar
        self._begun = False
        self._first_pass: int | None = None
        self._loss_lines = 0
        self._first_total: float | None = None

    def line_counted(self, total: float | None) -> None:
        self._first_total = self._first_total or total

    def bar_moved(self, loops: Loops) -> bool:
        self._loss_lines = 0
        if self._first_pass is None:
            self._first_pass = loops.passes
        starts = loops.training and not self._begun
        self._begun |= starts
        return starts and loops.passes != self._first_pass

    def loss_printed(self, total: float | None, *, stepped: bool) -> bool:
        """For a loss outside any bar. One or two after a bar are its summary, and more are a training loop."""
        self._loss_lines += 1
        starts = not self._begun and self._loss_lines >= (2 if stepped else 3)
        self._begun |= starts
        self.by_lines |= starts
        return starts and (self._first_pass is not None or self._first_total not in (None, total))
