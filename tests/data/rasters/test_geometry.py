import gzip
import struct

import nibabel
import numpy as np
import pytest
import tifffile

from segtui.data.classes import Class
from segtui.data.masks.class_maps import suffix_like, write_class_maps
from segtui.data.rasters import open_raster
from segtui.errors import InputError

CLASSES = [Class(0, "background", (0, 0, 0)), Class(1, "cell", (255, 0, 0))]
HYPERSTACK = np.random.default_rng(0).integers(0, 4000, (4, 3, 2, 20, 24)).astype(np.uint16)
IMAGEJ = {"imagej": True, "resolution": (4, 2)}
OME_SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "nm"}


def geo_tags(x=500_000.0, scale=10.0, epsg=32633, point=False):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1 + point, 3072, 0, 1, epsg)
    return [
        (33550, "d", 3, (scale, scale, 0)),
        (33922, "d", 6, (0, 0, 0, x, 4e6 - 5 * point, 0)),
        (34735, "H", 16, keys),
    ]


def masks_of(path):
    """Thresholds every slice of every series, and writes the masks on the file's grid."""
    sources = open_raster(path).all_series()
    maps = (one.read(index)[..., 0] > 2000 for one in sources for index in range(one.slices))
    write_class_maps(out := path.with_name("mask" + suffix_like(sources[0])), maps, CLASSES, sources)
    return out


@pytest.mark.parametrize(
    "how",
    [
        IMAGEJ | {"metadata": {"axes": "TZCYX", "spacing": 3, "unit": "micron"}},
        {"ome": True, "metadata": {"axes": "TZCYX", **OME_SIZES}},
    ],
)
def test_a_hyperstack_and_its_mask_have_its_axes_and_voxel_size(tmp_path, how):
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK, **how)
    assert open_raster(tmp_path / "a.tif").geometry.axes == (("T", 4, False), ("Z", 3, False), ("C", 2, True))
    mask = masks_of(tmp_path / "a.tif")
    assert np.array_equal(tifffile.imread(mask), HYPERSTACK[:, :, 0] > 2000)
    for geometry in (open_raster(path).geometry for path in (tmp_path / "a.tif", mask)):
        assert [axis.name for axis in geometry.slice_axes] == ["T", "Z"]
        assert (*geometry.spacing, geometry.slice_spacing, geometry.unit) == pytest.approx((0.5, 0.25, 3, "um"))


@pytest.mark.parametrize(
    ("axes", "unit", "size"),
    [("ZYX", "mm", (3, 0.5, 0.25)), ("ZYX", "um", None), ("TYX", "mm", None), ("TZYX", "mm", None)],
)
def test_only_one_volume_in_millimetres_has_a_voxel_size(tmp_path, axes, unit, size):
    pixels = HYPERSTACK[:, :, 0] if len(axes) == 4 else HYPERSTACK[0, :, 0]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **IMAGEJ, metadata={"axes": axes, "spacing": 3, "unit": unit})
    assert open_raster(tmp_path / "a.tif").geometry.voxel_size == size


def test_a_nifti_in_microns_is_not_taken_for_millimetres(tmp_path):
    volume = nibabel.Nifti1Image(HYPERSTACK[0, :, 0].T, np.diag([2.0, 2, 5, 1]))
    volume.header.set_xyzt_units("micron")
    nibabel.save(volume, tmp_path / "a.nii")
    geometry = open_raster(masks_of(tmp_path / "a.nii")).geometry
    assert (geometry.unit, geometry.slice_spacing, geometry.voxel_size) == ("um", 5, None)


def test_each_series_is_read_and_written_but_no_pyramid_level_or_label(tmp_path):
    images = [("CYX", HYPERSTACK[0, 0]), ("ZCYX", HYPERSTACK[1, ..., :10, :12]), ("YX", HYPERSTACK[2, 0, 0])]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(np.zeros((8, 8, 3), np.uint8), metadata={"Name": "label image"})
        for place, (axes, pixels) in enumerate(images, 1):
            sizes = {"PhysicalSizeX": place, "PhysicalSizeY": place}
            writer.write(pixels, subifds=1, photometric="minisblack", metadata={"axes": axes, **sizes})
            writer.write(pixels[..., ::2, ::2], subfiletype=1, photometric="minisblack")
    with pytest.raises(InputError, match="holds 3 separate images"):
        open_raster(tmp_path / "a.ome.tif").read()
    masks = open_raster(masks_of(tmp_path / "a.ome.tif")).all_series()
    assert [(one.slices, one.geometry.spacing) for one in masks] == [(1, (1, 1)), (3, (2, 2)), (1, (3, 3))]
    assert np.array_equal(masks[1].read(2)[..., 0], images[1][1][2, 0] > 2000)
    assert np.array_equal(masks[2].read()[..., 0], images[2][1] > 2000)


def test_an_unmarked_thumbnail_is_not_a_series(tmp_path):
    for pixels in (HYPERSTACK[0, 0, 0], np.zeros((5, 6, 3), np.uint8)):
        tifffile.imwrite(tmp_path / "a.tif", pixels, append=True, metadata=None)
    assert np.array_equal(open_raster(tmp_path / "a.tif").read()[..., 0], HYPERSTACK[0, 0, 0])


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("byteorder", "<>")
def test_a_mask_keeps_geo_tags_that_are_not_ascii(tmp_path, encoding, byteorder):
    name = "Réseau Géodésique|".encode(encoding)
    tags = [*geo_tags(), (34737, "s", 0, name)]
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK[0, 0, 0], extratags=tags, byteorder=byteorder)
    mask = masks_of(tmp_path / "a.tif")
    assert name + b"\0" in mask.read_bytes()
    assert open_raster(mask).geometry == open_raster(tmp_path / "a.tif").geometry
    assert np.array_equal(np.array(open_raster(mask).geometry.affine) @ (1, 2, 0, 1), (500_015, 3_999_975, 0, 1))


@pytest.mark.parametrize(
    ("tags", "difference"),
    [
        (geo_tags(x=500_000.01), None),
        (geo_tags(x=500_005, point=True), None),
        ([], None),
        ([(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0,) * 6)], None),
        (geo_tags(x=500_010), "the origin"),
        (geo_tags(scale=10.5), "the spacing (10.5, 10.5) against (10, 10)"),
        (geo_tags(epsg=32634), "the coordinate system EPSG:32634"),
    ],
)
def test_maps_are_compared_by_where_their_pixels_lie(tmp_path, tags, difference):
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK[0, 0, 0], extratags=geo_tags())
    palette = {"photometric": "palette", "colormap": np.zeros((3, 256), np.uint16)}
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((20, 24), np.uint8), extratags=tags, **palette)
    found = open_raster(tmp_path / "a.tif").grid_difference(open_raster(tmp_path / "b.tif"))
    assert found.startswith(difference) if difference else found is None


def test_channel_files_must_lie_on_one_grid(tmp_path):
    for name, spacing in (("a.nii", 2.0), ("b.nii", 3.0)):
        nibabel.save(nibabel.Nifti1Image(HYPERSTACK[0, :, 0].T, np.diag([1, 1, spacing, 1])), tmp_path / name)
    with pytest.raises(InputError, match=r"channels of one image, but the latter has the spacing \(1, 1, 3\)"):
        open_raster(tmp_path / "a.nii", [tmp_path / "b.nii"])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("shape", [(12000, 12000, 3000), (30, 30, 3)])
def test_a_nifti_that_holds_less_than_it_claims_is_damaged(tmp_path, name, shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    data = header.binaryblock + bytes(1000)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    with pytest.raises(InputError, match=f"{name} is damaged: its header claims"):
        open_raster(tmp_path / name).read()


@pytest.mark.parametrize("how", [{}, {"compression": "zlib"}, {"compression": "zstd"}, {"tile": (16, 16)}])
def test_a_tiff_that_claims_a_vast_page_is_refused_by_its_header(tmp_path, how):
    tifffile.imwrite(path := tmp_path / "a.tif", HYPERSTACK[0, 0, 0], metadata=None, **how)
    data = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:
        for tag in file.pages[0].tags:
            if tag.name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                struct.pack_into("<I", data, tag.valueoffset, 200_000)
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"a\.tif is (damaged|too large)"):
        open_raster(path)


@pytest.mark.parametrize("depth", [9, 2_000_000_000])
def test_an_ome_tiff_that_claims_more_planes_is_damaged(tmp_path, depth):
    tifffile.imwrite(
        path := tmp_path / "a.ome.tif", HYPERSTACK[0, :, 0], photometric="minisblack", metadata={"axes": "ZYX"}
    )
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeZ="3"', f'SizeZ="{depth}"'))
    with pytest.raises(InputError, match="is damaged"):
        open_raster(path)


def test_an_imagej_stack_that_was_cut_short_is_not_read_as_its_first_page(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", HYPERSTACK[:, 0, 0], imagej=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes()[:2500])
    with pytest.raises(InputError, match="ends before its last page"):
        open_raster(path)


@pytest.mark.parametrize(("shape", "bands"), [((4, 20, 24), 1), ((2, 5, 20, 24), 1), ((4, 20, 24, 3), 3)])
def test_a_model_takes_pages_that_tifffile_called_channels_as_the_slices_that_it_learnt_from(tmp_path, shape, bands):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), imagej=True)
    stack = open_raster(tmp_path / "a.tif").with_bands(bands)
    assert stack.read(stack.slices - 1).shape == (20, 24, bands)
    write_class_maps(tmp_path / "mask.tif", np.zeros((stack.slices, 20, 24)), CLASSES, stack)
    assert stack.grid_difference(open_raster(tmp_path / "mask.tif", planes="slices")) is None


def test_a_file_for_each_position_gives_its_own_position(tmp_path):
    images = "".join(
        f'<Image ID="Image:{n}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="24" SizeY="20" SizeC="1" SizeZ="1" '
        f'SizeT="1"><TiffData PlaneCount="1"><UUID FileName="{n}.ome.tif">id{n}</UUID></TiffData></Pixels></Image>'
        for n in range(2)
    )
    for n in range(2):
        xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="id{n}">{images}</OME>'
        tifffile.imwrite(tmp_path / f"{n}.ome.tif", HYPERSTACK[n, 0, 0], description=xml, metadata=None)
    for n in range(2):
        assert np.array_equal(open_raster(tmp_path / f"{n}.ome.tif").read()[..., 0], HYPERSTACK[n, 0, 0])


def test_a_tiff_of_jpeg_tiles_is_read_by_its_own_tiles(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, compression="jpeg", tile=(16, 16), extratags=geo_tags())
    assert np.array_equal(open_raster(path).read(0, (16, 16, 20, 30)), tifffile.imread(path)[16:36, 16:46])
