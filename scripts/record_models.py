"""Has a release train, predict and evaluate, and keeps what it wrote as fixtures.

    python -m scripts.record_models CHECKOUT tests/formats/NAME

CHECKOUT is the source of the release. tests/release/test_stored_models.py reads the result.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import torch
from transformers import Dinov2Config, Dinov2Model, SegformerConfig, SegformerForSemanticSegmentation

from scripts.record_release import TRAIN, anonymous, ended_well, save_picture, stop_within_an_epoch, store
from tests.release.project import STORED, Project
from tests.release.surface import PREDICTIONS, SEGMENT

STEPS_PER_EPOCH = 50
QUICKLY = {"classes": "background,box,line", "crop": 48, "batch_size": 2}
COLOURS = np.array([[40, 60, 40], [200, 80, 60], [70, 90, 220]], np.uint8)
BANDS = np.array([[300, 900, 500, 2000, 100], [2500, 700, 900, 400, 150], [600, 800, 3000, 1500, 900]], np.uint16)
FLAG = """import pathlib, sys
from segtui.record.folder import RunFolder
from segtui.review.flags import Flags
flags = Flags(RunFolder(pathlib.Path(sys.argv[1])))
flags.set(sys.argv[2], True), flags.set(sys.argv[3], True), flags.set(sys.argv[3], False)
"""


def scene(random, height=40, width=56):
    """The classes of a picture of a box and a line."""
    labels = np.zeros((40, 56), np.uint8)
    top, left, row = random.integers(2, 20), random.integers(2, 34), random.integers(0, 36)
    labels[top : top + 16, left : left + 20] = 1
    labels[row : row + 4] = 2
    return labels[np.arange(height) * 40 // height][:, np.arange(width) * 56 // width]


def save_inputs(root):
    random = np.random.default_rng(0)
    for index in range(10):
        labels = scene(random)
        save_picture(COLOURS[labels], root / f"plain/images/{index}.png")
        save_picture(labels, root / f"plain/masks/{index}.png")
        # These names share a patient, which the release did not look at when it held images out.
        name = f"patient{index // 2}_slice{index % 2}.png"
        save_picture(COLOURS[labels], root / "patients/images" / name)
        save_picture(labels, root / "patients/masks" / name)
    for index, size in enumerate([(40, 56), (100, 140), (44, 60), (120, 100), (40, 40)]):
        labels = scene(random, *size)
        save_picture(COLOURS[labels], root / f"mixed/images/{index}.jpg")  # unlike sizes make train choose a `side`
        save_picture(labels, root / f"mixed/masks/{index}.png")
        labels = scene(random)
        save_picture(labels, root / f"bands/masks/{index}.png")
        save_bands(labels, root / f"bands/images/{index}.tif")
    save_picture(COLOURS[scene(random)], root / "new/photos/a.png")
    save_picture(COLOURS[scene(random, 90, 70)], root / "new/photos/trip/b.png")
    save_picture(COLOURS[scene(random, 48, 700)], root / "new/photos/wide.png")  # wider than a tile
    save_bands(scene(random), root / "new/bands/a.tif")
    (root / "train.py").write_text(TRAIN)

    torch.manual_seed(0)
    encoder = Dinov2Config(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=4)
    Dinov2Model(encoder).save_pretrained(root / "encoder")
    stages = {"hidden_sizes": [8] * 4, "sr_ratios": [1] * 4, "mlp_ratios": [1] * 4}
    whole = SegformerConfig(**stages, depths=[1] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8)
    SegformerForSemanticSegmentation(whole).save_pretrained(root / "segformer")
    shutil.copytree(STORED / "model", root / "model")


def save_bands(labels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, BANDS[labels], photometric="minisblack", planarconfig="contig", compression="zlib")


def train(project, name, **options):
    """Copies the checkpoint to models/, where it holds no path of this machine, as outputs record its digest."""
    result = ended_well(project.launch("train", f"--name={name}", epochs=3, overlays=1, **QUICKLY, **options))
    description = shutil.copytree(result["results"]["checkpoint"], project.path / "models" / name) / "segtui.json"
    description.write_text(anonymous(description.read_text(), project))
    return result["id"]


def write_runs(project):
    train(project, "enlarged", model="segformer", data="plain", lr=0.02)
    project.segtui("rm", "--yes", train(project, "side", model="encoder", data="mixed"))
    project.segtui("rm", "--yes", train(project, "bands", model="encoder", data="bands", scale=1, bands="5,1,3,4"))
    for name, options in PREDICTIONS.items():
        ended_well(project.launch("predict", f"--name=predict-{name}", **options))
    options = {"data": "plain/images", "output": "masks/segment", "limit": 2, "overlays": True}
    ended_well(project.launch("segment", "--name=segment", **options, **SEGMENT))
    ended_well(project.launch("check-data", "--name=check-data", data="plain"))
    options = {"model": "models/enlarged", "data": "plain", "split": "all"}
    scored = ended_well(project.launch("evaluate", "--name=evaluate", **options))["dir"]
    names = [image["name"] for image in json.loads(Path(scored, "artifacts/review/index.0.json").read_text())["images"]]
    assert project.call(sys.executable, "-c", FLAG, scored, *sorted(names)[:2]).code == 0
    ended_well(project.segtui("run", "--json", "--name=command", "--device=cpu", "--", "python", "train.py", 0))
    sweep = ("--name=sweep", "--device=cpu", "--sweep=lr=1,2", "--repeats=2")
    ended_well(project.segtui("run", "--json", *sweep, "--", "python", "train.py", 0, "{lr}"))
    for name, options in {
        "stopped-frozen": {"model": "encoder", "data": "plain"},
        "stopped-whole": {"model": "segformer", "data": "patients", "lr": 0.02},
    }.items():
        stop_within_an_epoch(project, "train", name, STEPS_PER_EPOCH, epochs=3, scale=1, **QUICKLY, **options)
    shutil.rmtree(project.path / "model")  # tests/formats/0.1.0 has it


def record_resumes(project, stored):
    """What the release makes of its own stopped runs, once they have moved as the tests move them."""
    resumed = {}
    for name in ("stopped-frozen", "stopped-whole"):
        folder = project.run_named(name)
        results = ended_well(project.segtui("resume", folder, "--json"))["results"]
        review = json.loads((folder / "artifacts/review/index.0.json").read_text())
        resumed[name] = {key: results[key] for key in ("steps", "train_images", "val_images", "last_miou", "chosen")}
        resumed[name]["held_out"] = sorted(image["name"] for image in review["images"])
    (stored / "resumed.json").write_text(json.dumps(resumed, indent=1) + "\n")


def main():
    source, stored = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        project = Project(Path(first), source=source)
        save_inputs(project.path)
        write_runs(project)
        store(project, stored)
        record_resumes(Project(Path(second), stored, source), stored)


if __name__ == "__main__":
    main()
