import numpy as np
import pytest

from segtui.data.circles import Circles
from segtui.errors import InputError


def test_the_seed_decides_the_video():
    first, same, other = (Circles((64, 80), 3, 6, 5, seed).frame(9) for seed in (1, 1, 2))
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_truth_is_exactly_what_is_drawn():
    circles = Circles((64, 80), 4, 9, 7, seed=0)
    for index in range(30):
        frame, truth = circles.frame(index), circles.truth(index)
        assert all(len(np.unique(frame[truth == n], axis=0)) == 1 for n in np.unique(truth))
        assert len(np.unique(frame.reshape(-1, 3), axis=0)) == len(np.unique(truth))


def test_circles_start_whole_and_stay_in_the_frame_at_their_speed():
    circles = Circles((100, 150), 5, 10, 4, seed=3)
    assert np.bincount(circles.truth(0).ravel())[1:] == pytest.approx([np.pi * 100] * 5, rel=0.03)
    centres = np.stack([circles.centres(index) for index in range(500)])
    assert (centres >= 10).all() and (centres <= [139, 89]).all()
    assert np.median(np.linalg.norm(np.diff(centres, axis=0), axis=-1)) == pytest.approx(4)


@pytest.mark.parametrize(("count", "radius"), [(1, 40), (30, 12)])
def test_circles_that_do_not_fit_are_refused(count, radius):
    with pytest.raises(InputError, match="do not fit"):
        Circles((64, 64), count, radius, 1, seed=0)
