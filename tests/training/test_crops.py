from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

from segtui.models.semantic.objective import ClassObjective
from segtui.training.semantic import crops
from segtui.training.semantic.plan import Plan
from segtui.training.semantic.pool import TilePool


def sampler(frozen, flips="all", objects=None, slack=0):
    """One tile whose pixels, targets and features all show the same blocks. Class 2 is a single cell of 1,600."""
    cells = torch.randint(2, (1, 40, 40, 1), generator=torch.Generator().manual_seed(0))
    cells[0, 30, 7] = 2
    full = cells.repeat_interleave(12, 1).repeat_interleave(12, 2)
    spots = {place: np.argwhere(full[0, :, :, 0].numpy() == place)[::50] for place in range(3)}
    pixels = {place: int((full == place).sum()) for place in range(3)}
    parts, pool = [full.half(), full.short(), cells.half()][: 3 if frozen else 2], TilePool(torch.device("cpu"), 12)
    store = SimpleNamespace(
        tiles=[SimpleNamespace(shape=(480, 480), pixels=pixels, spots=spots, objects=objects)],
        cut_out=lambda windows: pool.cut(windows, lambda number: parts),
    )
    store.model = SimpleNamespace(device=torch.device("cpu"), objective=ClassObjective(()))
    store.plan = Plan(
        1, None, 576, 12 if frozen else 1, (), crop=48, batch_size=200, lr=1, pixels_in_time=0, slack=slack
    )
    return crops.CropSampler(store, flips).batch(np.random.default_rng(0))


@pytest.fixture(autouse=True)
def steady_light(monkeypatch):
    monkeypatch.setattr(crops, "LIGHT_JITTER", 0)


@pytest.mark.parametrize("flips", ["all", "mirror", "none"])
def test_pixels_targets_and_features_stay_aligned(flips):
    batch = sampler(frozen=True, flips=flips)
    assert batch.pixels[:, :1].equal(batch.targets.float())
    assert functional.interpolate(batch.features.float(), scale_factor=12).equal(batch.pixels)


def test_with_slack_pixels_and_targets_move_together_and_keep_the_nearest_cells():
    batch = sampler(frozen=True, slack=2)
    assert batch.pixels[:, :1].equal(batch.targets.float())
    moved = functional.interpolate(batch.features.float(), scale_factor=12) != batch.pixels
    assert moved.flatten(1).any(1).float().mean() > 0.8
    assert not moved.view(-1, 4, 12, 4, 12)[:, :, 2:-2, :, 2:-2].any()


def test_zoomed_crops_stay_aligned():
    batch = sampler(frozen=False)
    assert batch.features is None and (batch.pixels[:, :1].round() == batch.targets).float().mean() > 0.97


def test_a_rare_class_is_in_many_crops():
    assert (sampler(frozen=True).targets == 2).flatten(1).any(1).float().mean() > 0.25


def test_most_crops_hold_an_object():
    batch = sampler(frozen=True, objects=np.array([[2, 365, 90]], np.int16))
    assert (batch.targets == 2).flatten(1).any(1).float().mean() > 0.7
