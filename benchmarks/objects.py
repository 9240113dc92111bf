"""`train` with its defaults on objects, beside connected regions and Cellpose, and what objects cost `predict`.

Scores are those of the last weights. The table goes to stderr, and the figures to stdout.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import torch

from benchmarks import object_costs
from benchmarks.harness import Figure, finish, test_data
from benchmarks.object_scenes import KINDS, write_scenes
from benchmarks.peers import DEFAULT_SECONDS, Facts, evaluated, kept, run_peer, table, time_flags
from benchmarks.predict import SIDE, segtui
from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.data.dataset.loading import Report
from segtui.data.images import list_images
from segtui.data.instances import Instances
from segtui.inference.frames import Source
from segtui.inference.predictor import open_predictor, preprocessing_of
from segtui.metrics.objects import ObjectCounts, object_scores

SETS = ("nuclei", "facades", "people", "worms", "packed", "blobs3d")
PARTS = (*SETS, "cellpose", "decoding", "memory")
SCORES = ("object_f1", "count_error", "mask_ap")
LEAST_F1, MOST_COUNT_ERROR, LEAST_AP_GAIN = {"nuclei": 0.85, "people": 0.8}, {"nuclei": 0.1}, {"facades": 1.3}
RECIPES = {"stock": (), "short": ("--batch-size=2", "--crop=112")}  # of Cellpose; the second takes many more steps
COLUMNS = {
    **{key: (key, ".3f") for key in (*SCORES, "miou")},
    "steps": ("steps", ",d"),
    "wall_s": ("wall s", ".0f"),
    "peak_gb": ("peak GB", ".2f"),
}

Part = tuple[list[Figure], dict[str, Facts]]  # the figures, and the rows of the table


def data_of(name: str, keep: Path) -> Path:
    if name not in KINDS:
        return test_data() / name
    if not (keep / name).exists():
        write_scenes(name, keep / name)
    return keep / name


def trained(name: str, given: argparse.Namespace, task: str = "objects", *, afresh: bool = False) -> Facts:
    """The real command, with an empty cache. A model of classes gets the scores of its connected regions."""

    def train() -> Facts:
        data, home = data_of(name, given.keep), Path(tempfile.mkdtemp(prefix=f"{name}-{task}-", dir=given.keep))
        run = segtui(home, "train", data, *time_flags(given.time), *["--set=task=classes"] * (task == "classes"))
        results, checkpoint = run["results"], run["results"]["last_checkpoint"]
        scores = of_regions(checkpoint, data) if task == "classes" else {key: results[f"last_{key}"] for key in SCORES}
        return scores | {
            "miou": results["last_miou"],
            "steps": results["steps"],
            "wall_s": run["duration_s"],
            "peak_gb": run["peak_bytes"] / 1e9,
            "chosen": results.get("chosen"),
            "checkpoint": checkpoint,
        }

    return kept(given.keep, f"{name}-{task}-{given.time}s", train, afresh=afresh)


def of_regions(checkpoint: str, data: Path) -> Facts:
    """Each connected region of a class is taken for an object, and scored by its mean confidence."""
    predictor, counts = open_predictor(checkpoint, torch.device("cpu")), []
    class_ids = [one.id for one in predictor.classes if one.id]
    for case in open_dataset(LabelOptions(data=data), Mock(Report)).val:
        found = [predictor.predict(frame) for frame in Source([case.path], preprocessing_of(checkpoint)).frames()]
        truths, cuts = zip(*((one.read_labels(), one.read_instances()) for one in case.slices), strict=True)
        maps = [one.labels for one in found], [one.confidence for one in found], truths
        labels, confidence, truth = (np.stack(one) if case.raster.is_stack else one[0] for one in maps)
        true = Instances.stacked(cuts) if case.raster.is_stack else cuts[0]
        counts.append(ObjectCounts.of(true, Instances.of_regions(labels, class_ids, confidence), truth))
    scores = object_scores(counts)
    return {key: scores[key] for key in SCORES}


def on_set(name: str, given: argparse.Namespace) -> Part:
    ours = trained(name, given, afresh=True)
    figures = [
        Figure(f"{name}: object_f1", ours["object_f1"], at_least=LEAST_F1.get(name)),
        Figure(f"{name}: count_error", ours["count_error"], at_most=MOST_COUNT_ERROR.get(name)),
        Figure(f"{name}: peak RAM in GB", ours["peak_gb"], at_most=3),
    ]
    if not given.classes:
        return figures, {name: ours}
    theirs = trained(name, given, "classes")
    figures.append(Figure(f"{name}: miou less that of task=classes", ours["miou"] - theirs["miou"], at_least=-0.01))
    if theirs["mask_ap"]:
        gain = ours["mask_ap"] / theirs["mask_ap"]
        figures.append(Figure(f"{name}: mask_ap over that of connected regions", gain, LEAST_AP_GAIN.get(name)))
    return figures, {name: ours, f"{name}, connected regions": theirs}


def cellpose(given: argparse.Namespace) -> Part:
    """We are compared with the best of its recipes and ways to predict, though some of those need the true sizes."""
    data, rows = test_data() / "nuclei", {}

    def run(recipe: str) -> Facts:
        with tempfile.TemporaryDirectory() as scratch:
            facts = run_peer(given.cellpose, "cellpose_peer", data, Path(scratch), given.time, *RECIPES[recipe])
            ways = {masks.name: evaluated(masks, data) for masks in sorted(Path(scratch, "masks").iterdir())}
        return {way: {key: scores[key] for key in (*SCORES, "miou")} | facts for way, scores in ways.items()}

    for recipe in given.recipes:
        ways = kept(given.peer, f"cellpose-{recipe}-{given.time}s", lambda recipe=recipe: run(recipe))
        rows |= {f"Cellpose, {recipe}, {way}": facts for way, facts in ways.items()}
    ours, best = trained("nuclei", given), max(row["object_f1"] for row in rows.values())
    return [Figure("nuclei: our object_f1 less Cellpose's best", ours["object_f1"] - best, 0)], {"nuclei": ours, **rows}


def decoding(name: str, given: argparse.Namespace, scratch: Path) -> tuple[list[Figure], Facts]:
    folder = test_data() / name / "val"
    images = list_images(folder / "images" if (folder / "images").is_dir() else folder)[: given.images]
    return object_costs.decoding(name, Path(trained(name, given)["checkpoint"]), images, scratch, given.rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, help="By default all, but cellpose only if --cellpose is given.")
    add("--time", type=int, default=DEFAULT_SECONDS, help="The seconds that each side trains for.")
    add("--classes", action="store_true", help="Also train with task=classes, and score its connected regions.")
    add(
        "--keep",
        type=Path,
        help="A folder that keeps our runs. A set's part trains anew, and all else reuses them.",
    )
    add("--cellpose", type=Path, metavar="PYTHON", help="The Python of an environment with cellpose==3.1.1.3.")
    add("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), help="Cellpose's own batches, or smaller ones.")
    add("--peer", type=Path, help="A folder that keeps the peer's scores, and gives them to later runs.")
    add("--rounds", type=int, default=3, help="Of decoding.")
    add("--images", type=int, default=10, help="Of each set, for decoding.")
    add("--side", type=int, default=SIDE, help="Of the image for memory.")
    given = parser.parse_args()
    if "cellpose" in (given.only or ()) and not given.cellpose:
        parser.error("The part cellpose needs --cellpose PYTHON.")
    given.only = given.only or [part for part in PARTS if part != "cellpose" or given.cellpose]
    return given


def main() -> None:
    given, figures, rows, details = parse_arguments(), list[Figure](), dict[str, Facts](), {}
    with tempfile.TemporaryDirectory() as folder:
        given.keep = (given.keep or Path(folder)).resolve()
        for part in given.only:
            if part == "memory":
                more, details[part] = object_costs.memory(Path(tempfile.mkdtemp(dir=folder)), given.side)
            elif part == "decoding":
                more = []
                for name in ("nuclei", "facades"):
                    own, details[f"{name}, decoding"] = decoding(name, given, Path(tempfile.mkdtemp(dir=folder)))
                    more += own
            else:
                more, runs = cellpose(given) if part == "cellpose" else on_set(part, given)
                rows |= runs
            figures += more
    if rows:
        print(table(rows, COLUMNS), file=sys.stderr)
    finish("objects", *figures, **rows, **details)


if __name__ == "__main__":
    main()
