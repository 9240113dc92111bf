"""The tables that ultralytics prints: a heading names the columns, and the bar's label holds their values."""

from __future__ import annotations

import re

from segtui.supervise.scrape.pairs import NUMBER, number

_NUMBER = re.compile(NUMBER, re.IGNORECASE | re.ASCII)
_EPOCH = re.compile(r"\d{1,9}/\d{1,9}", re.ASCII)
_PREDICTED = re.compile(
    r"(?:image|video \d{1,9}/\d{1,9} \(frame) (\d{1,9})/(\d{1,9})\)? .* (\d{1,9}\.\d)ms$", re.ASCII | re.DOTALL
)
_SCORES = {"P": "precision", "R": "recall"}


def predicted(line: str) -> tuple[float, float, float] | None:
    """Pictures done, their total and the milliseconds of inference, from a line of `yolo predict`."""
    match = _PREDICTED.match(line)
    return (float(match[1]), float(match[2]), float(match[3])) if match else None


def _row(names: list[str], cells: list[str]) -> dict[str, float]:
    return {name: number(cell) for name, cell in zip(names, cells, strict=False) if _NUMBER.fullmatch(cell)}


class YoloTables:
    def __init__(self) -> None:
        self._training: list[str] = []
        self._validation: list[str] = []

    def line(self, line: str) -> dict[str, float] | None:
        """Takes the training heading, and gives the scores in validation's row for all classes."""
        cells = line.split()
        if [cell.lower() for cell in cells[:2]] == ["epoch", "gpu_mem"]:
            self._training = cells
            return {}
        if cells[:1] == ["all"] and len(cells) == len(self._validation):
            scores, self._validation = _row(self._validation, cells), []
            return {f"val_{name}": value for name, value in scores.items() if name not in ("images", "instances")}
        return None

    def label(self, label: str) -> tuple[str, dict[str, float]] | None:
        """A plain label to stand for a bar's row or heading, and the losses in it. `loss` is the sum of its parts."""
        cells = label.split()
        if cells[:2] in (["Class", "Images"], ["classes", "top1_acc"]):
            self._validation, task = [], ""
            for cell in cells:
                opened, _, name = cell.rstrip(")").rpartition("(")
                task = f"{opened}_" if opened else task
                self._validation.append((task + _SCORES.get(name, name)).lower())
            return "Validation", {}
        if self._training and len(cells) == len(self._training) and _EPOCH.fullmatch(cells[0]):
            losses = {name: value for name, value in _row(self._training, cells).items() if name.endswith("loss")}
            return f"Epoch {cells[0]}", {"loss": round(sum(losses.values()), 6), **losses} if losses else {}
        return None
