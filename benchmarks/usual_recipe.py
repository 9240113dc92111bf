"""The peer of `train`: a U-Net on an ImageNet ResNet-18, trained on whole images as most tutorials do.

`python -m benchmarks.usual_recipe DATA_FOLDER SET MINUTES CORES` prints its scores as JSON. The time is counted in
CPU seconds (minutes times cores), so that a busy machine can't take training time away from it. It uses none of
segtui's code.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from monai.losses import DiceLoss
from PIL import Image
from torch.nn import functional

BATCH, RATE, SCORINGS, IGNORED = 4, 3e-4, 5, 255
CLASSES = {"camvid": 11, "cracks": 2}
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def read_split(data: Path, name: str, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    root = data / name
    folders = (
        (root / split, root / f"{split}annot")
        if name == "camvid"
        else (root / split / "images", root / split / "masks")
    )
    images, masks = (
        torch.from_numpy(np.stack([Image.open(path) for path in sorted(folder.iterdir())])) for folder in folders
    )
    labels = masks.long().masked_fill(masks == 11, IGNORED) if name == "camvid" else (masks > 0).long()
    return ((images / 255 - MEAN) / STD).permute(0, 3, 1, 2).contiguous(), labels


def logits_of(model: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
    height, width = images.shape[-2:]
    return model(functional.pad(images, (0, -width % 32, 0, -height % 32)))[..., :height, :width]


def score(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, name: str) -> float:
    """mIoU for the street scenes and the crack's IoU for the cracks, from counts summed over all images."""
    model.eval()
    with torch.no_grad():
        predicted = torch.cat([logits_of(model, image[None]).argmax(1) for image in images])
    model.train()
    count, kept = CLASSES[name], labels != IGNORED
    matrix = torch.bincount(labels[kept] * count + predicted[kept], minlength=count**2).view(count, count)
    ious = matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())
    return float(ious.nanmean() if name == "camvid" else ious[1])


def train(data: Path, name: str, cpu_s: float) -> dict[str, object]:
    torch.manual_seed(0)
    (images, labels), held_out = read_split(data, name, "train"), read_split(data, name, "val")
    model = smp.Unet("tu-resnet18", encoder_weights=True, classes=CLASSES[name])
    optimizer, dice = torch.optim.AdamW(model.parameters(), RATE), DiceLoss()
    scores, steps, spent = [], 0, 0.0
    while len(scores) < SCORINGS:
        began = time.process_time()
        chosen = torch.randperm(len(images))[:BATCH]
        logits, truth = logits_of(model, images[chosen]), labels[chosen]
        kept = (truth != IGNORED)[:, None]
        one_hot = functional.one_hot(truth * kept[:, 0], CLASSES[name]).permute(0, 3, 1, 2)
        loss = functional.cross_entropy(logits, truth, ignore_index=IGNORED)
        loss = loss + dice(logits.softmax(1) * kept, one_hot * kept)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps, spent = steps + 1, spent + time.process_time() - began
        if spent >= cpu_s * (len(scores) + 1) / SCORINGS:  # scoring is off the clock
            scores.append(score(model, *held_out, name))
            print(f"{name}: {scores[-1]:.3f} after {steps} steps", file=sys.stderr, flush=True)
    return {"scores": scores, "best": max(scores), "steps": steps, "cpu_s": spent, "threads": torch.get_num_threads()}


if __name__ == "__main__":
    folder, chosen_set, minutes, cores = sys.argv[1:]
    print(json.dumps(train(Path(folder), chosen_set, float(minutes) * 60 * int(cores))))
