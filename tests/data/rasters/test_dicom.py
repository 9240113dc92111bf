import pickle
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from segtui.data.classes import Class
from segtui.data.masks.class_maps import suffix_like, write_class_maps
from segtui.data.rasters import list_rasters, open_raster, raster_stem
from segtui.errors import InputError
from tests.scans import (
    AXIAL,
    CT,
    OBLIQUE,
    PATIENT,
    RTSTRUCT,
    SEG,
    grid_tags,
    itk_affine,
    labels,
    save_dicom,
    save_frames,
    save_series,
    voxels,
    whole,
)

SCAN = voxels()
SAGITTAL = AXIAL[[2, 0, 1, 3]]


def refusal(path):
    with pytest.raises(InputError) as caught:
        whole(open_raster(path))
    return caught.value.message


@pytest.mark.parametrize("name", ["{}.dcm", "{}.IMA", "IM{}", "1.2.840.{}"])
def test_slices_are_ordered_by_position_and_rescaled(tmp_path, name, capfd):
    save_series(folder := tmp_path / "1.3.6.77", SCAN, name=name)
    assert list_rasters(tmp_path) == [folder] == list_rasters(tmp_path, recursive=False)
    assert raster_stem(folder) == "1.3.6.77"
    raster = open_raster(folder)
    assert np.array_equal(whole(raster), SCAN) and raster.header.modality == "CT"
    assert raster.geometry.voxel_size == pytest.approx((2.5, 0.9, 0.7), abs=1e-5)
    np.testing.assert_allclose(raster.geometry.affine, OBLIQUE, atol=1e-5)
    assert PATIENT.encode() not in pickle.dumps(raster) and capfd.readouterr() == ("", "")


def test_the_grid_is_the_one_that_simpleitk_finds(tmp_path):
    save_series(tmp_path, SCAN, OBLIQUE @ np.diag([1, 1, -1, 1]))
    theirs, ours = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))), open_raster(tmp_path)
    assert np.array_equal(whole(ours), sitk.GetArrayFromImage(theirs))
    np.testing.assert_allclose(ours.geometry.affine, itk_affine(theirs), atol=1e-4)


@pytest.mark.parametrize("slopes", [[1, 1, 0.5, 2.25, 1, 3], [1, 1, 1, 40, 1, 1]])
def test_each_slice_has_its_own_slope(tmp_path, slopes):
    save_series(tmp_path, SCAN, tags=lambda index: {0x00281053: ("DS", [slopes[index]])})
    assert np.array_equal(whole(open_raster(tmp_path)), (SCAN + 1024) * np.reshape(slopes, (-1, 1, 1)) - 1024)


def test_what_is_no_slice_is_passed_over(tmp_path):
    save_series(folder := tmp_path / "a", SCAN)
    scout = {0x00080008: ("CS", "ORIGINAL\\PRIMARY\\LOCALIZER")}
    save_series(folder, SCAN[:2], SAGITTAL, name="scout{}.dcm", series="1.2.4", tags=lambda _: scout)
    save_series(folder, SCAN[:1], SAGITTAL, name="reference.dcm")
    save_dicom(folder / "dose-report.dcm", SCAN[0], {0x0020000E: ("UI", "1.2.5")})
    save_dicom(folder / "RS.dcm", SCAN[0], {0x7FE00010: None}, RTSTRUCT)
    save_dicom(folder / "DICOMDIR", SCAN[0], {0x7FE00010: None, 0x00041510: ("UI", CT)}, "1.2.840.10008.1.3.10")
    save_dicom(tmp_path / "contours/seg.dcm", SCAN[0], {}, SEG)
    for name in ("VERSION", "notes.txt", "._0.dcm"):
        (folder / name).write_text("stray")
    assert list_rasters(tmp_path) == [folder] and np.array_equal(whole(open_raster(folder)), SCAN)
    assert "RTSTRUCT" in refusal(folder / "RS.dcm")


@pytest.mark.parametrize(
    ("depths", "said"),
    [
        ([0, 1, 2, 4, 5, 6], "is missing a slice at 17.5 mm, between 5.dcm and 4.dcm. The others are 2.5 mm apart"),
        ([0, 2, 3, 4, 7, 8], "(3 are missing in all)"),
        ([0, 1, 2, 3.5, 5, 6.5], "not evenly spaced along one line: 2.5 to 3.75 mm"),
        ([0, 0, 1, 1, 2, 2], "has several slices at 10 mm"),
    ],
)
def test_slices_that_make_no_even_grid_are_refused(tmp_path, depths, said):
    save_series(tmp_path, SCAN, AXIAL, depths=depths)
    assert said in refusal(tmp_path)


def test_one_missing_slice_of_many_is_noticed_but_rounded_positions_pass(tmp_path):
    stack = voxels(shape=(60, 4, 4))
    paths = save_series(tmp_path, stack, np.eye(4), depths=[round(0.625 * n, 1) for n in range(60)])
    assert open_raster(tmp_path).geometry.slice_spacing == pytest.approx(0.625, abs=1e-3)
    paths[30].unlink()
    assert "is missing a slice at 18.7 mm" in refusal(tmp_path)


def test_two_series_in_one_folder_are_refused(tmp_path):
    save_series(tmp_path, SCAN)
    save_series(tmp_path, SCAN[:4], name="b{}.dcm", series="1.2.4")
    assert "holds 2 DICOM series or views (slices in each: 6, 4)" in refusal(tmp_path)


def test_slices_without_positions_are_refused(tmp_path):
    save_series(tmp_path, SCAN, tags=lambda _: {0x00200032: None})
    assert list_rasters(tmp_path) == [] and "no usable geometry" in refusal(tmp_path)


@pytest.mark.parametrize("kept", [0, 200, -20])
def test_a_damaged_last_slice_is_named_and_not_passed_over(tmp_path, kept, capfd):
    last = save_series(tmp_path, SCAN)[-1]
    last.write_bytes(last.read_bytes()[:kept])
    assert str(last) in refusal(tmp_path) and capfd.readouterr() == ("", "")


def test_a_tilted_gantry_keeps_its_place(tmp_path):
    tilted = AXIAL.copy()
    tilted[1, 2] = 0.8
    save_series(tmp_path / "a", SCAN, tilted)
    raster = open_raster(tmp_path / "a")
    assert raster.geometry.voxel_size == pytest.approx((2.5, 0.9, 0.7))
    write_class_maps(path := tmp_path / "a.nii.gz", labels(), [Class(2, "b", (1, 2, 3))], raster)
    np.testing.assert_allclose(nibabel.load(path).affine, tilted, atol=1e-5)
    np.testing.assert_allclose(itk_affine(sitk.ReadImage(str(path))), AXIAL, atol=1e-5)  # ITK has no tilt
    assert raster.grid_difference(open_raster(path)) is None


def test_frames_of_one_file_are_ordered_and_checked_as_slices_are(tmp_path):
    order = [5, 3, 4, 0, 1, 2]
    raster = open_raster(save_frames(tmp_path / "a.dcm", SCAN[order], depths=order))
    assert np.array_equal(whole(raster), SCAN)
    np.testing.assert_allclose(raster.geometry.affine, OBLIQUE, atol=1e-5)
    assert "missing a slice" in refusal(save_frames(tmp_path / "b.dcm", SCAN, depths=[0, 1, 2, 3, 4, 6], series="1.4"))
    assert "rescales each" in refusal(save_frames(tmp_path / "c.dcm", SCAN, slopes=[1, 2, 1, 1, 1, 1], series="1.5"))
    assert [path.name for path in list_rasters(tmp_path)] == ["a.dcm", "b.dcm", "c.dcm"]


def test_radiographs_are_separate_pictures(tmp_path):
    tags = {0x0020000E: ("UI", "1.2"), 0x00080060: ("CS", "DX")}
    paths = [save_dicom(tmp_path / f"x/{name}.dcm", SCAN[0] + 1024, tags) for name in "ab"]
    assert list_rasters(tmp_path) == paths
    raster = open_raster(paths[0])
    assert (raster.slices, raster.geometry.affine, raster.geometry.spacing) == (1, None, None)
    assert suffix_like(raster) == ".png"


def test_a_path_that_is_not_utf8_is_refused_without_a_crash(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", SCAN[0], grid_tags(AXIAL, 0))
    assert "not UTF-8" in refusal(shutil.copy(path, tmp_path / "\udce9.dcm"))
