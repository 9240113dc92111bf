"""What every benchmark shares: figures beside their targets, and the hardware that gave them."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from segtui.system.machine import hardware


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def test_data() -> Path:
    if not (folder := os.environ.get("SEGTUI_TEST_DATA")):
        sys.exit("Set SEGTUI_TEST_DATA to the folder of real test data.")
    return Path(folder).resolve()


def finish(benchmark: str, *figures: Figure, **details: object) -> NoReturn:
    """Print the figures as JSON, and exit with 1 if one misses its target."""
    rows = [
        {key: value for key, value in asdict(figure).items() if value is not None} | {"met": figure.met}
        for figure in figures
    ]
    print(
        json.dumps({"benchmark": benchmark, "hardware": hardware(), "figures": rows, **details}, indent=1, default=str)
    )
    sys.exit(0 if all(figure.met for figure in figures) else 1)
