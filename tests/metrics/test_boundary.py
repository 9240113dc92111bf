import math

import numpy as np
import pytest
from scipy import ndimage

from segtui.data.classes import IGNORE, Class
from segtui.metrics import boundary
from segtui.metrics.boundary import BoundaryScore, Outlines
from segtui.metrics.confusion import Confusion

pytestmark = pytest.mark.filterwarnings("ignore:.*always_return_as_numpy")


def blobs(shape, seed):
    """Labels of three classes with ignored patches, and a prediction that is roughly like them."""
    random = np.random.default_rng(seed)
    fields, noise = (ndimage.gaussian_filter(random.normal(size=(4, *shape)), (0, *[2] * len(shape))) for _ in "ab")
    truth = fields.argmax(axis=0).astype(np.int16)
    return np.where(truth == 3, IGNORE, truth), (fields + 0.7 * noise)[:3].argmax(axis=0).astype(np.int16)


def one_hot(truth, predicted):
    import torch

    return [
        torch.tensor(np.stack([(ids == n) & (truth != IGNORE) for n in range(3)]))[None].float()
        for ids in (predicted, truth)
    ]


def measured(truth, predicted, spacing=(1, 1), tolerance=1.5):
    outlines = Outlines(spacing)
    for index, pair in enumerate(zip(truth, predicted, strict=True) if truth.ndim == 3 else [(truth, predicted)]):
        outlines.add(*pair, index)
    return outlines.scores(tolerance)


@pytest.mark.parametrize("shape, spacing", [((50, 70), (1, 1)), ((50, 70), (0.5, 1.2)), ((9, 30, 24), (2.5, 0.7, 0.9))])
@pytest.mark.parametrize("seed", range(3))
def test_boundary_scores_equal_monais(shape, spacing, seed, monkeypatch):
    from monai import metrics
    from monai.metrics.utils import get_edge_surface_distance

    monkeypatch.setattr(boundary, "_PIXELS_AT_ONCE", 500)
    truth, predicted = blobs(shape, seed)
    pair, scores = one_hot(truth, predicted), measured(truth, predicted, spacing)
    hd95 = metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)[0]
    dice = metrics.compute_surface_dice(*pair, [1.5] * 3, include_background=True, spacing=spacing)[0]
    for n in range(3):
        distances = get_edge_surface_distance(pair[0][0, n], pair[1][0, n], spacing=spacing, symmetric=True)[1]
        precision, recall = (float((side <= 1.5).float().mean()) for side in distances)
        expected = 2 * precision * recall / (precision + recall), float(dice[n]), float(hd95[n])
        assert (scores[n].f_score, scores[n].surface_dice, scores[n].hd95) == pytest.approx(expected, rel=1e-5)


def test_overlap_scores_equal_monais():
    from monai import metrics

    truth, predicted = blobs((50, 70), 0)
    pair = one_hot(truth, predicted)
    counts = metrics.get_confusion_matrix(*pair)
    expected = {"iou": metrics.compute_iou(*pair), "dice": metrics.compute_dice(*pair)}
    expected |= {name: metrics.compute_confusion_matrix_metric(name, counts) for name in ("precision", "recall")}
    ours = Confusion([Class(n, str(n), (0, 0, 0)) for n in range(3)]).add(truth, predicted).per_class()
    for name, values in expected.items():
        assert [row[name] for row in ours] == pytest.approx(values[0].tolist(), rel=1e-5)


def test_a_class_on_one_side_only_scores_nothing_and_one_on_neither_is_left_out():
    truth, predicted = np.zeros((2, 8, 8), np.int16)
    truth[2:4, 2:4], predicted[5:7, 5:7] = 1, 2
    scores = measured(truth, predicted)
    assert set(scores) == {0, 1, 2} and scores[1] == scores[2] == BoundaryScore(0, 0, math.inf)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2)])
def test_the_smallest_images_are_measured(shape):
    assert measured(np.ones(shape, np.int16), np.ones(shape, np.int16)) == {1: BoundaryScore(1, 1, 0)}


def test_outlines_past_the_limit_are_not_measured(monkeypatch):
    monkeypatch.setattr(boundary, "MOST_POINTS", 100)
    assert measured(*blobs((50, 70), 0)) is None
