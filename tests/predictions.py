"""Small images for a model to label, and ways to look at what it wrote."""

import numpy as np
import safetensors.torch
from PIL import Image

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.inference.items.claim import PREFIX
from segtui.inference.outputs.polygons import outlines
from tests.tiny_semantic import save_tiny_checkpoint

CLASSES = (Class(0, "background", (0, 0, 0)), Class(3, "café", (200, 30, 30)), Class(7, "no", (20, 90, 250)))
HEIGHT, WIDTH = 48, 72


def save_model(folder, classes=CLASSES, **settings):
    """A tiny random checkpoint whose masks are blobs, as it lacks the finest layer, which would make them noise."""
    path = save_tiny_checkpoint(folder, classes, **settings) / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({name: values * ("pixel_logits" not in name) for name, values in weights.items()}, path)
    return path.parent


def scene(seed, shape=(HEIGHT, WIDTH)):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def save_scene(path, seed=0, shape=(HEIGHT, WIDTH)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene(seed, shape)).save(path)
    return path


def instances_of(masks, *columns, **properties):
    return Instances.of_masks(map(RunMask.from_array, masks), masks[0].shape, *columns, **properties)


def outlines_of(pixels, tolerance=0):
    return [ring for (ring,) in outlines(instances_of([pixels]), tolerance)[0]]


def ids_in(path):
    return np.asarray(Image.open(path))


def files_in(folder):
    """By relative name, without hidden ones."""
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(".")}


def leftovers(output):
    return [*output.glob(f"{PREFIX}*"), *output.glob(".segtui/**/staging/*")]


def outcomes(state):
    return {key: state.results[key] for key in ("done", "skipped", "no_prompts", "failed") if state.results.get(key)}


class Silent:
    """Stands for a run's reporter."""

    def __getattr__(self, name):
        return lambda *_, **__: None
