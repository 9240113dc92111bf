"""The peer of `objects`: Cellpose 3's own network and trainer, from random weights, on the CPU for a given time.

Run it with the Python of an environment that has `cellpose==3.1.1.3`. It uses none of segtui's code. It leaves a folder
of label images for each way to predict in `FOLDER/masks`, and its steps and times in `FOLDER/peer.json`.
"""

from __future__ import annotations

import argparse
import json
import resource
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cellpose import dynamics, io, models, train, utils
from torch.optim.optimizer import register_optimizer_step_pre_hook

DIAMETER, CHANNELS = 17.0, [0, 0]  # as its own model of nuclei has them: the size that objects are brought to, and grey
LEARNING_RATE, FLOW_THRESHOLD = 0.005, 0.4  # its defaults
WARM_UP, DECAY, HALVINGS = 0.02, 0.2, 10  # its schedule for 500 epochs, in shares of the whole


class TimeIsUp(Exception):
    pass


def read_split(folder: Path) -> tuple[list[str], list[np.ndarray], list[np.ndarray]]:
    names = sorted(path.name for path in (folder / "images").glob("*.png"))
    images, masks = ([io.imread(str(folder / part / name)) for name in names] for part in ("images", "masks"))
    return names, images, masks


def learn(model: Any, data: Path, folder: Path, seconds: float, batch_size: int, crop: int) -> dict[str, Any]:
    """The stock trainer, with its schedule fitted to the clock. That starts once it has made its targets."""
    starts: list[float] = []

    def before_forward(*_: object) -> None:
        starts.append(time.perf_counter())
        if starts[-1] - starts[0] >= seconds:
            raise TimeIsUp
        # Batch norm's statistics start as plain means, or a short run would predict with what is left of 0 and 1.
        for layer in model.net.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = max(1 / len(starts), 0.05)

    def before_step(optimiser: torch.optim.Optimizer, *_: object) -> None:
        done = (time.perf_counter() - starts[0]) / seconds
        halvings = HALVINGS * max(done - 1 + DECAY, 0) / DECAY
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(done / WARM_UP, 0.5**halvings)

    launched, (_, images, masks) = time.perf_counter(), read_split(data / "train")
    settings = {"batch_size": batch_size, "bsize": crop, "channels": CHANNELS, "min_train_masks": 1}
    with (
        model.net.register_forward_pre_hook(before_forward),
        register_optimizer_step_pre_hook(before_step),
        suppress(TimeIsUp),
    ):
        train.train_seg(model.net, images, masks, n_epochs=100_000, save_path=folder, **settings)
    return {
        "steps": len(starts) - 1,
        "train_s": starts[-1] - starts[0],
        "prepare_s": starts[0] - launched,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "mean_diameter": model.net.diam_labels.item(),
    }


def predict(model: Any, data: Path, folder: Path) -> None:
    """With the training set's diameter and with each image's true one, and with and without its check of the flows."""
    for name, image, truth in zip(*read_split(data / "val"), strict=True):
        for sizing, diameter in ("mean", model.net.diam_labels.item()), ("true", max(utils.diameters(truth)[0], 5)):
            _, flows, chance = model.eval(image, channels=CHANNELS, diameter=diameter, compute_masks=False)[1]
            steps = int(200 * diameter / DIAMETER)  # as `eval` takes
            for check, threshold in ("checked", FLOW_THRESHOLD), ("unchecked", 0):
                found = dynamics.resize_and_compute_masks(flows, chance, steps, flow_threshold=threshold)
                (place := folder / f"{sizing} diameter, flows {check}").mkdir(parents=True, exist_ok=True)
                io.imsave(str(place / name), found.astype(np.uint16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("cores", type=int)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--crop", type=int, default=224)
    given = parser.parse_args()
    torch.set_num_threads(given.cores)
    torch.manual_seed(0)
    model = models.CellposeModel(diam_mean=DIAMETER, mkldnn=False)  # its MKL-DNN tensors are for prediction only
    facts = {"version": version("cellpose"), "cores": given.cores, "batch_size": given.batch_size, "crop": given.crop}
    facts |= learn(model, given.data, given.folder, given.seconds, given.batch_size, given.crop)
    start = time.perf_counter()
    predict(model, given.data, given.folder / "masks")
    (given.folder / "peer.json").write_text(json.dumps(facts | {"predict_s": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
