"""`train` with its defaults on street scenes and on cracks, and in a tenth of the time that the usual recipe takes.

The peer trains for 20 minutes on each set, so the whole takes about an hour.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, finish, test_data
from segtui.config.workload import KEEP_FREED_MEMORY
from segtui.system.machine import usable_cores

PEER_MINUTES = 20
SETS = {"camvid": (["--set", "ignore=11"], 0.73), "cracks": ([], 0.53)}  # further flags, and the score to reach


def train(name: str, *flags: str) -> dict[str, Any]:
    """The real command, with an empty cache."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "segtui", "train", str(test_data() / name), "--json", *SETS[name][0], *flags]
        done = subprocess.run(command, env={**os.environ, "SEGTUI_HOME": home}, stdout=subprocess.PIPE, check=True)
        result = json.loads(done.stdout)
        for key in ("checkpoint", "last_checkpoint"):
            scores = json.loads(Path(result["results"][key], "segtui.json").read_bytes())["training"]
            result[key] = scores["miou"] if name == "camvid" else scores["per_class"][1]["iou"]
    return result


def usual_recipe(name: str, kept: Path | None) -> dict[str, Any]:
    if kept and (kept / f"{name}.json").exists():
        return json.loads((kept / f"{name}.json").read_bytes())
    arguments = map(str, (test_data(), name, PEER_MINUTES, usable_cores()))
    command = [sys.executable, "-m", "benchmarks.usual_recipe", *arguments]
    printed = subprocess.run(
        command, env={**KEEP_FREED_MEMORY, **os.environ}, stdout=subprocess.PIPE, check=True
    ).stdout
    if kept:
        kept.mkdir(parents=True, exist_ok=True)
        (kept / f"{name}.json").write_bytes(printed)
    return json.loads(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", type=Path, help="A folder that keeps the peer's scores, and gives them to later runs."
    )
    parser.add_argument("--only", choices=("defaults", "tenth"))
    arguments = parser.parse_args()
    figures, details = [], {}
    for name, (_, target) in SETS.items():
        if arguments.only != "tenth":
            run = train(name)
            figures += [
                Figure(f"{name}: best weights", run["checkpoint"], at_least=target),
                Figure(f"{name}: last weights", run["last_checkpoint"], at_least=target),
                Figure(f"{name}: peak RAM in GB", run["peak"]["ram_bytes"] / 1e9, at_most=3),
            ]
            details[f"{name}, defaults"] = {"duration_s": run["duration_s"], "steps": run["results"]["steps"]}
        if arguments.only != "defaults":
            peer = usual_recipe(name, arguments.peer)
            # train_time leaves out starting Python and loading the model, so that much is taken off it.
            run = train(name, "--set", f"train_time={PEER_MINUTES * 6 - 12}")
            figures += [
                Figure(f"{name}: our last weights over the peer's best", run["last_checkpoint"] / peer["best"], 1),
                Figure(f"{name}: share of the peer's time", run["duration_s"] / (PEER_MINUTES * 60), at_most=0.1),
            ]
            details[f"{name}, a tenth"] = {"ours": run["last_checkpoint"], "peer": peer}
    finish("train", *figures, **details)


if __name__ == "__main__":
    main()
