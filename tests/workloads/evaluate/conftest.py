import numpy as np
import pytest
from PIL import Image


def scene(number):
    """Class 0 with a square of class 1, a bar of class 2, and a row of the value 9, which the tests ignore."""
    ids = np.zeros((40, 60), np.uint8)
    ids[4 + number : 20 + number, 5:25], ids[25:35, 30 + number : 55], ids[-1] = 1, 2, 9
    return ids


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def photo(seed):
    return np.random.default_rng(seed).integers(0, 256, (40, 60, 3), np.uint8)


@pytest.fixture
def data(tmp_path):
    """Two training images, and the validation images v0 to v5."""
    for split, count in (("train", 2), ("val", 6)):
        for number in range(count):
            name = f"{split[0]}{number}.png"
            save(tmp_path / "data" / split / "images" / name, photo([count, number]))
            save(tmp_path / "data" / split / "masks" / name, scene(number))
    return tmp_path / "data"


@pytest.fixture
def predict(tmp_path):
    """Writes a folder of predictions: the validation labels, changed by a function."""

    def write(name="predicted", change=lambda ids: ids):
        for number in range(6):
            save(tmp_path / name / f"v{number}.png", change(scene(number)))
        return tmp_path / name

    return write


@pytest.fixture
def evaluate(run_workload, data):
    def run(**options):
        return run_workload("evaluate", **{"data": data, "classes": "ground,square,bar", "ignore": "9", **options})

    return run
