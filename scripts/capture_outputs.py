"""Capture what the real libraries print, on a raw 200-column terminal and piped, for the output parser's tests.

    python scripts/capture_outputs.py [JOB...]

Needs lightning, accelerate and ultralytics. Each job trains a tiny model on random data. Beside its two logs it
leaves a .json with the losses that the library itself held, which is what the tests compare with. The jobs
torch_events and tensorflow_events, which need tensorboard and tensorflow, leave TensorBoard event files instead.
"""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import tempfile
import termios
import time
import tty
from pathlib import Path

CAPTURED = Path(__file__).resolve().parent.parent / "tests/supervise/scrape/captured"
STEP_S = 0.13  # just over the 0.1 s that bars wait between redraws


def tqdm_loop():
    from tqdm import tqdm

    for _ in tqdm(range(3), desc="model.safetensors", unit="B", unit_scale=True):
        time.sleep(STEP_S)
    losses = []
    for epoch in range(2):
        bar = tqdm(range(4), desc=f"Epoch {epoch + 1}/2")
        for _ in bar:
            time.sleep(STEP_S if epoch else 1.1)
            losses.append(round(1 / (len(losses) + 2), 3))
            bar.set_postfix(loss=losses[-1], lr=1e-4)
        bar = tqdm(range(3), desc="Validating", leave=False)
        for _ in bar:
            time.sleep(STEP_S)
            bar.set_postfix(loss=9.0)
    return losses


def trainer():
    import torch
    from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    ViTForImageClassification(ViTConfig(image_size=16, **small)).save_pretrained("model")
    model = ViTForImageClassification.from_pretrained("model")
    model.register_forward_hook(lambda module, *_: time.sleep(2 * STEP_S if module.training else STEP_S))
    data = [{"pixel_values": torch.rand(3, 16, 16), "labels": index % 2} for index in range(32)]
    settings = {"num_train_epochs": 2, "logging_steps": 2, "eval_strategy": "epoch", "learning_rate": 0.01}
    arguments = TrainingArguments("out", use_cpu=True, report_to="none", **settings)
    fit = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:24])
    fit.train()
    return [entry["loss"] for entry in fit.state.log_history if "loss" in entry]


def _lightning(bar):
    import lightning
    import torch

    losses = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            time.sleep(2 * STEP_S)
            loss = self.layer(batch).square().mean()
            losses.append(loss.item())
            self.log("train_loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, index):
            time.sleep(STEP_S / 2)
            self.log("val_loss", 9 + self.layer(batch).square().mean(), prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(torch.rand(8, 4), batch_size=2)
    callback = getattr(lightning.pytorch.callbacks, bar)()
    logger = lightning.pytorch.loggers.CSVLogger("logs")
    lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=[callback], logger=logger).fit(Model(), loader, loader)
    return losses


def lightning_tqdm():
    return _lightning("TQDMProgressBar")


def lightning_rich():
    return _lightning("RichProgressBar")


def ultralytics():
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(Path.cwd()))
    import numpy as np
    from PIL import Image
    from ultralytics import YOLO
    from ultralytics.data import utils

    utils.check_font = lambda *_: None  # it would download one
    for folder in ("images", "labels"):
        Path("data", folder).mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (8, 64, 64, 3), np.uint8)):
        Image.fromarray(pixels).save(f"data/images/{index}.png")
        Path(f"data/labels/{index}.txt").write_text("0 0.1 0.1 0.9 0.1 0.9 0.9 0.1 0.9\n")
    Path("data.yaml").write_text(f"path: {Path.cwd()}/data\ntrain: images\nval: images\nnames: [square]\n")
    losses = []

    def note(trainer):
        time.sleep(STEP_S)
        parts = trainer.tloss.values() if isinstance(trainer.tloss, dict) else trainer.tloss
        losses.append(float(sum(parts)))

    model = YOLO("yolov8n-seg.yaml")
    model.add_callback("on_train_batch_end", note)
    settings = {"epochs": 2, "imgsz": 64, "batch": 2, "workers": 0, "device": "cpu", "plots": False, "amp": False}
    model.train(data="data.yaml", project=str(Path.cwd() / "runs"), **settings)
    model.predict("data/images", imgsz=64)
    return losses


def torch_events(folder):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for step, loss in enumerate([0.5, 0.25, float("nan")]):
            writer.add_scalar("Loss/train", loss, step)
            writer.add_histogram("weights", torch.ones(1), step, bins=2)
        writer.add_image("picture", torch.zeros(3, 4, 4), 0)
        writer.add_text("note", "0.5", 0)
        writer.add_scalar("single", 1.5, 3, new_style=True)
        writer.add_scalar("double", 0.1, 2**40, new_style=True, double_precision=True)
        writer.add_scalars("iou", {"road": 0.75, "car": 0.125}, 3)


def tensorflow_events(folder):
    import tensorflow as tf

    for split, losses in {"train": [0.5, 0.25], "validation": [9.0, float("inf")]}.items():
        with tf.summary.create_file_writer(f"{folder}/{split}").as_default():
            for step, loss in enumerate(losses):
                tf.summary.scalar("epoch_loss", loss, step)
                tf.summary.histogram("weights", [1.0], step, buckets=1)
            tf.summary.text("note", "0.5", 0)


def capture_events(job):
    with tempfile.TemporaryDirectory() as folder:
        EVENT_JOBS[job](folder)
        for file in Path(folder).rglob("*tfevents*"):
            target = CAPTURED / job / file.parent.relative_to(folder) / "events.out.tfevents.0"  # no host name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())


EVENT_JOBS = {job.__name__: job for job in (torch_events, tensorflow_events)}
JOBS = {job.__name__: job for job in (tqdm_loop, trainer, lightning_tqdm, lightning_rich, ultralytics)}


def capture(job, terminal):
    read, write = pty.openpty() if terminal else os.pipe()
    if terminal:
        tty.setraw(write)
        fcntl.ioctl(write, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
    environment = {**os.environ, "TERM": "xterm-256color", "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve(), "--inside", job]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=write, stderr=write)
        os.close(write)
        output = b""
        try:
            while chunk := os.read(read, 65536):
                output += chunk
        except OSError:  # how a terminal says that its other end has closed
            pass
        os.close(read)
        if child.wait():
            sys.exit(output.decode(errors="replace"))
        losses = json.loads(Path(folder, "losses.json").read_text())
    output = output.replace(folder.encode(), b"/project")
    output = re.sub(rb"\(https://[\w.]+/project/[\w-]+/\)", b"", output)  # Lightning links to other packages
    return re.sub(rb"/[\w./-]+/(?=lightning/|torch/|transformers/)", b"/site-packages/", output), losses


def main():
    if sys.argv[1:2] == ["--inside"]:
        Path("losses.json").write_text(json.dumps(JOBS[sys.argv[2]]()))
        return
    CAPTURED.mkdir(parents=True, exist_ok=True)
    for job in sys.argv[1:] or [*JOBS, *EVENT_JOBS]:
        if job in EVENT_JOBS:
            capture_events(job)
            continue
        losses = {}
        for kind in ("pty", "pipe"):
            output, losses[kind] = capture(job, kind == "pty")
            (CAPTURED / f"{job}.{kind}.txt").write_bytes(output)
        (CAPTURED / f"{job}.json").write_text(json.dumps(losses) + "\n")


if __name__ == "__main__":
    main()
