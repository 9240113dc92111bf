"""`train` with its defaults on MRI volumes, and nnU-Net beside it on the same cores for the same time.

Our time covers reading the scans, training and scoring. nnU-Net's goes to its training steps alone: its planning,
preprocessing and prediction are timed apart. The table goes to stderr, and the figures to stdout.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, finish, test_data
from benchmarks.peers import DEFAULT_SECONDS, evaluated, kept, run_peer, table, time_flags
from benchmarks.predict import segtui
from segtui.record.events.lines import Aggregate
from segtui.record.events.tail import EventTail

TARGETS = {"hippocampus": 0.87, "hearts": 0.88}
GOOD_DICE = 0.85
COLUMNS = {  # the heading and the format of each fact in the table
    "case_dice": ("case_dice", ".3f"),
    "ratio": ("over nnU-Net's", ".2f"),
    "steps": ("steps", ",d"),
    "wall_s": ("wall s", ".0f"),
    "good_s": (f"s to {GOOD_DICE}", ".0f"),
    "peak_gb": ("peak GB", ".2f"),
    "train_s": ("training s", ".0f"),
    "plan_s": ("planning s", ".0f"),
    "predict_s": ("predicting s", ".0f"),
}


def dice_curve(run: Path, launched: float) -> list[tuple[float, float]]:
    """Each score on the validation cases, after the seconds from the launch until it was logged."""
    return sorted(
        (event["t"] - launched, Aggregate.load(event["values"]["val_case_dice"]).last)
        for file in run.rglob("job-*.jsonl")
        for event in EventTail(file).events()
        if event["ev"] == "metrics" and "val_case_dice" in event.get("values", {})
    )


def train(data: Path, seconds: int) -> dict[str, Any]:
    """The real command, with an empty cache."""
    with tempfile.TemporaryDirectory() as home:
        launched = time.time()
        run = segtui(Path(home), "train", data, *time_flags(seconds))
        wall_s = time.time() - launched
        curve = dice_curve(Path(run["dir"]), launched)
    if not curve:
        sys.exit(f"The run on {data.name} logged no val_case_dice.")
    return {
        "case_dice": run["results"]["last_case_dice"],
        "steps": run["results"]["steps"],
        "wall_s": wall_s,
        "good_s": next((after_s for after_s, dice in curve if dice >= GOOD_DICE), None),
        "peak_gb": run["peak_bytes"] / 1e9,
        "threads": run["hardware"]["torch_threads"],
        "chosen": run["results"].get("chosen"),
        "curve": [f"{dice:.3f} at {after_s:.0f} s" for after_s, dice in curve],
    }


def nnunet(python: Path, data: Path, seconds: int, mirror: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        facts = run_peer(python, "nnunet_peer", data, Path(scratch), seconds, *["--no-mirroring"] * (not mirror))
        return facts | {"case_dice": evaluated(Path(scratch, "masks"), data)["case_dice"]}


def kept_nnunet(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    mirror = not arguments.no_mirroring
    label = f"{name}-{arguments.time}s{'' if mirror else '-unmirrored'}"
    return kept(arguments.peer, label, lambda: nnunet(arguments.nnunet, test_data() / name, arguments.time, mirror))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(TARGETS), help=f"By default {' and '.join(TARGETS)}.")
    parser.add_argument("--time", type=int, default=DEFAULT_SECONDS, help="The seconds that each side trains for.")
    parser.add_argument("--nnunet", type=Path, metavar="PYTHON", help="The Python of an environment with nnunetv2.")
    parser.add_argument(
        "--no-mirroring",
        action="store_true",
        help="nnU-Net predicts each patch once, not in its eight mirror images: much faster, but not its default.",
    )
    parser.add_argument(
        "--peer", type=Path, help="A folder that keeps the peer's scores, and gives them to later runs."
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(TARGETS):
        parser.error(f"The sets are {' and '.join(TARGETS)}, not {' or '.join(sorted(unknown))}.")
    figures, runs = [], {}
    for name in arguments.sets:
        ours = runs[f"{name}, segtui"] = train(test_data() / name, arguments.time)
        figures += [
            Figure(f"{name}: case_dice of the last weights", ours["case_dice"], at_least=TARGETS[name]),
            Figure(f"{name}: peak RAM in GB", ours["peak_gb"], at_most=3),
        ]
        if arguments.nnunet:
            peer = runs[f"{name}, nnU-Net"] = kept_nnunet(name, arguments)
            ours["ratio"] = ours["case_dice"] / peer["case_dice"] if peer["case_dice"] else None
            figures.append(Figure(f"{name}: our case_dice less nnU-Net's", ours["case_dice"] - peer["case_dice"], 0))
    print(table(runs, COLUMNS), file=sys.stderr)
    finish("volumes", *figures, **runs)


if __name__ == "__main__":
    main()
