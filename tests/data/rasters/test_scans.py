import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from segtui.data.classes import Class
from segtui.data.masks.class_maps import suffix_like, write_class_maps
from segtui.data.rasters import open_raster
from segtui.data.rasters.storage import stored_files
from segtui.errors import InputError
from tests.scans import AXIAL, OBLIQUE, PATIENT, SHAPE, itk_affine, labels, save, voxels, whole

SCAN = voxels()
CLASSES = [Class(number, f"class {number}", (number, 0, 0)) for number in range(3)]
FILES = ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"]


def by_hand(path, lines, data=None):
    if path.suffix in (".nrrd", ".nhdr"):
        text = f"NRRD0004\ntype: short\ndimension: 3\nsizes: 12 10 6\nendian: little\nencoding: raw\n{lines}\n"
    else:
        text = f"ObjectType = Image\nNDims = 3\nDimSize = 12 10 6\nElementType = MET_SHORT\n{lines}\n"
    ending = {".nrrd": "\n", ".mha": "ElementDataFile = LOCAL\n"}.get(path.suffix)
    path.write_bytes((text + ending).encode() + (data or SCAN.tobytes()) if ending else text.encode())
    return path


def mask_of(source):
    raster = open_raster(source)
    write_class_maps(path := source.parent / f"mask{suffix_like(raster)}", iter(labels()), CLASSES, raster)
    return path


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_volume_has_the_geometry_of_the_same_nifti(tmp_path, name, compress):
    raster, nifti = (open_raster(save(tmp_path / one, SCAN, compress=compress)) for one in (name, "a.nii"))
    assert np.array_equal(whole(raster), SCAN) and raster.dtype == np.int16
    assert (raster.geometry.axes, raster.geometry.orientation) == (nifti.geometry.axes, "LPS")
    assert raster.geometry.voxel_size == pytest.approx((2.5, 0.9, 0.7))
    np.testing.assert_allclose(raster.geometry.affine, nifti.geometry.affine, atol=1e-5)
    assert set(stored_files(raster.path)) == set(tmp_path.iterdir()) - {nifti.path}


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_components_and_a_fourth_axis_are_bands(tmp_path, name):
    bands = voxels(shape=(*SHAPE, 2))
    assert np.array_equal(whole(open_raster(save(tmp_path / name, bands))), bands)
    parts = [sitk.ReadImage(str(save(tmp_path / name, bands[..., band]))) for band in range(2)]
    sitk.WriteImage(sitk.JoinSeries(parts), str(path := tmp_path / f"4d{name}"))
    assert np.array_equal(whole(open_raster(path)), bands)
    np.testing.assert_allclose(itk_affine(sitk.ReadImage(str(mask_of(path)))), OBLIQUE, atol=1e-9)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_flat_image_gets_a_flat_mask(tmp_path, name):
    sitk.WriteImage(sitk.ReadImage(str(save(tmp_path / name, SCAN, AXIAL)))[:, :, 1], str(tmp_path / name))
    raster = open_raster(tmp_path / name)
    assert np.array_equal(whole(raster), SCAN[1:2]) and raster.geometry.spacing == pytest.approx((0.9, 0.7))
    write_class_maps(path := tmp_path / f"mask{name}", labels()[1:2], CLASSES, raster)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(str(path))), labels()[1])


@pytest.mark.parametrize("files", ["LIST\n" + "\n".join(f"s{n}.raw" for n in range(6)), "s%d.raw 0 5 1"])
@pytest.mark.parametrize(("name", "key"), [("a.nhdr", "data file: "), ("a.mhd", "ElementDataFile = ")])
def test_each_slice_may_have_a_data_file(tmp_path, name, key, files):
    for number, pixels in enumerate(SCAN):
        pixels.tofile(tmp_path / f"s{number}.raw")
    path = by_hand(tmp_path / name, key + files)
    assert np.array_equal(whole(open_raster(path)), SCAN) and len(stored_files(path)) == 7
    (tmp_path / "s3.raw").unlink()
    with pytest.raises(InputError, match=r"s3\.raw does not exist"):
        open_raster(path)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named_and_nothing_is_printed(tmp_path, name, compress, capfd):
    data = stored_files(path := save(tmp_path / name, SCAN, compress=compress))[-1]
    data.write_bytes(data.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{name}|{data.name}"):
        whole(open_raster(path))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", [*FILES, "a.nii.gz"])
def test_damage_within_compressed_voxels_is_noticed(tmp_path, name):
    data = stored_files(path := save(tmp_path / name, SCAN, compress=True))[-1]
    data.write_bytes((stored := data.read_bytes())[:-100] + bytes(20) + stored[-80:])
    with pytest.raises(InputError, match=data.name):
        whole(open_raster(path))


@pytest.mark.parametrize(
    ("name", "lines", "orientation", "size"),
    [
        ("a.nrrd", "space: RAS\nspace directions: (1,0,0) (0,2,0) (0,0,3)", "RAS", (3, 2, 1)),
        ("a.nrrd", "space: scanner-xyz\nspace directions: (1,0,0) (0,2,0) (0,0,3)", None, (3, 2, 1)),
        ("a.nrrd", "space: RAS\nspace directions: (nan,nan,nan) (0,2,0) (0,0,3)", None, None),
        ("a.nrrd", "spacings: 1 2 3", None, (3, 2, 1)),
        ("a.nrrd", "spacings: 1 2 nan", None, None),
        ("a.nrrd", "kinds: domain domain domain", None, None),
        ("a.mha", "ElementSpacing = 1 2 3", None, (3, 2, 1)),
        ("a.mha", "Offset = 1 2 3", None, None),
    ],
)
def test_what_a_header_leaves_out_is_not_made_up(tmp_path, name, lines, orientation, size):
    raster = open_raster(by_hand(tmp_path / name, lines))
    assert (raster.geometry.orientation, raster.geometry.voxel_size) == (orientation, size)
    assert (raster.geometry.affine is None) == (orientation is None) and np.array_equal(whole(raster), SCAN)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.nrrd", "space: RAS\nspace directions: (0,0,0) (0,2,0) (0,0,3)"),
        ("a.nrrd", "space: RAS\nspace directions: (0,1,0) (0,2,0) (0,0,3)"),
        ("a.mha", "ElementSpacing = 0 2 3\nTransformMatrix = 1 0 0 0 1 0 0 0 1"),
    ],
)
def test_a_grid_that_itk_cannot_hold_has_no_place_and_is_refused(tmp_path, name, lines):
    raster = open_raster(by_hand(tmp_path / name, lines))
    assert raster.geometry.affine is None
    with pytest.raises(InputError, match="has no usable geometry"):
        raster.read()


def nifti_with(path, stack=SCAN, **fields):
    header = nibabel.Nifti1Image(stack.swapaxes(0, 2), OBLIQUE).header
    header.set_qform(OBLIQUE, 1)
    header["vox_offset"] = 352
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + bytes(4) + stack.swapaxes(0, 2).tobytes("F"))
    return path


@pytest.mark.parametrize(
    ("fields", "is_placed", "size"),
    [
        ({"pixdim": [1] * 8}, True, (2.5, 0.9, 0.7)),
        ({"pixdim": [0] * 8}, True, (2.5, 0.9, 0.7)),
        ({"pixdim": [1, 1, 1, 0, 1, 1, 1, 1], "sform_code": 0}, False, None),
        ({"pixdim": [1, np.nan, 1, 1, 1, 1, 1, 1], "sform_code": 0}, False, None),
        ({"pixdim": [0] * 8, "sform_code": 0, "qform_code": 0}, False, None),
        ({"srow_x": [0] * 4}, False, (2.5, 0.9, 0.7)),
        ({"srow_x": [np.nan] * 4}, False, (2.5, 0.9, 0.7)),
    ],
)
def test_a_nifti_s_spacing_follows_its_affine_if_that_is_usable(tmp_path, fields, is_placed, size, capfd):
    geometry = open_raster(path := nifti_with(tmp_path / "a.nii", **fields)).geometry
    assert bool(geometry.affine) == bool(geometry.orientation) == is_placed
    assert geometry.voxel_size == (size and pytest.approx(size))
    assert np.array_equal(whole(open_raster(mask_of(path))), labels()) and capfd.readouterr() == ("", "")


SOURCES = {
    **{
        name: lambda folder, name=name: save(folder / name, SCAN, fields={"Who": PATIENT}) for name in [*FILES, "dicom"]
    },
    "both forms": lambda folder: nifti_with(folder / "a.nii", descrip=PATIENT, scl_slope=2, scl_inter=1),
    "qform": lambda folder: nifti_with(folder / "a.nii", sform_code=0),
    "sform": lambda folder: nifti_with(folder / "a.nii", qform_code=0),
    "4D": lambda folder: nifti_with(folder / "a.nii", voxels(shape=(*SHAPE, 3)), intent_code=1007),
}


@pytest.mark.parametrize("name", SOURCES)
def test_other_libraries_read_a_mask_on_its_source_s_grid(tmp_path, name):
    path = mask_of(SOURCES[name](tmp_path))
    assert path.name == {"a.n": "mask.nrrd", "a.m": "mask.mha"}.get(name[:3], "mask.nii.gz")
    image = sitk.ReadImage(str(path))
    assert np.array_equal(sitk.GetArrayFromImage(image), labels()) and image.GetPixelID() == sitk.sitkUInt8
    np.testing.assert_allclose(itk_affine(image), OBLIQUE, atol=1e-4)
    assert not any(PATIENT in image.GetMetaData(key) for key in image.GetMetaDataKeys())
    assert not list(tmp_path.glob(".*"))
    if path.suffix == ".gz":
        assert np.array_equal(np.asarray(nibabel.load(path).dataobj).T, labels())
        np.testing.assert_allclose(nibabel.load(path).affine, OBLIQUE, atol=1e-4)


def test_any_of_the_48_orientations_is_turned_onto_the_image(tmp_path):
    image, original = open_raster(save(tmp_path / "dicom", SCAN)), nibabel.Nifti1Image(SCAN.T, OBLIQUE)
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        path = tmp_path / f"{order}{signs}.nii"
        nibabel.save(original.as_reoriented(np.transpose([order, signs])), path)
        turned = open_raster(path).onto(image)
        assert image.grid_difference(turned) is None and np.array_equal(whole(turned), SCAN)
        assert np.array_equal(whole(open_raster(image.path, [path]))[..., 1], SCAN)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (11.4, 1), (12, 1), (11, 1.1)])
def test_a_flipped_file_that_covers_other_voxels_is_not_turned(tmp_path, shift, scale):
    move = np.diag([-scale, 1.0, 1, 1])
    move[0, 3] = shift
    image, other = (
        open_raster(save(tmp_path / "a.nrrd", SCAN)),
        open_raster(save(tmp_path / "b.nii", SCAN, OBLIQUE @ move)),
    )
    assert "the orientation RPS against LPS" in image.grid_difference(other.onto(image))


@pytest.mark.parametrize("axes", ["ZYX", "ZCYX", "TZYX", "TZCYX"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("depth", [2.5, 0, float("nan")])
def test_the_mask_of_a_microscope_s_stack_keeps_its_axes_and_voxel_size(tmp_path, kind, axes, depth):
    shape = [{"T": 2, "Z": 3, "C": 2, "Y": 10, "X": 12}[axis] for axis in axes]
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": depth}
    metadata = {"axes": axes} | (sizes if kind == "ome" else {"unit": "um", "spacing": depth})
    tifffile.imwrite(tmp_path / "a.tif", voxels(shape=shape), resolution=(4, 2), metadata=metadata, **{kind: True})
    image = open_raster(tmp_path / "a.tif")
    write_class_maps(tmp_path / "mask.tif", labels()[: image.slices], CLASSES, image)
    mask = open_raster(tmp_path / "mask.tif").geometry
    assert "".join(axis.name for axis in mask.axes) == axes[:-2].replace("C", "")
    assert (mask.spacing, mask.slice_spacing, mask.unit) == ((0.5, 0.25), depth if depth > 0 else None, "um")
