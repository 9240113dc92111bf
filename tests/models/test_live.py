"""The model that follows strokes."""

import numpy as np
import pytest
import torch

from segtui.data.classes import IGNORE
from segtui.models.live.features import STRIDE, Features
from segtui.models.live.ridge import Ridge
from segtui.models.semantic.encoders import DinoEncoder
from tests.tiny_semantic import tiny_dino

SHAPE, COLOURS = (90, 120), np.array([(200, 60, 40), (40, 160, 70), (50, 70, 220)])


@pytest.fixture(scope="module")
def scenes():
    """Bands of three colours, in two orders, with their classes 0, 4 and 8."""
    torch.manual_seed(0)
    encoder, made = DinoEncoder(tiny_dino(), STRIDE), []
    for order in ([0, 1, 2], [2, 0, 1]):
        bands = np.broadcast_to(np.repeat(order, 40), SHAPE)
        photo = (COLOURS[bands] + np.random.default_rng(0).normal(0, 6, (*SHAPE, 3))).astype(np.uint8)
        with torch.no_grad():
            made.append((Features.of(photo, 1, encoder, torch.device("cpu")), 4 * bands))
    return made


def strokes(truth, *columns):
    labels = np.full(SHAPE, IGNORE)
    for column in columns:
        labels[10:80, column : column + 4] = truth[10:80, column : column + 4]
    return labels, np.zeros(SHAPE, int)


def test_a_stroke_of_each_class_labels_this_image_and_the_next(scenes):
    (features, truth), (other, other_truth), ridge = *scenes, Ridge()
    ridge.teach("a", features, *strokes(truth, 15), None)
    assert ridge.predict(features, SHAPE, None) is None
    ridge.teach("a", features, *strokes(truth, 15, 58, 100), None)
    assert (ridge.predict(features, SHAPE, None) == truth).mean() > 0.95
    assert (ridge.predict(other, SHAPE, None) == other_truth).mean() > 0.9
    ridge.teach("a", features, *strokes(truth, 15, 58), None)
    assert set(np.unique(ridge.predict(features, SHAPE, None))) == {0, 4}


def test_beside_a_trained_model_a_stroke_mends_its_mistake_and_leaves_the_rest(scenes):
    (features, truth), ridge = scenes[0], Ridge()
    prior = np.where(truth == 8, 4, truth).astype(np.int16)
    assert ridge.predict(features, SHAPE, prior) is prior
    ridge.teach("a", features, *strokes(truth, 100), prior)
    mended = ridge.predict(features, SHAPE, prior)
    assert (mended == 8)[truth == 8].mean() > 0.4 and (mended == truth)[truth != 8].mean() > 0.99
