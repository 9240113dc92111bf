"""`train` with its defaults and an empty cache, on every set that has splits and on 2,000 generated images.

Each set takes five minutes. The table goes to stderr, and the figures to stdout.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Figure, finish, test_data
from benchmarks.peers import DEFAULT_SECONDS, Facts, table, time_flags
from benchmarks.predict import segtui
from benchmarks.shapes import write_shapes


class Set(NamedTuple):
    score: str
    targets: dict[int, float]  # of the checkpoint, by the seconds to train
    flags: tuple[str, ...] = ()


SETS = {
    "camvid": Set("miou", {300: 0.77, 1800: 0.79}, ("--set=ignore=11",)),
    "cracks": Set("iou", {300: 0.60}),  # of the cracks alone
    "nuclei": Set("object_f1", {300: 0.85}),
    "facades": Set("object_f1", {300: 0.644}),
    "hippocampus": Set("case_dice", {300: 0.858}),
    "hearts": Set("case_dice", {300: 0.904}),
    "shapes": Set("miou", {}),
}
COLUMNS = {
    "score": ("score", "s"),
    "best": ("checkpoint", ".3f"),
    "last": ("last weights", ".3f"),
    "steps": ("steps", ",d"),
    "images": ("images used", ",d"),
    "encode_s": ("encoding s", ".0f"),
    "wall_s": ("wall s", ".0f"),
    "peak_gb": ("peak GB", ".2f"),
}


def data_of(name: str, keep: Path) -> Path:
    if name != "shapes":
        return test_data() / name
    if not (keep / name).exists():
        write_shapes(keep / name)
    return keep / name


def train(name: str, keep: Path, *flags: str) -> Facts:
    """The real command. Its run stays in `keep`, but not its cache."""
    home = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=keep))
    run = segtui(home, "train", data_of(name, keep), *SETS[name].flags, *flags)
    for cached in home.rglob("embeddings/*.safetensors"):
        cached.unlink()
    results, score = run["results"], SETS[name].score
    best, last = (
        json.loads(Path(results[key], "segtui.json").read_bytes())["training"]
        for key in ("checkpoint", "last_checkpoint")
    )
    return {
        "score": score,
        "best": best["per_class"][1][score] if score == "iou" else best[score],
        "last": last["per_class"][1][score] if score == "iou" else last[score],
        "images": results["train_images"],
        "wall_s": run["duration_s"],
        "peak_gb": run["peak_bytes"] / 1e9,
        **{key: last[key] for key in ("miou", "count_error", "mask_ap") if key in last},
        **{key: results.get(key) for key in ("steps", "encode_s", "chosen", "precision", "checkpoint")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"By default all: {', '.join(SETS)}.")
    parser.add_argument("--time", type=int, default=DEFAULT_SECONDS, help="The seconds to train on each.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="Use two where a gain is small.")
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the runs and the generated set.")
    given = parser.parse_args()
    if unknown := set(given.sets) - set(SETS):
        parser.error(f"The sets are {', '.join(SETS)}, not {' or '.join(sorted(unknown))}.")
    figures, runs = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        (keep := given.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in given.sets:
            for seed in given.seeds:
                row = f"{name}, seed {seed}" if len(given.seeds) > 1 else name
                run = runs[row] = train(name, keep, *time_flags(given.time), f"--set=seed={seed}")
                figures += [
                    Figure(f"{row}: {run['score']}", run["best"], at_least=SETS[name].targets.get(given.time)),
                    Figure(
                        f"{row}: peak RAM in GB", run["peak_gb"], at_most=3 if given.time <= DEFAULT_SECONDS else None
                    ),
                ]
    print(table(runs, COLUMNS), file=sys.stderr)
    finish("train", *figures, **runs)


if __name__ == "__main__":
    main()
