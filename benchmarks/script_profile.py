"""Are `segtui run`'s data wait and `segtui probe`'s forecast true? About 90 seconds.

known_steps.py waits for data for 40% of each step, with 0 workers or with 2. The forecast is set against the time that
the whole script then takes by its own clock.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, finish

KNOWN_SHARE = 0.4
SCRIPT = Path(__file__).with_name("known_steps.py")


def segtui(command: str, workers: int) -> tuple[dict[str, Any], str]:
    """The run's results, and what the script printed."""
    arguments = [command, "--json", "--", sys.executable, str(SCRIPT), str(workers)]
    done = subprocess.run([sys.executable, "-m", "segtui", *arguments], capture_output=True, check=True)
    result = json.loads(done.stdout)
    log = subprocess.run([sys.executable, "-m", "segtui", "logs", result["id"]], capture_output=True, check=True)
    return result["results"], log.stdout.decode()


def figures(workers: int) -> Iterator[Figure]:
    (whole, printed), (probed, _) = segtui("run", workers), segtui("probe", workers)
    off = 100 * (whole["profile"]["data_wait_share"] - KNOWN_SHARE)
    yield Figure(f"data wait less the known share, in points, {workers} workers", off, at_least=-3, at_most=3)
    ratio = probed["estimate_s"]["median"] / float(printed.split()[-1])
    yield Figure(f"forecast over the real time, {workers} workers", ratio, at_least=0.9, at_most=1.1)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEGTUI_HOME"] = home
        found = [*figures(0), *figures(2)]
    finish("script_profile", *found)


if __name__ == "__main__":
    main()
