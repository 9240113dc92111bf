"""What the benchmarks share that train another program beside `train`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.predict import segtui
from segtui.config.workload import KEEP_FREED_MEMORY
from segtui.system.machine import usable_cores

DEFAULT_SECONDS = 300

Facts = dict[str, Any]


def time_flags(seconds: int) -> list[str]:
    """None for the default time, so that such a run is the plain command."""
    return [] if seconds == DEFAULT_SECONDS else [f"--set=train_time={seconds}"]


def run_peer(python: Path, module: str, data: Path, folder: Path, seconds: int, *flags: str) -> Facts:
    """Runs a module that trains on all our cores, and leaves its facts in `folder/peer.json`."""
    start = time.perf_counter()
    subprocess.run(
        [python.absolute(), "-m", f"benchmarks.{module}", data, folder, str(seconds), str(usable_cores()), *flags],
        cwd=Path(__file__).parents[1],
        env={**KEEP_FREED_MEMORY, **os.environ},  # the allocator's settings that speed up our own training
        stdout=sys.stderr,
        check=True,
    )
    facts = json.loads((folder / "peer.json").read_bytes())
    return facts | {"wall_s": time.perf_counter() - start, "peak_gb": facts["peak_bytes"] / 1e9}


def evaluated(masks: Path, data: Path) -> Facts:
    """The scores of a peer's masks of the validation split."""
    flags = [f"--set=data={data}", f"--set=predictions={masks}", "--set=split=val", "--set=boundaries=false"]
    return segtui(masks.parent / "home", "evaluate", *flags)["results"]


def kept(folder: Path | None, name: str, measure: Callable[[], Facts], *, afresh: bool = False) -> Facts:
    """What an earlier run with as many cores left in the folder under this name, or else a new measurement."""
    if folder is None:
        return measure()
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}-{usable_cores()}-cores.json"
    if afresh or not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_bytes())


def table(runs: Mapping[str, Facts], columns: Mapping[str, tuple[str, str]]) -> str:
    """`columns` has the heading and the format of each fact."""
    rows = [["", *(heading for heading, _ in columns.values())]]
    for name, run in runs.items():
        rows.append(
            [name, *("n/a" if run.get(key) is None else f"{run[key]:{spec}}" for key, (_, spec) in columns.items())]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
