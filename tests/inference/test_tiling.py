import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from segtui.data.classes import Class
from segtui.errors import SegtuiError
from segtui.inference import tiling
from segtui.inference.tiling import predict
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import ClassObjective


class Counted(torch.nn.Conv2d):
    """It sees one pixel around, so tiles that hide their own edges must give just what the whole image gives."""

    def __init__(self, classes):
        torch.manual_seed(0)
        super().__init__(3, classes, 3, padding=1)
        self.calls = []

    def forward(self, images):
        self.calls.append(tuple(images.shape[2:]))
        return super().forward(images) * 8


def model_of(classes=4, scale=1.0, tile=96):
    named = tuple(Class(3 * k, str(k), (0, 0, 0)) for k in range(classes))
    return SemanticModel(Preprocessing(scale=scale, tile=tile), Counted(classes), ClassObjective(named))


def photo(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def at_once(model, raw):
    shape = raw.shape[:2]
    scaled = [max(round(side * model.preprocessing.scale), 1) for side in shape]
    image = torch.from_numpy(raw).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        logits = model.network(interpolate(image, scaled, mode="bilinear", antialias=True))
    sure, winners = interpolate(logits, shape, mode="bilinear", antialias=True)[0].softmax(0).max(0)
    return 3 * winners.numpy(), sure.numpy()


@pytest.mark.parametrize(
    ("shape", "scale"),
    [
        ((50, 70), 1),
        ((97, 96), 1),
        ((301, 433), 1),
        ((1, 500), 1),
        ((400, 611), 0.37),
        ((1900, 30), 0.1),
        ((40, 41), 2),
    ],
)
@pytest.mark.parametrize("tight", [False, True])
def test_tiles_give_what_the_whole_image_gives(shape, scale, tight, monkeypatch):
    if tight:
        monkeypatch.setattr(tiling, "CARRIED_BYTES", 1)
        monkeypatch.setitem(tiling.STRIP_VALUES, "cpu", 5000)
    model, raw = model_of(scale=scale), photo(*shape)
    found = predict(model, raw)
    assert max(map(max, model.network.calls)) <= model.preprocessing.tile
    labels, sure = at_once(model, raw)
    assert found.labels.dtype == np.int16
    assert (found.labels != labels).mean() < 1e-4
    np.testing.assert_allclose(found.confidence, sure, atol=2e-3)
    assert found.uncertainty == pytest.approx(1 - sure.mean(), abs=1e-4)


def test_an_image_that_fits_one_tile_is_one_call():
    model = model_of(scale=0.5)
    assert predict(model, photo(192, 100), confidence=False).confidence is None
    assert model.network.calls == [(96, 50)]


def test_tiles_that_disagree_fade_into_each_other():
    model = model_of(classes=2, tile=256)
    opinions = iter([2.0, -2.0])
    model.network.forward = lambda images: torch.tensor([0, next(opinions)]).view(1, 2, 1, 1) + images[:, :2] * 0
    sure = predict(model, photo(8, 400)).confidence[0].astype(float)
    assert sure.min() < 0.53 and sure.max() > 0.88
    assert np.abs(np.diff(sure)).max() < 0.05


def test_a_reader_is_asked_for_small_windows_only():
    model, raw, asked = model_of(), photo(300, 400), []

    def read(window):
        top, left, height, width = window
        asked.append(max(height, width))
        return raw[top : top + height, left : left + width]

    np.testing.assert_array_equal(predict(model, read, (300, 400)).labels, predict(model, raw).labels)
    assert max(asked) <= 96


def test_a_diverged_model_gives_an_error_and_no_masks():
    model = model_of()
    model.network.bias.data[1] = float("nan")
    with pytest.raises(SegtuiError, match="NaN"):
        predict(model, photo(20, 20))


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    model, raw = model_of(scale=0.6), photo(300, 400)
    expected = predict(model, raw)
    model.network.cuda()
    found = predict(model, raw)
    assert (found.labels == expected.labels).mean() > 0.97
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=0.05)
