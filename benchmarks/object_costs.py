"""The parts of `objects` that predict: what objects add to the time, what tiles change, and RAM on a huge image."""

from __future__ import annotations

import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

from benchmarks.harness import Figure
from benchmarks.object_scenes import draw_dots, write_scenes
from benchmarks.peers import Facts
from benchmarks.predict import segtui
from segtui.data.images import read_image
from segtui.data.prediction import USUAL_CONF
from segtui.inference.tiling import predict
from segtui.metrics.matching import match
from segtui.models.semantic.checkpoint import load_checkpoint, save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import build_network
from segtui.models.semantic.objective import ClassObjective

MOST_RATIO, MOST_GB = 1.25, 3


def classes_only(model: SemanticModel) -> SemanticModel:
    """The same network and weights, without the outputs for objects. Those come after the classes'."""
    objective, weights = ClassObjective(model.objective.classes), model.network.state_dict()
    network = build_network(model.network.architecture, model.preprocessing.channels, len(objective.outputs))
    network.load_state_dict({name: weights[name][*map(slice, own.shape)] for name, own in network.state_dict().items()})
    return replace(model, network=network.to(memory_format=network.layout).eval(), objective=objective)


def decoding(name: str, checkpoint: Path, images: list[Path], scratch: Path, rounds: int) -> tuple[list[Figure], Facts]:
    model, listed = load_checkpoint(checkpoint), scratch / "images.txt"
    save_checkpoint(plain := classes_only(model), scratch / "classes", {})
    listed.write_text("\n".join(map(str, images)))
    arms = {
        "formats=png": [checkpoint, listed, "--set=formats=png"],
        "classes": [scratch / "classes", listed, "--set=formats=png"],
        "the default formats": [checkpoint, listed],
    }
    speeds: dict[str, list[float]] = {arm: [] for arm in arms}
    for _ in range(rounds):
        for arm, arguments in arms.items():
            speeds[arm].append(segtui(scratch, "predict", *arguments)["results"]["items_per_s"])
    ratios = {arm: statistics.median(np.divide(speeds["classes"], speeds[arm])) for arm in arms if arm != "classes"}

    # Taking turns image by image is steadier on a shared machine, but leaves out reading and writing.
    photos, seconds = [read_image(path) for path in images], np.zeros(2)
    for number, photo in enumerate([photos[0], *photos]):
        for arm in (number % 2, 1 - number % 2):
            start = time.perf_counter()
            predict((plain, model)[arm], photo, confidence=False)
            seconds[arm] += (time.perf_counter() - start) * (number > 0)  # the first is a warm-up
    ratios["the model alone"] = seconds[1] / seconds[0]
    figures = [
        Figure(f"{name}: time with objects over that with classes, {arm}", float(ratio), at_most=MOST_RATIO)
        for arm, ratio in ratios.items()
    ]
    return figures, {"images_per_s": speeds, "images": len(images), "tiled": tiled_against_whole(model, photos)}


def tiled_against_whole(model: SemanticModel, photos: list[np.ndarray]) -> Facts:
    """Each photo in one piece, and in tiles of 0.6 times its longer side, which puts seams through its middle."""
    counts, matched, used = np.zeros(2, int), dict.fromkeys((0.5, 0.9), 0), 0
    for photo in photos:
        side = max(model.preprocessing.scaled_shape(photo.shape[:2]))
        if side > 2 * model.preprocessing.tile:  # attention over all of it would take minutes
            continue
        models = (replace(model, preprocessing=replace(model.preprocessing, tile=int(side * by))) for by in (1, 0.6))
        whole, tiled = (predict(one, photo, confidence=False).above(USUAL_CONF).instances for one in models)
        assert whole is not None and tiled is not None
        counts, used = np.add(counts, (len(whole), len(tiled))), used + 1
        matched = {iou: total + len(match(whole, tiled, iou).true) for iou, total in matched.items()}
    scores = {f"f1_at_{iou}": 2 * total / int(counts.sum()) if counts.any() else None for iou, total in matched.items()}
    return {"images": used, "objects_whole": int(counts[0]), "objects_tiled": int(counts[1]), **scores}


def memory(scratch: Path, side: int) -> tuple[list[Figure], Facts]:
    """The encoder is tiny and random, as DINOv2 would take many minutes. The head learns such cells from pixels."""
    config = Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(scratch / "encoder")
    write_scenes("dots", scratch / "dots")
    flags = [f"--set=model={scratch / 'encoder'}", "--set=scale=1", "--set=train_time=20"]
    trained = segtui(scratch, "train", scratch / "dots", *flags)["results"]
    drawn = save_mosaic(image := scratch / "huge.png", side)
    run = segtui(scratch, "predict", trained["last_checkpoint"], image, "--set=formats=ids,table")
    found = run["results"]["objects"]
    figures = [
        Figure(f"predict with ids and table, {side:,} px: peak RAM in GB", run["peak_bytes"] / 1e9, at_most=MOST_GB),
        Figure("objects found over those drawn", found / drawn, at_least=0.95, at_most=1.05),
    ]
    return figures, {"drawn": drawn, "found": found, "duration_s": run["duration_s"]}


def save_mosaic(path: Path, side: int) -> int:
    """A PNG, which must be decoded whole, of scenes that the model has not seen. It gives the number of cells."""
    rng = np.random.default_rng(2)
    scenes, mosaic, cells = [draw_dots(rng) for _ in range(8)], Image.new("L", (side, side)), 0
    for top in range(0, side, step := len(scenes[0][0])):
        for left in range(0, side, step):
            image, ids = scenes[rng.integers(len(scenes))]
            mosaic.paste(Image.fromarray(image), (left, top))
            cells += np.count_nonzero(np.bincount(ids[: side - top, : side - left].ravel())[1:])
    mosaic.save(path, compress_level=1)
    return int(cells)
