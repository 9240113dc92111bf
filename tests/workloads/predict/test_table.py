"""`formats=table` measures each class in the units that the file gives, and in no others."""

import csv
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

from segtui.data.classes import Class
from segtui.data.formats.class_files import read_class_file
from segtui.data.rasters import open_raster
from segtui.inference.outputs.sizes import Sizes, size_table
from tests.predictions import CLASSES, ids_in, outcomes, save_model
from tests.workloads.predict.test_geometry import GEO_TAGS, scenes

TILTED = np.array([[0, -0.5, 0, 10], [0.8, 0, 2, -4], [0, 0, 3, 7], [0, 0, 0, 1]])
STACK = np.zeros((5, 6, 7), np.uint8)


def rows_of(state):
    with Path(state.results["table"]).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def nifti(affine, zooms=None, unit=None):
    def save(folder):
        volume = nibabel.Nifti1Image(STACK.T, affine)
        volume.header.set_xyzt_units(unit)
        volume.header.set_zooms(zooms or volume.header.get_zooms())
        nibabel.save(volume, folder / "a.nii")

    return save


def tiff(pixels=STACK, **options):
    return lambda folder: tifffile.imwrite(folder / "a.tif", pixels, **options)


def imagej(unit):
    return tiff(imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "unit": unit, "spacing": 4})


def in_mercator(tag):
    return (*tag[:3], (*tag[3][:-1], 3857)) if tag[0] == 34735 else tag


@pytest.mark.parametrize(
    ("save", "sizes", "note"),
    [
        (nifti(TILTED), {"ml": 210 * 1.2e-3, "voxels": 210}, ""),
        (nifti(TILTED, unit="micron"), {"ml": 210 * 1.2e-12, "um3": 252, "voxels": 210}, ""),
        (nifti(None, (2, 2, 5)), {"ml": 4.2, "voxels": 210}, ""),
        (nifti(None), {"ml": None, "voxels": 210}, "only the default spacing"),
        (nifti(np.eye(4)), {"ml": 0.21, "voxels": 210}, "Check the spacing"),
        (imagej("micron"), {"ml": 210e-12, "um3": 210, "voxels": 210}, ""),
        (imagej("rod"), {"ml": None, "rod3": 210, "voxels": 210}, '"rod" is not known'),
        (tiff(), {"ml": None, "voxels": 210}, "no spacing."),
        (
            tiff(ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2}),
            {"ml": None, "voxels": 210},
            "between its slices",
        ),
        (tiff(STACK[0]), {"pixels": 42}, ""),
        (tiff(STACK[0], extratags=[*map(in_mercator, GEO_TAGS)]), {"pixels": 42}, "latitude"),
        (
            tiff(STACK[0], ome=True, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 3}),
            {"um2": 63, "pixels": 42},
            "",
        ),
    ],
)
def test_sizes_are_in_the_files_own_units(tmp_path, save, sizes, note):
    (folder := tmp_path / "in").mkdir()
    save(folder)
    raster = open_raster(next(folder.iterdir()))
    counted = Sizes([raster])
    for index in range(raster.slices):
        counted.add(index, np.full(raster.shape, 3), CLASSES[:2])
    headings, (_, *cells, said) = size_table({"a": counted.rows}, CLASSES[:2])

    assert headings == ["image", *(f"café {unit}" for unit in sizes), "note"]
    assert cells == [size and pytest.approx(size, rel=1e-6, abs=0) for size in sizes.values()]
    assert note in said and bool(note) == bool(said)


def test_each_series_and_time_point_has_a_row_and_regions_are_unions(predict, tmp_path, output):
    classes = CLASSES[0], Class(3, "=all", (1, 2, 3), ("=all",)), replace(CLASSES[2], regions=("=all", "no"))
    spacing = {"PhysicalSizeX": 500, "PhysicalSizeY": 500, "PhysicalSizeZ": 2000}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as file:
        file.write(scenes(3, 2), photometric="rgb", metadata={"axes": "ZTYXS", **spacing})
        file.write(scenes(seed=9), photometric="rgb", metadata={"axes": "YXS"})
    state = predict(
        model=str(save_model(tmp_path / "model", classes)), data=tmp_path / "a.ome.tif", formats="png,table"
    )
    *volumes, flat = rows = rows_of(state)
    with tifffile.TiffFile(output / "a.ome.tif") as file:
        masks, picture = (one.asarray() for one in file.series)

    assert {3, 7} <= set(np.unique(masks))
    assert [(row["series"], row["time"]) for row in rows] == [("0", "0"), ("0", "1"), ("1", "")]
    for time, row in enumerate(volumes):
        assert int(row["'=all voxels"]) == (masks[:, time] > 0).sum()
        assert float(row["no ml"]) == pytest.approx((masks[:, time] == 7).sum() * 0.0005)
    assert (int(flat["no pixels"]), flat["no ml"]) == ((picture == 7).sum(), "")
    assert [one.regions for one in read_class_file(output / "classes.json").entries] == [one.regions for one in classes]


def test_the_table_covers_the_folder_whichever_run_did_an_image(predict, output):
    assert "table" not in predict().results
    first = rows_of(predict(formats="table", shard=0, num_shards=2))
    assert ["formats=table" in row["note"] for row in first] == [False, True, False]
    predict(formats="table", shard=1, num_shards=2)
    again = predict(formats="png,table")

    assert outcomes(again) == {"skipped": 3}
    masks = [ids_in(output / name) for name in ("a.png", "b.v2.png", "sub/é c.png")]
    assert [int(row["café pixels"]) for row in rows_of(again)] == [(ids == 3).sum() for ids in masks]


def test_a_table_of_the_users_own_is_kept(predict, output):
    output.mkdir()
    (output / "images.csv").write_text("mine")
    assert "in the way" in predict(formats="table").cause.message
    assert (output / "images.csv").read_text() == "mine"
