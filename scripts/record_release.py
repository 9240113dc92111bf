"""Writes what tests/release holds later code to: `python -m scripts.record_release`, in a checkout of the release.

The record goes to tests/release/VERSION, and the runs and outputs to tests/formats/VERSION. Where they exist they are
kept: only the release itself can say what it did.
"""

import getpass
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file
from transformers import Sam2Config, Sam2Model

import segtui
from tests.release import surface
from tests.release.documents import fields_of
from tests.release.project import RECORD, REPOSITORY, STORED, STORED_AT, Project, relocate, rewrite_runs

STEPS_PER_EPOCH = 8
TRAIN = """import sys
import time

import segtui

for step in range(1, 11):
    time.sleep(0.01)
    segtui.log({"lr": 0.5}, loss=1 / step, items=32, step=step, total=10, phase="train")
sys.exit(int(sys.argv[1]))
"""
STEP = """import torch


def make_step(device, batch_size):
    model = torch.nn.Conv2d(3, 1, 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    images = torch.rand(batch_size, 3, 32, 32, device=device)

    def step():
        optimizer.zero_grad()
        loss = model(images).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def make_dataset():
    return torch.utils.data.TensorDataset(torch.zeros(64, 4))
"""


def save(name, value):
    (RECORD / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def save_model(folder):
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 4,
        "image_size": [128, 128],
        "blocks_per_stage": [1, 1, 2, 1],
        "embed_dim_per_stage": [4, 8, 16, 32],
        "num_attention_heads_per_stage": [1, 1, 2, 2],
        "window_size_per_stage": [8, 4, 4, 2],
        "global_attention_blocks": [3],
        "initializer_range": 0.1,
    }
    vision = {
        "backbone_config": backbone,
        "backbone_channel_list": [32, 16, 8, 4],
        "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
        "fpn_hidden_size": 16,
        "initializer_range": 0.1,
    }
    config = Sam2Config(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 16, "image_size": 128},
        mask_decoder_config={"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 2, "iou_head_hidden_dim": 16},
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    Sam2Model(config).save_pretrained(folder)


def save_picture(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def save_inputs(project):
    root, random = project.path, np.random.default_rng(0)
    project.write("train.py", TRAIN)
    project.write("step.py", STEP)
    save_model(root / "model")
    for index in range(10):
        ids = np.zeros((48, 64), np.uint8)
        for number, (top, left) in enumerate(random.integers(2, 10, (2, 2)), 1):
            ids[top : top + 30, 32 * (number - 1) + left :][:, :20] = number
        pixels = random.integers(0, 256, (3, 3), dtype=np.uint8)[ids]
        save_picture(pixels, root / f"boxes/images/{index}.png")
        save_picture(ids, root / f"boxes/masks/{index}.png")
        if index < 2:
            save_picture(pixels, root / f"photos/{index}.png")
            save_picture(pixels, root / f"openvid/clips/{index}.png")
            (root / "openvid/tracks").mkdir(exist_ok=True)
            tracks = random.uniform(0, (64, 48), (5, 12, 2)).astype(np.float32)
            np.savez_compressed(root / f"openvid/tracks/{index}.npz", tracks=tracks)
    project.write("openvid/videos2caption.json", json.dumps([{"path": "0.png"}, {"path": "1.png"}]))


def stop_within_an_epoch(project, preset, name, steps_per_epoch, **options):
    """Its steps take milliseconds, so the worker is suspended until `segtui stop` wakes it."""
    folder = Path(project.launch(preset, f"--name={name}", "--detach", overlays=1, **options).json["dir"])
    while not (folder / "artifacts/resume.pt").exists():
        assert not (folder / "result.json").exists(), project.segtui("show", folder).out
        time.sleep(0.005)
    events = map(json.loads, (folder / "ranks/0.0/supervisor.jsonl").read_text().splitlines())
    worker = next(event["job"]["pid"] for event in events if "job" in event)
    time.sleep(0.1)
    os.kill(worker, signal.SIGSTOP)
    project.segtui("stop", folder)
    result = project.segtui("show", folder, "--json").json
    if result["status"] != "stopped" or not result["results"]["steps"] % steps_per_epoch:
        project.segtui("rm", "--yes", folder)
        stop_within_an_epoch(project, preset, name, steps_per_epoch, **options)


def ended_well(done):
    assert done.code == 0, done.out + done.err
    return done.json


def write_runs(project):
    for preset, options in [
        ("segment", {"data": "photos", "output": "masks", "overlays": True}),
        ("openvid-tracks", {"data": "openvid"}),
    ]:
        project.segtui("rm", "--yes", ended_well(project.launch(preset, **options, **surface.SEGMENT))["id"])
    sweep = ("--name=sweep", "--sweep=batch_size=1,2", "--repeats=2")
    ended_well(project.launch("step-probe", *sweep, target="step.py:make_step"))
    for name in ("quick", "slow"):
        ended_well(project.segtui("run", "--json", f"--name={name}", "--device=cpu", "--", "python", "train.py", 0))
    options = {"model": "model", "data": "boxes", "epochs": 4, "batch_size": 2, "lr": 2e-4, "prompt": "point"}
    stop_within_an_epoch(project, "sam2-finetune", "stopped", STEPS_PER_EPOCH, **options)
    queued = ("--name=queued", "--slurm", "--detach")
    ended_well(project.launch("segment", *queued, data="photos", output="masks", **surface.SEGMENT))


def anonymous(text, project):
    text = text.replace(str(project.path), STORED_AT).replace(sys.executable, "python")
    text = text.replace(sys.prefix, "/venv").replace(sys.base_prefix, "/python").replace(str(project.source), "/segtui")
    for key, value in {"host": "node1", "boot": "boot1", "os": "Linux", "cpu": "A processor"}.items():
        text = re.sub(rf'("{key}": ?)"[^"]*"', rf'\1"{value}"', text)
    return re.sub(rf"\b{re.escape(os.uname().nodename)}\b", "node1", text)


def store(project, stored):
    def left_out(folder, names):
        at_top = Path(folder) == project.path
        return [name for name in names if at_top and (name[0] == "." or name in ("cache", "plugin.toml"))]

    shutil.copytree(project.path, stored, ignore=left_out)
    for path in [*stored.rglob("__pycache__"), *stored.glob("runs/.*"), *stored.glob("runs/*/.*")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    relocate(stored / "runs", str(project.path), STORED_AT)
    rewrite_runs(stored, lambda text: anonymous(text, project))
    private = [str(project.path), str(project.source), str(REPOSITORY), sys.prefix, f"/{getpass.getuser()}/"]
    for path in list(stored.rglob("*")):
        if path.is_file():
            assert not any(text.encode() in path.read_bytes() for text in private), path
        elif not any(path.iterdir()):
            (path / ".empty").touch()
    (stored / ".gitattributes").write_text("* -text\n")


def documented(fields):
    """The fields whose names the manual shows as code. The others are free to change."""
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    manual = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"(?s:```.*?```)|`[^`\n]+`|^    .*", manual, re.M))))
    return {path: kind for path, kind in fields.items() if shown.issuperset(re.findall(r"\w+", path))}


def record_interface(scratch):
    commands = re.findall(r"^  (\w+)", surface.printed("--help").partition("Commands:\n")[2].split("\n\n")[0], re.M)
    save("commands", {name: surface.usage_of(name) for name in ["segtui", *(f"segtui {one}" for one in commands)]})
    presets = sorted(path.stem for path in REPOSITORY.glob("presets/*.toml"))
    save("presets", {name: surface.preset_named(name) for name in presets})
    save("options", {name: surface.options_of(name, scratch) for name in surface.WORKLOADS})


def record_behaviour(new_project):
    project = new_project()
    for name in surface.READINGS:
        save(name, surface.reading(project, name))
    project.segtui("export", project.run_named("quick"), "-o", RECORD / "export.csv")
    tables = {"set": surface.EVERY_KEY, "default": surface.NO_KEY}
    save("tables", {name: surface.submitted(project, preset) for name, preset in tables.items()})

    documents = {name: command(new_project()).json for name, command in surface.FRESH.items()}
    save("fields", {name: documented(fields_of(document)) for name, document in documents.items()})
    results = documents["finetune"]["results"]
    save("resumed", {key: results[key] for key in ("steps", "iou_before", "iou_after")})
    base, tuned = (
        load_file(Path(folder) / "model.safetensors") for folder in (STORED / "model", results["checkpoint"])
    )
    trained = {name: weights for name, weights in tuned.items() if not np.array_equal(weights, base[name])}
    save_file(trained, RECORD / "resumed.safetensors")


def main():
    if segtui.__version__ != RECORD.name or not Path(segtui.__file__).is_relative_to(REPOSITORY):
        sys.exit(f"Run this in a checkout of segtui {RECORD.name}, with that checkout on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as scratch:
        if not STORED.exists():
            project = Project(Path(tempfile.mkdtemp(dir=scratch)))
            save_inputs(project)
            write_runs(project)
            store(project, STORED)
        if not RECORD.exists():
            RECORD.mkdir()
            record_interface(Path(scratch))
            record_behaviour(lambda: Project(Path(tempfile.mkdtemp(dir=scratch)), STORED))


if __name__ == "__main__":
    main()
