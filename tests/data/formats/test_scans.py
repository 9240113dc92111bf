import nibabel
import numpy as np
import pytest

from tests.data.made import names, opened, refusal
from tests.scans import OBLIQUE, RTSTRUCT, labels, save, save_dicom, voxels, whole


def save_turned(path, stack):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(stack.T, OBLIQUE).as_reoriented([[2, -1], [0, -1], [1, 1]]), path)


def read(case):
    return np.stack([one.read_labels() for one in case.slices])


def segments(*given):
    """3D Slicer's fields for each name, value and layer."""
    keys = ("Name", "LabelValue", "Layer")
    return {f"Segment{n}_{key}": value for n, one in enumerate(given) for key, value in zip(keys, one, strict=False)}


@pytest.mark.parametrize(
    ("image", "mask", "patterns"),
    [
        ("images/{}", "masks/{}.nii.gz", False),
        ("images/{}.mhd", "masks/{}.nhdr", False),
        ("imagesTr/{}_0000.nrrd", "labelsTr/{}.nrrd", False),
        ("imagesTr/{}_0000.mha", "labelsTr/{}.mha", False),
        ("{}.nrrd", "{}.seg.nrrd", False),
        ("{}/dicom", "{}/mask.nii.gz", False),
        ("{}", "{}/mask.nii.gz", False),
        ("{}/dicom", "{}/drawn/organs.nii.gz", True),
        ("{}/ct.nrrd", "{}/organs.nii.gz", True),
    ],
)
def test_scans_are_cases_with_their_masks_turned_onto_them(tmp_path, image, mask, patterns):
    for seed, name in enumerate(["a.1", "a.2"]):
        save(tmp_path / image.format(name), voxels(seed))
        (save_turned if ".nii" in mask else save)(tmp_path / mask.format(name), labels())
    options = {"images": image.format("{case}"), "masks": mask.format("{case}")} if patterns else {}
    cases = opened(tmp_path, **options).cases
    assert [case.name for case in cases] == ["a.1", "a.2"] and cases[0].digest != cases[1].digest
    for seed, case in enumerate(cases):
        assert np.array_equal(whole(case.raster), voxels(seed)) and np.array_equal(read(case), labels())


def test_patterns_are_suggested_for_series(tmp_path):
    for seed, name in enumerate(["p1", "p2"]):
        save(tmp_path / name / "study/dicom", voxels(seed))
        save_turned(tmp_path / name / "drawn/organs.nii.gz", np.repeat(labels()[3:4], 6, axis=0))
    assert "'images={case}/study/dicom' --set 'masks={case}/drawn/organs.nii.gz'" in refusal(tmp_path)


def test_contours_in_dicom_are_refused_by_name(tmp_path):
    for name in "ab":
        save(tmp_path / "images" / name, voxels())
        save_dicom(tmp_path / f"masks/{name}.dcm", voxels()[0], {}, RTSTRUCT)
    assert "RTSTRUCT" in refusal(tmp_path)
    assert "RTSTRUCT" in refusal(tmp_path, images="images/{case}", masks="masks/{case}.dcm")


def test_segments_go_by_name_whatever_their_values_layers_and_extent(tmp_path):
    ids, cropped = labels(), OBLIQUE.copy()
    cropped[:, 3] = OBLIQUE @ (2, 1, 1, 1)
    both = np.stack([ids > 0, ids == 2], axis=-1).astype(np.uint8)  # the tumour lies within the liver
    for seed, (stack, affine, fields) in enumerate(
        [
            (ids, OBLIQUE, segments(("liver", 1, 0), ("tumour", 2, 0))),
            (np.uint8([0, 2, 1])[ids], OBLIQUE, segments(("tumour", 1, 0), ("liver", 2, 0))),
            (both[1:5, 1:9, 2:9], cropped, segments(("liver", 1, 0), ("tumour", 1, 1))),
            (both[..., ::-1], OBLIQUE, segments(("tumour",), ("liver",))),
        ]
    ):
        save(tmp_path / f"images/{seed}.nrrd", voxels(seed))
        save(tmp_path / f"masks/{seed}.seg.nrrd", stack, affine, fields)
    dataset = opened(tmp_path)
    assert names(dataset) == {0: "background", 1: "liver", 2: "tumour"}
    assert [np.array_equal(read(case), ids) for case in dataset.cases] == [True] * 4
    renumbered = opened(tmp_path, classes=["background", "tumour", "liver"])
    assert np.array_equal(read(renumbered.cases[0]), np.uint8([0, 2, 1])[ids])


def test_segments_keep_their_values_and_may_be_a_file_for_each_class(tmp_path):
    for seed in range(2):
        save(tmp_path / f"images/{seed}.nrrd", voxels(seed))
        save(tmp_path / f"masks/{seed}.seg.nrrd", labels() * 3, fields=segments(("spleen", 3, 0), ("aorta", 6, 0)))
    assert names(opened(tmp_path)) == {0: "background", 3: "spleen", 6: "aorta"}
    by_class = opened(tmp_path, images="images", masks="masks/{case}.{class}.nrrd")
    assert np.array_equal(read(by_class.cases[0]), labels() > 0)


def test_a_cropped_mask_that_is_not_slicer_s_is_refused(tmp_path):
    for seed in range(2):
        save(tmp_path / f"images/{seed}.nrrd", voxels(seed))
        save(tmp_path / f"masks/{seed}.nrrd", labels()[:5])
    assert "has 6 slices" in refusal(tmp_path)


def test_series_may_be_the_channels_of_a_case(tmp_path):
    for seed, name in enumerate(["a/t1", "a/t2", "b/t1", "b/t2"]):
        save(tmp_path / name, voxels(seed))
        save_turned(tmp_path / name[0] / "mask.nii.gz", labels())
    for options in ({}, {"images": "{case}/{channel}", "masks": "{case}/mask.nii.gz"}):
        assert np.array_equal(whole(opened(tmp_path, **options).cases[1].raster)[..., 1], voxels(3))
