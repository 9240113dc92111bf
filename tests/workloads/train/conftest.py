import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from segtui.training.semantic import plan
from segtui.training.semantic.steps import SemanticSteps
from segtui.worker.job import Job
from tests.tiny_semantic import save_tiny_dino

COLOURS = {0: (40, 40, 40), 3: (220, 40, 40), 7: (40, 60, 220)}


def draw_shapes(number, shape=(64, 80)):
    """A red box (3) and a blue line (7) on grey (0), so class ids have gaps."""
    rng, labels = np.random.default_rng(number), np.zeros(shape, np.uint8)
    top, left, row = (int(rng.integers(side - 24)) for side in (*shape, shape[0]))
    labels[top : top + 24, left : left + 24] = 3
    labels[row : row + 4] = 7
    photo = np.zeros((*shape, 3))
    for value, colour in COLOURS.items():
        photo[labels == value] = colour
    return (photo + rng.normal(0, 8, photo.shape)).clip(0, 255).astype(np.uint8), labels


@pytest.fixture
def write_shapes(tmp_path):
    def write(count=10, name="shapes", shape=(64, 80)):
        for number in range(count):
            for part, pixels in zip(("images", "masks"), draw_shapes(number, shape), strict=True):
                (tmp_path / name / part).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / name / part / f"{number}.png")
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return str(save_tiny_dino(tmp_path_factory.mktemp("dino")))


@pytest.fixture
def train(run_workload, tiny_encoder, write_shapes, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_STEPS", 6)

    def run(**options):
        usual = {"model": tiny_encoder, "epochs": 2, "scale": 1, "crop": 48, "batch_size": 4}
        data = options.pop("data", None) or write_shapes()
        return run_workload("train", data=str(data), **{**usual, **options})

    return run


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(n, how)` calls `how(job)` once, at the start of the nth call of a method."""
    jobs, init = [], Job.__init__
    monkeypatch.setattr(Job, "__init__", lambda job, *args: init(job, *args) or jobs.append(job))

    def arrange(call, how, owner=SemanticSteps, name="update"):
        count, method = itertools.count(1), getattr(owner, name)

        def interrupted(*args, **keywords):
            if next(count) == call:
                how(jobs[-1])
            return method(*args, **keywords)

        monkeypatch.setattr(owner, name, interrupted)

    return arrange


def weights(state):
    return [
        (Path(state.results[name]) / "model.safetensors").read_bytes() for name in ("checkpoint", "last_checkpoint")
    ]
