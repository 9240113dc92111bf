"""The CPU's speed on CamVid against an earlier commit: encoding, the head's step, and `predict`.

The two take turns, as real commands with empty caches. Each trains for 12 epochs with its own defaults, and predicts
with the checkpoint that this gives. The masks of our checkpoint are then scored in each arithmetic that a CPU may use.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from benchmarks.harness import Figure, finish, test_data

ROOT, PEER = Path(__file__).parents[1], "6537ade"
EPOCHS, IMAGES = 12, 30


def segtui(source: Path, home: Path, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "segtui", *map(str, arguments), "--device=cpu", "--json"]
    environment = os.environ | {"SEGTUI_HOME": str(home), "PYTHONPATH": str(source)}
    return json.loads(subprocess.run(command, cwd=source, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def speeds(source: Path, home: Path) -> dict[str, Any]:
    data = test_data() / "camvid"
    trained = segtui(source, home, "train", data, "--set=ignore=11", f"--set=epochs={EPOCHS}")["results"]
    predicted = segtui(source, home, "predict", trained["checkpoint"], data / "train", f"--set=limit={IMAGES}")
    return {
        "encoding": (trained["train_images"] + trained["val_images"]) / trained["encode_s"],
        "step": trained["samples_per_s"] * trained["chosen"]["crop"] ** 2,
        "predict": predicted["results"]["items_per_s"],
        "predict_start_s": predicted["duration_s"] - IMAGES / predicted["results"]["items_per_s"],
        "checkpoint": trained["checkpoint"],
    }


def scores(checkpoint: Path) -> dict[str, float]:
    from segtui.config.labels import LabelOptions
    from segtui.data.dataset import open_dataset, slices_of
    from segtui.models.semantic.checkpoint import load_checkpoint
    from segtui.training.semantic.scoring import score

    model = load_checkpoint(checkpoint)
    dataset = open_dataset(LabelOptions.model_validate({"data": test_data() / "camvid", "ignore": "11"}), Mock())
    names = {"fp32": "fp32", "int8": "int8", model.encoder_precision or "": "auto"}
    return {
        name: score(replace(model, precision=one), slices_of(dataset.val))[0]["miou"] for name, one in names.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=PEER, help="The commit to compare with.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, help="Score this model of CamVid, and not the briefly trained one.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "archive", "-o", scratch / "peer.tar", given.peer], cwd=ROOT, check=True)
        shutil.unpack_archive(scratch / "peer.tar", scratch / "peer")
        rounds = [
            (speeds(ROOT, scratch / f"ours-{number}"), speeds(scratch / "peer", scratch / f"theirs-{number}"))
            for number in range(given.rounds)
        ]
        miou = scores(given.checkpoint or Path(rounds[0][0]["checkpoint"]))
    ratios = {key: [ours[key] / theirs[key] for ours, theirs in rounds] for key in ("encoding", "step", "predict")}
    finish(
        "cpu_speed",
        *(
            Figure(f"{key}: times as fast as {given.peer}", statistics.median(ratios[key]), at_least=target)
            for key, target in (("encoding", 1.8), ("step", 1.4), ("predict", 1.7))
        ),
        Figure("the most that mIoU moves with the arithmetic", max(miou.values()) - min(miou.values()), at_most=0.005),
        ratios=ratios,
        miou=miou,
        rounds=[[{key: one[key] for key in one if key != "checkpoint"} for one in pair] for pair in rounds],
    )


if __name__ == "__main__":
    main()
