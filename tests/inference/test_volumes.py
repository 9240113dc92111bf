"""Models of volumes, from their checkpoints and on files."""

import functools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nibabel.orientations import apply_orientation
from PIL import Image

from segtui import load_model
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import UPRIGHT, Grid
from segtui.errors import InputError
from tests.predictions import outcomes, save_scene, scene
from tests.scans import itk_affine, save
from tests.tiny_volumes import ORIENTATIONS, affine_of, clouds, save_stack, save_unplaced, save_volume_model

GRIDS = {
    "3d": Grid((1.0, 1.0, 1.0), UPRIGHT),
    "thick-3d": Grid((3.0, 1.0, 1.0), UPRIGHT, thick=True, scales=(1.0, 0.8, 0.8)),
    "slices": Grid((4.0, 1.0, 1.0), UPRIGHT, thick=True, scales=(1.0, 1.5, 1.5), neighbours=1),
    "microscope": Grid((0.002, 0.001, 0.001), None),
    "bare-3d": Grid(None, None),
    "bare-slices": Grid(None, None, neighbours=1),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def of(name):
        return save_volume_model(tmp_path_factory.mktemp(name) / "model", GRIDS[name], tile=32 if "sl" in name else 16)

    return of


@pytest.fixture(scope="module")
def model(checkpoint):
    return functools.cache(lambda name, **settings: load_model(checkpoint(name), "cpu", **settings))


def refusal(model, image):
    with pytest.raises(InputError) as caught:
        model.predict(image)
    return str(caught.value)


def assert_alike_when_turned(model, folder, stack, affine, orientations):
    def mask(volume):
        nibabel.save(volume, folder / "scan.nii")
        return model.predict(folder / "scan.nii").T

    volume = nibabel.Nifti1Image(stack.T, affine)
    expected = mask(volume)
    assert np.unique(expected, return_counts=True)[1].max() < 0.98 * expected.size
    for turn in orientations:
        found = mask(volume.as_reoriented(turn))
        assert np.array_equal(found, apply_orientation(expected, turn)), turn


@pytest.mark.parametrize("name", ["3d", "slices"])
def test_all_48_orientations_give_one_mask(model, tmp_path, name):
    affine = affine_of((3, 1.1, 0.9), (0, 45, 0))
    assert_alike_when_turned(model(name), tmp_path, clouds(0, (5, 22, 19)), affine, ORIENTATIONS)


@pytest.mark.parametrize("name", ["3d", "thick-3d", "slices"])
@settings(max_examples=8)
@given(
    spacing=st.sampled_from([(1, 1, 1), (1.4, 0.8, 1.1), (4, 1, 1), (2.5, 1, 0.9)]).flatmap(st.permutations),
    degrees=st.tuples(*[st.sampled_from([0, 45, -45, 90, 135]) | st.floats(-180, 180)] * 3),
    turns=st.lists(st.integers(1, 47), min_size=2, max_size=2, unique=True),
    seed=st.integers(0, 99),
)
@example(spacing=[1, 1, 1], degrees=(45, 45, 45), turns=[13, 46], seed=0)
@example(spacing=[1, 4, 1], degrees=(45, 0, 0), turns=[9, 28], seed=1)
@example(spacing=[1, 1, 4], degrees=(0, 0, 45), turns=[17, 35], seed=2)
def test_any_scan_gives_the_same_mask_in_the_patients_space_however_it_is_stored(
    model, tmp_path, name, spacing, degrees, turns, seed
):
    shape = np.round(np.divide((19, 27, 23), spacing)).astype(int)  # several windows long
    stack, turned = clouds(seed, shape), [ORIENTATIONS[turn] for turn in turns]
    assert_alike_when_turned(model(name), tmp_path, stack, affine_of(spacing, degrees), turned)


@pytest.mark.parametrize("name", ["3d", "slices"])
def test_neither_gain_nor_format_changes_a_mask(model, tmp_path, name):
    expected = model(name).predict(save(tmp_path / "a.nii", clouds()))
    for file, gain in {"b.nrrd": 8, "c.mha": 2, "series": 1}.items():
        assert np.array_equal(model(name).predict(save(tmp_path / file, clouds() * gain)), expected), file


def test_the_command_writes_masks_that_other_libraries_read_on_the_sources_grid(segtui, checkpoint, model, tmp_path):
    volume = nibabel.Nifti1Image(clouds().T, affine_of((2.5, 0.9, 1.2), (10, -20, 170)))
    (data := tmp_path / "in").mkdir()
    for turn in (0, 4, 29):
        nibabel.save(volume.as_reoriented(ORIENTATIONS[turn]), data / f"{turn}.nii.gz")
    done = segtui("predict", checkpoint("3d"), data, "--set", f"output={tmp_path / 'out'}")
    assert done.code == 0, done.err
    expected = model("3d").predict(data / "0.nii.gz").T
    for turn in (0, 4, 29):
        source, path = nibabel.load(data / f"{turn}.nii.gz"), tmp_path / "out" / f"{turn}.nii.gz"
        mask, other = nibabel.load(path), sitk.ReadImage(str(path))
        assert np.array_equal(mask.dataobj, apply_orientation(expected, ORIENTATIONS[turn]))
        assert np.array_equal(sitk.GetArrayFromImage(other).T, mask.dataobj)
        np.testing.assert_allclose([mask.affine, itk_affine(other)], [source.affine] * 2, atol=1e-4)


@pytest.mark.parametrize("name", ["3d", "slices"])
def test_what_can_not_be_brought_to_the_grid_is_refused_unless_it_is_allowed(model, tmp_path, name):
    shape, typical = (6, 20, 18), GRIDS[name].spacing
    given = {
        "no usable orientation": save_unplaced(tmp_path / "unplaced.nii", clouds(0, shape)),
        "no usable voxel size": save_stack(tmp_path / "stack.tif", clouds(0, shape)),
        "has voxels of 1e+03": save(tmp_path / "um.nii", clouds(0, shape), affine_of((1000, 1000, 1000))),
        "has voxels of 0.1 x": save(tmp_path / "cm.nii", clouds(0, shape), affine_of(np.divide(typical, 10))),
        "has voxels of 10 x": save(tmp_path / "dm.nii", clouds(0, shape), affine_of(np.multiply(typical, 10))),
        "is a series of flat images": save_stack(tmp_path / "time.tif", clouds(0, shape), "TYX"),
        "An array has no voxel size": clouds(0, shape),
    }
    for reason, image in given.items():
        message = refusal(model(name), image)
        assert reason in message and "allow_unlike" in message
        assert model(name, allow_unlike=True).predict(image).shape == shape
    assert "is a flat image" in refusal(model(name), photo := save_scene(tmp_path / "photo.png"))
    assert model(name, allow_unlike=True).predict(photo).shape == scene(0).shape[:2]


def test_a_scan_that_is_taken_as_stored_still_goes_by_its_voxel_size(model, tmp_path):
    expected = model("3d").predict(save(tmp_path / "a.nii", clouds(), affine_of((2, 1, 1))))
    unplaced = save_unplaced(tmp_path / "b.nii", clouds(), (2, 1, 1))
    assert np.array_equal(model("3d", allow_unlike=True).predict(unplaced), expected)


def test_a_3d_model_takes_nothing_flat_even_if_it_knows_no_voxel_size(model, tmp_path):
    frames = [Image.fromarray(scene(seed)) for seed in range(2)]
    frames[0].save(clip := tmp_path / "clip.gif", save_all=True, append_images=frames[1:])
    for flat in (clip, frames[0], scene(0), clouds()[0], save_scene(tmp_path / "photo.png")):
        assert "the model learnt from volumes" in refusal(model("bare-3d"), flat)
    assert "has no voxel size" in refusal(model("slices"), clip)
    assert model("3d", allow_unlike=True).predict(clip).shape == (2, *scene(0).shape[:2])
    # A model of slices can do without their neighbours.
    of_slices = model("bare-slices", allow_unlike=True)  # since it learnt from grey ones
    assert np.array_equal(of_slices.predict(frames[0]), of_slices.predict(tmp_path / "photo.png"))
    assert model("bare-slices").predict(clouds()[0]).shape == clouds()[0].shape


@pytest.mark.parametrize("name", ["bare-3d", "bare-slices"])
def test_an_array_gives_the_mask_of_its_file(model, tmp_path, name):
    expected = model(name).predict(save_stack(tmp_path / "a.tif", clouds()))
    assert np.array_equal(model(name).predict(clouds()), expected)
    assert np.array_equal(model(name).predict(clouds()[..., None]), expected)


def test_a_tiff_stack_goes_by_its_voxel_size(model, tmp_path):
    def mask(microns):
        return model("microscope").predict(save_stack(tmp_path / f"{microns}.tif", clouds(), microns=microns))

    assert np.array_equal(mask((2, 1, 1)), model("bare-3d").predict(clouds()))
    assert (mask((2, 1, 1)) != mask((4, 0.5, 0.5))).mean() > 0.05


@pytest.mark.parametrize("name", ["bare-3d", "bare-slices"])
def test_each_time_of_a_hyperstack_is_a_volume_with_all_its_channels(tmp_path, name):
    intensity = Intensity((0, 1), (0.0, 0.0), (2000.0, 2000.0), 2, deep=True)
    model = load_model(save_volume_model(tmp_path / "model", GRIDS[name], intensity=intensity), "cpu")
    times = np.array([[clouds(2 * time + band, (5, 12, 14)) for band in range(2)] for time in range(3)])
    found = model.predict(save_stack(tmp_path / "a.tif", times.swapaxes(1, 2), "TZCYX"))
    assert np.array_equal(found, np.concatenate([model.predict(np.moveaxis(one, 0, -1)) for one in times]))


def test_predict_names_a_scan_that_it_refuses_and_goes_on(run_workload, checkpoint, tmp_path):
    save(tmp_path / "in/good.nii", clouds())
    save_unplaced(tmp_path / "in/unplaced.nii", clouds())
    options = {"model": str(checkpoint("3d")), "data": tmp_path / "in", "output": tmp_path / "out"}
    state = run_workload("predict", **options)
    assert outcomes(state) == {"done": 1, "failed": 1} and "no usable orientation" in state.cause.message
    assert outcomes(run_workload("predict", **options | {"output": tmp_path / "all"}, allow_unlike=True)) == {"done": 2}


def test_evaluate_names_a_scan_that_has_no_orientation(run_workload, checkpoint, tmp_path):
    save_unplaced(tmp_path / "set/images/a.nii", clouds())
    save_unplaced(tmp_path / "set/masks/a.nii", np.uint8(3) * (clouds() > 1000))
    cause = run_workload("evaluate", model=str(checkpoint("3d")), data=tmp_path / "set", class_map="café=object").cause
    assert cause.kind == "bad-input" and "a.nii has no usable orientation" in cause.message
