from dataclasses import replace

import numpy as np
import pytest

from segtui.data.classes import Class
from segtui.data.volume import UPRIGHT, Grid
from segtui.errors import InputError
from segtui.training.semantic import volume_plan
from segtui.training.semantic.plan import choose_flips
from segtui.training.semantic.volume_plan import choose_grid
from tests.data.made import opened
from tests.tiny_volumes import boxes, save_stack, write_scans


def grid_of(folder, in_3d=None, seconds=600):
    return choose_grid(opened(folder).train, in_3d, "cpu", seconds, None)


@pytest.mark.parametrize(
    ("shape", "spacing", "in_3d"),
    [
        ((32, 30, 28), (1, 1, 1), True),
        ((32, 30, 28), (1.5, 1, 1), True),
        ((32, 30, 28), (8, 1, 1), False),
        ((32, 30, 28), (1, 8, 1), False),
        ((32, 30, 28), (1, 1, 8), False),
        ((3, 30, 28), (1, 1, 1), False),
    ],
)
def test_thick_or_few_slices_are_taken_with_their_neighbours_and_others_in_3d(tmp_path, shape, spacing, in_3d):
    grid = grid_of(write_scans(tmp_path, 2, shape, spacing))
    assert (grid.neighbours is None) == in_3d and grid.spacing == tuple(sorted(spacing, reverse=True))
    assert grid_of(tmp_path, in_3d=True).neighbours is None and grid_of(tmp_path, in_3d=False).neighbours


def test_thick_slices_count_as_cubes_when_there_is_only_time_for_coarse_voxels(tmp_path, monkeypatch):
    monkeypatch.setitem(volume_plan._RECIPES, "cpu", replace(volume_plan._RECIPES["cpu"], volume_voxels=3e4))
    write_scans(tmp_path, 2, (32, 64, 64), (4, 1, 1))
    hurried, patient = grid_of(tmp_path, seconds=volume_plan.USUAL_S), grid_of(tmp_path, seconds=1e5)
    assert hurried.neighbours is None and hurried.voxel[0] == 4 and hurried.voxel[1] > 1.5
    assert patient.neighbours and patient.voxel[1] <= 1


@pytest.mark.parametrize(("microns", "in_3d"), [(None, False), ((0.5, 0.5, 0.5), True), ((4, 0.5, 0.5), False)])
def test_a_tiff_stack_is_taken_in_3d_only_if_it_says_that_its_slices_are_thin(tmp_path, microns, in_3d):
    for number in range(2):
        for part, stack in zip(("images", "masks"), boxes(number, (32, 30, 28)), strict=True):
            save_stack(tmp_path / part / f"{number}.tif", stack, microns=microns)
    grid = grid_of(tmp_path)
    assert (grid.neighbours is None, grid.directions) == (in_3d, None)
    assert grid.spacing == (microns and pytest.approx(np.divide(microns, 1000)))


@pytest.mark.parametrize(
    ("names", "grid", "flips"),
    [
        (["background", "organ"], Grid((1.0, 1.0, 1.0), UPRIGHT), "none"),
        (["background", "nucleus"], Grid(None, None), "all"),
        (["background", "left lung", "right lung"], None, "none"),
        (["Kidney_L", "Kidney_R"], None, "none"),
        (["leftHand", "rightHand"], None, "none"),
        (["background", "cleft", "upright"], None, "all"),
        (["road", "car", "light"], None, "all"),
    ],
)
def test_scans_and_classes_with_sides_are_not_mirrored_unless_asked(names, grid, flips):
    classes = [Class(number, name, (0, 0, 0)) for number, name in enumerate(names)]
    assert choose_flips("auto", classes, grid) == flips and choose_flips("mirror", classes, grid) == "mirror"


def test_thick_slices_of_another_plane_are_resliced_in_3d_and_refused_as_slices(tmp_path):
    axial = write_scans(tmp_path / "axial", 2, (14, 30, 28), (6, 1, 1))
    sagittal = opened(write_scans(tmp_path / "sagittal", 2, (30, 28, 14), (1, 1, 6))).train
    (volume,) = grid_of(axial, in_3d=True).volumes(sagittal[0].raster)
    assert volume.directions == UPRIGHT and volume.spacing == (1, 1, 6)

    with pytest.raises(InputError, match="thick slices in another plane"):
        grid_of(axial).volumes(sagittal[0].raster)
    assert grid_of(axial).volumes(sagittal[0].raster, as_stored=True)[0].spacing == (6, 1, 1)
    of_both = choose_grid(opened(axial).train, None, "cpu", 600, None, held_out=sagittal)
    assert of_both.volumes(sagittal[0].raster)[0].spacing == (6, 1, 1)
