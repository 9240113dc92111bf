"""Small images are predicted several at once, as on a GPU, and each is still an item of its own."""

from fractions import Fraction

import numpy as np
import pytest

from segtui.data.video_writer import VideoWriter
from segtui.errors import Stopped
from segtui.inference import semantic
from segtui.inference.items import pipeline
from segtui.inference.tiling import Tiles
from tests.predictions import HEIGHT, WIDTH, ids_in, leftovers, outcomes, save_scene, scene


@pytest.fixture
def batches(monkeypatch, data):
    """The size of each. Four frames fill one, and there are nine images, one of another size, and a clip."""
    for seed in range(6):
        save_scene(data / f"more/{seed}.png", seed, (HEIGHT + 7 * (seed == 2), WIDTH))
    writer = VideoWriter(data / "more/3.walk.mp4", (HEIGHT, WIDTH), Fraction(5))
    for seed in range(5):
        writer.write(scene(seed))
    writer.close()
    sizes, predict = [], semantic.predict_together
    monkeypatch.setattr(semantic, "pixels_together", lambda model: 3.5 * HEIGHT * WIDTH)
    monkeypatch.setattr(semantic, "predict_together", lambda images: sizes.append(len(images)) or predict(images))
    monkeypatch.setattr(pipeline, "helper_threads", lambda: 3)
    return sizes


def masks(folder):
    return {str(path.relative_to(folder)): ids_in(path) for path in folder.rglob("*.png")}


def test_the_masks_are_those_of_one_image_at_a_time(predict, batches, output, tmp_path, monkeypatch):
    state = predict()
    assert (outcomes(state), state.results["frames"], batches) == ({"done": 10}, 14, [4, 4, 4, 2])
    monkeypatch.setattr(semantic, "pixels_together", lambda model: 0)
    predict(output=tmp_path / "alone")
    assert len(batches) == 4 and len(masks(output)) == 14 and not leftovers(output)
    np.testing.assert_equal(masks(output), masks(tmp_path / "alone"))


def test_an_image_that_breaks_its_batch_fails_alone(predict, batches, monkeypatch):
    inputs = Tiles.inputs
    monkeypatch.setattr(Tiles, "inputs", lambda one: inputs(one) if one.scaled_shape[0] == HEIGHT else 1 / 0)
    state = predict()
    assert outcomes(state) == {"done": 9, "failed": 1} and state.results["failures"][0]["item"] == "more/2.png"


def test_a_stop_in_a_batch_leaves_no_item_half_done(predict, batches, output, monkeypatch):
    together = semantic.predict_together

    def stop_in_the_clip(images):
        if len(batches) == 2:
            batches.append(None)
            raise Stopped
        return together(images)

    monkeypatch.setattr(semantic, "predict_together", stop_in_the_clip)
    stopped = predict()
    assert (stopped.status, outcomes(stopped)) == ("stopped", {"done": 6}) and len(masks(output)) == 6
    assert outcomes(predict()) == {"done": 4, "skipped": 6} and len(masks(output)) == 14 and not leftovers(output)
