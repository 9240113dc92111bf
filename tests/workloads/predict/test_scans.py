import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import segtui
from segtui.data.rasters import open_raster
from tests.predictions import outcomes
from tests.scans import OBLIQUE, PATIENT, itk_affine, labels, save, save_series, voxels, whole


@pytest.fixture
def data(tmp_path):
    for seed, name in enumerate(["a.nrrd", "b.mhd", "c/1.2.3"]):
        save(tmp_path / "in" / name, voxels(seed))
    return tmp_path / "in"


def test_each_scan_is_one_item_whose_mask_lies_on_its_grid(predict, checkpoint, data, output):
    assert outcomes(predict(allow_unlike=True)) == {"done": 3}
    model = segtui.load_model(checkpoint, "cpu", allow_unlike=True)
    for source, name in {"a.nrrd": "a.nrrd", "b.mhd": "b.mha", "c/1.2.3": "c/1.2.3.nii.gz"}.items():
        mask = sitk.ReadImage(str(output / name))
        np.testing.assert_allclose(itk_affine(mask), OBLIQUE, atol=1e-4)
        assert np.array_equal(sitk.GetArrayFromImage(mask), model.predict(data / source))
    assert not any(PATIENT.encode() in path.read_bytes() for path in output.rglob("*") if path.is_file())


def test_a_changed_slice_or_data_file_is_noticed(predict, data):
    predict(allow_unlike=True)
    save_series(data / "c/1.2.3", voxels(7))
    voxels(8).tofile(data / "b.raw")
    assert outcomes(predict(allow_unlike=True)) == {"failed": 2, "skipped": 1}  # their masks are of other scans


def test_the_data_may_be_one_series(predict, data, output):
    assert outcomes(predict(data=data / "c/1.2.3", allow_unlike=True)) == {"done": 1}
    assert open_raster(output / "1.2.3.nii.gz").slices == 6


def test_masks_of_series_are_scored_in_any_orientation(predict, run_workload, tmp_path, output):
    for seed, name in enumerate(["p.1", "p.2"]):
        save(tmp_path / "set/images" / name, voxels(seed))
        save(tmp_path / f"set/masks/{name}.nrrd", labels())
    predict(data=tmp_path / "set/images", allow_unlike=True)
    (output / "classes.json").unlink()
    assert whole(open_raster(output / "p.1.nii.gz")).shape == labels().shape
    for name in ("p.1", "p.2"):
        turned = nibabel.Nifti1Image(labels().T, OBLIQUE).as_reoriented([[1, -1], [2, 1], [0, -1]])
        nibabel.save(turned, output / f"{name}.nii.gz")
    assert run_workload("evaluate", data=tmp_path / "set", predictions=output).results["miou"] == 1


def test_segments_are_scored_by_their_names(run_workload, tmp_path):
    save(tmp_path / "set/images/a.nrrd", voxels())
    save(tmp_path / "set/masks/a.nrrd", labels())
    fields = {"Segment0_Name": "dog", "Segment0_LabelValue": 1, "Segment1_Name": "cat", "Segment1_LabelValue": 2}
    fields |= {"Segment0_Layer": 0, "Segment1_Layer": 0}
    save(tmp_path / "drawn/a.seg.nrrd", np.uint8([0, 2, 1])[labels()], fields=fields)
    options = {"data": tmp_path / "set", "predictions": tmp_path / "drawn", "classes": "background,cat,dog"}
    assert run_workload("evaluate", **options).results["miou"] == 1
