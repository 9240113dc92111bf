"""Small datasets for the segment workload. Images stand in for clips, of which only frame 0 is read."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 96, 54


def save_picture(path, seed=0, size=(WIDTH, HEIGHT)):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(path)
    return path


def grid_tracks(width=WIDTH, height=HEIGHT, side=8, frames=6):
    steps = (np.arange(side) + 0.5) / side
    start = np.stack(np.meshgrid(steps * width, steps * height), axis=-1).reshape(1, -1, 2)
    moves = np.random.default_rng(0).normal(size=(frames - 1, side * side, 2)).cumsum(0)
    return np.concatenate([start, start + moves]).astype(np.float32)


def save_dataset(root, count=3):
    """A dataset root with `videos2caption.json`, `clips/` and `tracks/`."""
    (root / "tracks").mkdir(parents=True)
    for index in range(count):
        save_picture(root / "clips" / f"{index}.png", index)
        np.savez_compressed(root / "tracks" / f"{index}.npz", tracks=grid_tracks())
    (root / "videos2caption.json").write_text(json.dumps([{"path": f"{index}.png"} for index in range(count)]))
    return root


def counts(results):
    """The counts that are not zero."""
    return {name: results[name] for name in ("done", "skipped", "no_tracks", "failed") if results[name]}
