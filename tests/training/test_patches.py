"""What a model of volumes learns from: warps, patches and views."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from segtui.data.classes import IGNORE
from segtui.data.dataset.volumes import samples_of
from segtui.data.volume import UPRIGHT, Grid
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.semantic.objective import ClassObjective
from segtui.training.semantic import crops
from segtui.training.semantic.plan import Plan
from segtui.training.semantic.tiles import TileStore
from segtui.training.semantic.warps import warped
from tests.data.made import opened
from tests.scans import save
from tests.tiny_volumes import affine_of, boxes, volume_model

CUBES = Grid((1.0, 1.0, 1.0), UPRIGHT)


def places(shape):
    """Pixels that hold their own place, and labels that number them."""
    pixels = torch.from_numpy(np.indices(shape, np.float32))[None]
    return pixels, torch.arange(np.prod(shape)).view(1, 1, *shape).short()


@pytest.mark.parametrize("shape", [(20, 30), (12, 20, 30)])
def test_a_warp_that_does_not_turn_is_a_crop_with_no_labels_beyond_the_border(shape):
    (pixels, labels), size, axes = places(shape), (6, 8, 9)[-len(shape) :], len(shape)
    start = np.array((3, 5, 24)[-axes:])
    seen, kept = warped(pixels, labels, (start + np.divide(size, 2))[None], np.eye(axes)[None], size)
    part = (..., *map(slice, start, start + size))
    assert kept[..., :6].equal(labels[part]) and (kept[..., 6:] == IGNORE).all()
    torch.testing.assert_close(seen[..., :6], pixels[part], atol=1e-4, rtol=0)
    torch.testing.assert_close(seen[..., 8], pixels[part][..., -1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_warp_takes_pixels_and_labels_from_the_places_that_its_matrix_gives(seed):
    (pixels, labels), rng, size = places((24, 30, 36)), np.random.default_rng(seed), (5, 6, 8)
    matrix, centre = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * (1.3, -1, 0.7), rng.uniform(10, 14, 3)
    seen, kept = warped(pixels, labels, centre[None], matrix[None], size)
    steps = np.moveaxis(np.indices(size), 0, -1) - (np.array(size) - 1) / 2
    np.testing.assert_allclose(seen[0].movedim(0, -1), steps @ matrix.T + centre - 0.5, atol=1e-3)
    assert np.abs(np.unravel_index(kept[0, 0].numpy(), pixels.shape[2:]) - seen[0].numpy()).max() <= 0.501


def store_of(folder, labels, grid, **planned):
    """Of one volume whose brightness is its class."""
    save(folder / "images/a.nii", (labels * 100).astype(np.uint8), affine_of(grid.spacing))
    save(folder / "masks/a.nii", labels, affine_of(grid.spacing))
    dataset = opened(folder, intensity="dataset", empty_slices="background")
    model = volume_model(grid, dataset.intensity, tile=64)
    model = replace(model, objective=ClassObjective(dataset.classes), precision="fp32")
    plan = replace(Plan(1, None, 64, 16, (), crop=32, batch_size=150, lr=1, pixels_in_time=0, grid=grid), **planned)
    store = TileStore(model, plan, EmbeddingCache("", 1 << 30, DiskCache(folder / "cache", 0), model.device, 0), 0)
    assert store.add(store.cuts(samples_of(dataset.train, grid))) is None
    return store


def patches(folder, labels, flips="none", grid=CUBES, patch=(8, 12, 12)):
    return crops.PatchSampler(store_of(folder, labels, replace(grid, window=patch)), flips).batch(
        np.random.default_rng(0)
    )


@pytest.fixture(autouse=True)
def steady_light(monkeypatch):
    monkeypatch.setattr(crops.PatchSampler, "_relit", lambda self, pixels, rng: pixels)


@pytest.mark.parametrize("flips", ["all", "none"])
def test_patches_keep_pixels_and_targets_aligned(tmp_path, flips):
    batch = patches(tmp_path, boxes(0, (24, 30, 30))[1], flips)
    labelled = batch.targets != IGNORE
    assert batch.pixels.shape == (150, 1, 8, 12, 12) and labelled.float().mean() > 0.5
    assert ((batch.pixels[:, :1] * 2.55).round() == batch.targets)[labelled].float().mean() > 0.97


@pytest.mark.parametrize("depth", [0, 30, 59])
def test_a_rare_class_is_in_many_patches_wherever_it_lies(tmp_path, depth):
    labels = boxes(0, (60, 60, 60))[1].clip(0, 1)
    labels[depth, 40:43, 10:13] = 2  # which one patch in 200 would hold by chance
    assert (patches(tmp_path, labels).targets == 2).flatten(1).any(1).float().mean() > 0.15


@pytest.mark.parametrize(("flips", "mirrored"), [("none", False), ("mirror", True), ("all", True)])
def test_left_and_right_change_places_only_if_flips_allow_it(tmp_path, flips, mirrored):
    labels = np.zeros((8, 12, 12), np.uint8)
    labels[2:6, 3:9, 2:6], labels[2:6, 3:9, 6:10] = 1, 2
    targets, columns = patches(tmp_path, labels, flips).targets[:, 0], torch.arange(12.0).expand(8, 12, 12)
    assert any(columns[one == 1].mean() > columns[one == 2].mean() for one in targets) == mirrored


def test_thick_slices_are_never_mixed_in_a_patch(tmp_path):
    labels = np.broadcast_to(np.arange(12, dtype=np.uint8)[:, None, None] % 3, (12, 20, 20)).copy()
    batch = patches(tmp_path, labels, grid=Grid((6.0, 1.0, 1.0), UPRIGHT, thick=True))
    assert batch.pixels.flatten(3).std(3).max() < 1e-3


def test_views_keep_pixels_targets_and_features_aligned(tmp_path):
    grid = Grid((5.0, 1.0, 1.0), UPRIGHT, thick=True, neighbours=1)
    store = store_of(tmp_path, boxes(0, (4, 64, 64))[1], grid, views=2)
    assert store.add(store.views(mirrors=False)) is None
    views = store.tiles[4:]
    assert len(views) == len({tile.view for tile in views}) == 8
    for number, tile in enumerate(views, 4):
        pixels, targets, features = store.tensors(number)
        own = (pixels[..., 0].float() ** (1 / tile.view.gamma) * 2.55).round()
        assert (own == targets[..., 0])[targets[..., 0] != IGNORE].float().mean() > 0.97
        assert all((targets[0, *spots.T, 0] == class_id).all() for class_id, spots in tile.spots.items())
        with torch.no_grad():
            encoded = store.model.network.encode(pixels.movedim(-1, 1).float())
        torch.testing.assert_close(features.movedim(-1, 1), encoded, atol=0.02, rtol=0)
