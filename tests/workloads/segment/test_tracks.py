import numpy as np
import pytest

from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.workloads.segment.tracks import misfit, object_ids, track_weights
from tests.clip_datasets import grid_tracks


def test_a_point_gets_the_smallest_mask_at_its_rounded_and_clamped_position():
    large, small = np.zeros((2, 4, 6), bool)
    large[:, :4], small[1, 2] = True, True
    masks = Instances.of_masks([RunMask.from_array(small), RunMask.from_array(large)], (4, 6))
    points = [[1.6, 1.4], [1.4, 1.4], [-3, 9], [3.6, 0], [99, 0]]
    assert object_ids(np.array([points]), masks).tolist() == [0, 1, 1, -1, -1]


@pytest.mark.parametrize("clip", ["bedroom", "coffee", "cups"])
def test_weights_match_the_reference(test_data, clip):
    weights = track_weights(np.load(test_data / f"clips/tracks/{clip}.npz")["tracks"])
    np.testing.assert_allclose(weights, np.load(test_data / f"clips/expected/{clip}.track_weights.npy"), atol=1e-4)


def test_a_scene_that_only_pans_and_zooms_has_zero_weights_not_scaled_rounding():
    time = np.arange(30).reshape(-1, 1, 1)
    tracks = (grid_tracks(1280, 720)[:1] * (1 + 0.01 * time) + 0.37 * time).astype(np.float32)
    assert not track_weights(tracks).any()


@pytest.mark.parametrize("shape", [(1, 9, 2), (5, 1, 2), (5, 3, 2), (5, 0, 2)])
def test_too_few_frames_or_points_give_zeros(shape):
    weights = track_weights(np.random.default_rng(0).normal(size=shape))
    assert (weights.dtype, weights.tolist()) == (np.float32, [0] * shape[1])


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ((1280, 720), "another resolution"),
        ((540, 960), "turned by 90 degrees"),
        ((640, 360), "smaller resolution"),
        ((512, 512), "smaller resolution"),
        ((1, 1), "smaller resolution"),
    ],
)
def test_tracks_for_another_frame_do_not_fit(size, reason):
    assert reason in misfit(grid_tracks(*size), 540, 960)


def test_tracks_on_one_object_or_with_a_few_strays_fit():
    strays = grid_tracks(960, 540)
    strays[0, :3] = [[-200, 5], [2000, 9], [961, 541]]
    assert misfit(strays, 540, 960) is None
    assert misfit(grid_tracks(200, 100) + 90, 540, 960) is None
    assert misfit(np.random.default_rng(0).uniform(0, [960, 200], (2, 400, 2)), 540, 960) is None
