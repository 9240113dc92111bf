"""Volumes in `Tiles`."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from segtui.data.classes import IGNORE
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import Grid
from segtui.inference import tiling
from segtui.inference.pixels import as_reader
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import ClassObjective
from tests.predictions import CLASSES

GREY, WINDOW = Intensity((0,), (0.0,), (255.0,), 1), (16, 24, 32)


def tiles_of(raw, spacing, neighbours=None):
    """Its network sees one voxel around, so windows that hide their own edges must give just what the whole gives."""
    torch.manual_seed(0)
    layer, channels, window = (torch.nn.Conv3d, 1, WINDOW) if neighbours is None else (torch.nn.Conv2d, 3, ())
    network = layer(channels, 3, 3, padding=1, padding_mode="replicate")
    network.weight.data *= 8
    network.shapes = set()
    network.register_forward_pre_hook(lambda _, given: network.shapes.add(tuple(given[0].shape[2:])))
    preprocessing = Preprocessing(GREY, tile=32, grid=Grid((1.0,) * 3, None, neighbours=neighbours, window=window))
    model = SemanticModel(preprocessing, network, ClassObjective(CLASSES))
    return tiling.Tiles(model, *as_reader(raw[..., None], None), GREY, spacing), network


def resized(values, shape):
    """[channels, D, H, W]. torch smooths only two axes at a time."""
    values = interpolate(values, shape[1:], mode="bilinear", antialias=True).transpose(1, 2)
    return interpolate(values, (shape[0], shape[2]), mode="bilinear", antialias=True).transpose(1, 2)


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        ((9, 20, 30), (1, 1, 1)),
        ((33, 60, 150), (1, 1, 1)),
        ((1, 3, 200), (1, 1, 1)),
        ((17, 39, 92), (1, 1, 1)),  # windows that overlap by more than half
        ((70, 45, 290), (0.6, 0.9, 0.5)),
        ((7, 90, 40), (4, 0.5, 1)),
    ],
)
@pytest.mark.parametrize("tight", [False, True])
def test_windows_give_what_the_whole_volume_gives(shape, spacing, tight, monkeypatch):
    if tight:
        monkeypatch.setattr(tiling, "CARRIED_BYTES", 1)
        monkeypatch.setattr("segtui.inference.batches.WINDOW_VALUES", 1)
        monkeypatch.setitem(tiling.STRIP_VALUES, "cpu", 20000)
    raw = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    tiles, network = tiles_of(raw, spacing)
    found = tiles.predict()
    assert network.shapes == {WINDOW}
    with torch.no_grad():
        logits = network(resized(torch.from_numpy(raw)[None] / 255, tiles.scaled_shape)[None])[0]
    sure, winners = interpolate(logits[None], shape, mode="trilinear")[0].softmax(0).max(0)
    assert (found.labels != np.array([one.id for one in CLASSES])[winners]).mean() < 1e-4
    np.testing.assert_allclose(found.confidence, sure, atol=2e-3)


@pytest.mark.parametrize("carried", [1, tiling.CARRIED_BYTES])
def test_tiles_of_slices_give_what_whole_slices_give(carried, monkeypatch):
    monkeypatch.setattr(tiling, "CARRIED_BYTES", carried)
    raw = np.random.default_rng(0).integers(0, 256, (4, 50, 170), np.uint8)
    tiles, network = tiles_of(raw, (1, 1, 1), neighbours=1)
    with torch.no_grad():
        logits = network(torch.from_numpy(raw[[[0, 0, 1], [1, 0, 2], [2, 1, 3], [3, 2, 3]]]) / 255)
    np.testing.assert_allclose(tiles.predict().confidence, logits.softmax(1).amax(1), atol=2e-3)


@pytest.mark.parametrize(
    ("between", "depth", "seen"),
    [(1, 9, [9, 8, 10]), (0.25, 9, [9, 5, 13]), (3, 9, [9, 8, 10]), (0.25, 2, [2, 0, 6]), (0.5, 19, [19, 17, 19])],
)
def test_neighbours_lie_as_far_away_as_they_did_in_training(between, depth, seen):
    raw = np.broadcast_to(np.arange(20, dtype=np.uint8)[:, None, None], (20, 4, 4))
    tiles, _ = tiles_of(raw, (between, 1, 1), neighbours=1)
    assert (tiles.pixels(tiles.places()[depth])[0, :, 0, 0] * 255).round().tolist() == seen


@pytest.mark.parametrize("axis", range(3))
def test_a_labelled_plane_is_kept_as_a_volume_shrinks_wherever_it_lies(axis):
    shape = np.roll((120, 6, 6), axis)
    tiles, _ = tiles_of(np.zeros(shape, np.uint8), (1 / 3,) * 3)
    for plane in range(120):
        labels = np.full(shape, IGNORE, np.int16)
        np.moveaxis(labels, axis, 0)[plane] = 3
        read, _ = as_reader(labels, None)
        assert any((tiles.labels(read, place) == 3).any() for place in tiles.places(32))
