"""A second round on five corrected images, against one training on all ten.

The five are those that the first round's model is least sure of. Their true labels stand in for a person's
corrections, and are stored with other class ids. Each set takes three trainings.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import Figure, finish, test_data
from segtui.config.labels import LabelOptions
from segtui.data.dataset import Case, open_dataset

IMAGES, VOID = 5, 255
_STREET = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,cyclist"
SETS: dict[str, dict[str, Any]] = {
    "camvid": {"classes": _STREET.split(","), "ignore": [11]},
    "cracks": {"classes": ["background", "crack"]},
}


class _Quiet:
    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


def segtui(home: Path, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "segtui", *map(str, arguments), "--json"]
    done = subprocess.run(command, env={**os.environ, "SEGTUI_HOME": str(home)}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["results"]


def write(folder: Path, cases: Sequence[Case], names: Sequence[str], order: Sequence[int] | None = None) -> Path:
    """Images and masks, in which the class `order[n]` has the value n."""
    order = order or range(len(names))
    values = np.append(np.argsort(order), VOID).astype(np.uint8)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for case in cases:
        shutil.copy(case.path, folder / "images")
        Image.fromarray(values[case.slices[0].read_labels()]).save(folder / "masks" / f"{case.path.stem}.png")
    (folder / "classes.txt").write_text("".join(f"{names[place]}\n" for place in order), encoding="utf-8")
    return folder


def rounds(name: str, seconds: float, seed: int, work: Path) -> dict[str, Any]:
    dataset = open_dataset(LabelOptions(data=test_data() / name, **SETS[name]), _Quiet())
    names = [one.name for one in dataset.classes]
    shuffled = [dataset.train[place] for place in np.random.default_rng(seed).permutation(len(dataset.train))]
    first, rest = shuffled[:IMAGES], {case.path.name: case for case in shuffled[IMAGES:]}
    # CamVid's own split parts a video, which group_by would hold against the second round alone.
    settings = [f"--set={one}" for one in (f"train_time={seconds}", f"seed={seed}", "group_by=none", "cache_disk=0")]
    scored = [*settings, f"--set=val_data={write(work / 'val', dataset.val, names)}"]
    one = segtui(work, "train", write(work / "first", first, names), *scored)

    segtui(work, "predict", "last", write(work / "rest", list(rest.values()), names) / "images", "-o", work / "masks")
    with (work / "masks" / "uncertainty.csv").open(encoding="utf-8") as file:
        second = [rest[Path(row["image"]).name] for row in csv.DictReader(file)][:IMAGES]
    corrected = write(work / "second", second, names, range(len(names))[::-1])
    two = segtui(work, "train", corrected, "--set=model=last", *settings)
    ten = segtui(work, "train", write(work / "ten", [*first, *second], names), *scored)
    runs = {"round 1": one, "round 2": two, "all ten": ten}
    return {
        key: {one: run[one] for one in ("last_miou", "steps", "train_images", "val_images")}
        for key, run in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SETS)
    parser.add_argument("--train-time", type=float, default=90, help="Seconds for each training.")
    parser.add_argument("--seed", type=int, default=0, help="Chooses the first five images, and seeds the trainings.")
    arguments = parser.parse_args()
    figures, details = [], {}
    for name in [arguments.only] if arguments.only else SETS:
        with tempfile.TemporaryDirectory() as work:
            runs = details[name] = rounds(name, arguments.train_time, arguments.seed, Path(work))
        gain = runs["round 2"]["last_miou"] - runs["all ten"]["last_miou"]
        figures.append(Figure(f"{name}: mIoU of round 2, less that of all ten from nothing", gain, at_least=-0.01))
    finish("rounds", *figures, train_time=arguments.train_time, **details)


if __name__ == "__main__":
    main()
