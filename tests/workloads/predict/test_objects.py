"""Every format lists the same objects, and the table measures them as scikit-image does."""

import csv
import json
from dataclasses import replace
from fractions import Fraction

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import measure

import segtui
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.data.rasters import list_rasters
from segtui.data.video_writer import VideoWriter
from segtui.data.volume import Grid
from segtui.inference import api
from segtui.inference.outputs import item, runs
from segtui.report.result_tables import result_tables
from segtui.workloads.predict import model, options
from tests.predictions import CLASSES, files_in, ids_in, instances_of, outcomes, scene
from tests.tiny_volumes import save_volume_model
from tests.workloads.predict.test_geometry import GEO_TAGS

SHAPE = (40, 56)


class Fake:
    """Finds the objects of a label image, or of each of its slices. Odd and even numbers differ in class."""

    classes = CLASSES

    def __init__(self):
        self.numbers, self.kind = numbered(SHAPE), "objects"

    def predict(self, frame, **_):
        numbers = self.numbers if self.numbers.ndim == len(frame.shape) else self.numbers[frame.index]
        found = Instances.of_labels(numbers, {int(n): 3 if n % 2 else 7 for n in np.unique(numbers) if n})
        found = replace(found, scores=1 / (1 + found.properties["value"]))
        own = {"objects": found, "flat": replace(found, properties={}), "classes": None}[self.kind]
        return Prediction(found.class_map(), instances=own)


@pytest.fixture
def fake(monkeypatch):
    predictor = Fake()
    for module in (model, api):
        monkeypatch.setattr(module, "open_predictor", lambda *_, **__: predictor)
    return predictor


def numbered(shape, seed=0):
    """Objects that touch, with holes, in several pieces, and on the border."""
    rng = np.random.default_rng(seed)
    markers = np.zeros(shape, int)
    markers.flat[rng.choice(markers.size, 12, replace=False)] = np.arange(1, 13)
    cells = markers[tuple(ndimage.distance_transform_edt(markers == 0, return_indices=True)[1])]
    return cells * (ndimage.gaussian_filter(rng.normal(size=shape), 1.2) > -0.05)


def rows_in(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def numbers_in(row, names):
    return [float(row[name]) for name in names.split()]


def features_in(path):
    return json.loads(path.read_text())["features"]


def rings_of(feature):
    geometry = feature["geometry"]
    parts = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    return [np.array(ring) for part in parts for ring in part]


def save_measured(path, pixels, axes, across=0.5, down=2):
    sizes = {"PhysicalSizeX": across, "PhysicalSizeY": down, "PhysicalSizeZ": 3}
    tifffile.imwrite(path, pixels, ome=True, metadata={"axes": axes, **sizes})
    return path


@pytest.mark.parametrize("down", [0.5, 2])
def test_the_table_equals_regionprops(predict, fake, tmp_path, output, down, monkeypatch):
    monkeypatch.setattr(runs, "_SHEET_PIXELS", 1000)
    monkeypatch.setattr("segtui.data.rasters.header._STRIP_PIXELS", 500)
    pixels = np.random.default_rng(1).integers(0, 60000, (*SHAPE, 3), np.uint16)
    predict(data=save_measured(tmp_path / "a.tif", pixels, "YXS", down=down), formats="ids,table", allow_unlike=True)
    ids, rows = ids_in(output / "ids/a.png"), rows_in(output / "objects.csv")

    assert ids.dtype == np.uint16 and np.array_equal(ids, fake.numbers)
    assert list(rows[0])[:4] == ["image", "id", "class", "score"]
    plain, real = measure.regionprops(ids, pixels), measure.regionprops(ids, spacing=(down, 0.5))
    assert min(one.euler_number for one in plain) < 1 < max(one.euler_number for one in plain)
    for row, one, scaled in zip(rows, plain, real, strict=True):
        assert (row["image"], int(row["id"]), row["class"]) == ("a.tif", one.label, "café" if one.label % 2 else "no")
        assert numbers_in(row, "area centre_y centre_x min_y min_x max_y max_x perimeter") == pytest.approx(
            [one.area, *one.centroid, *one.bbox, one.perimeter]
        )
        assert numbers_in(row, "mean_intensity_1 mean_intensity_2 mean_intensity_3") == pytest.approx(
            one.intensity_mean
        )
        assert numbers_in(row, "area_um2 centre_y_um centre_x_um height_um width_um") == pytest.approx(
            [scaled.area, *scaled.centroid, *np.multiply(one.image.shape, (down, 0.5))]
        )
        assert down != 0.5 or float(row["perimeter_um"]) == pytest.approx(scaled.perimeter)
        assert row["on_border"] == str(one.label in np.concatenate([ids[0], ids[-1], ids[:, 0], ids[:, -1]]))


def test_an_outline_follows_pixels_that_are_not_square_and_a_mean_leaves_out_no_data(fake, checkpoint, tmp_path):
    fake.numbers = np.pad(np.ones((11, 21), int), 5)
    pixels = np.full(fake.numbers.shape, 7, np.float32)
    pixels[5:9] = np.nan
    loaded = segtui.load_model(checkpoint, "cpu", allow_unlike=True)
    (row,) = loaded.objects(save_measured(tmp_path / "a.tif", pixels, "YX")).rows
    assert (row["perimeter_um"], row["mean_intensity_1"], row["on_border"]) == (2 * (10 * 2 + 20 * 0.5), 7, False)


@pytest.mark.parametrize("kind", ["objects", "classes"])
def test_an_object_of_a_volume_has_one_id_and_one_row(predict, fake, tmp_path, output, kind):
    fake.numbers, fake.kind = numbered((6, 20, 24)), kind
    fake.numbers[2] *= kind == "objects"
    pixels = np.random.default_rng(1).integers(0, 4000, fake.numbers.shape, np.uint16)
    data = save_measured(tmp_path / "a.tif", pixels, "ZYX")
    state = predict(data=data, formats="ids,table,coco,geojson", min_area=40, allow_unlike=True)
    ids, rows = tifffile.imread(output / "ids/a.tif"), rows_in(output / "objects.csv")

    truth = fake.numbers if kind == "objects" else measure.label((fake.numbers % 2 + 1) * (fake.numbers > 0))
    truth = truth * (np.bincount(truth.ravel())[truth] >= 40)
    assert len(set(zip(truth.flat, ids.flat, strict=True))) == len(np.unique(truth)) == len(rows) + 1 > 3
    assert state.results["objects"] == int(rows_in(output / "images.csv")[0]["objects"]) == len(rows)
    for row, one in zip(rows, measure.regionprops(ids, pixels, spacing=(3, 2, 0.5)), strict=True):
        names = "id volume volume_um3 centre_z_um centre_y_um centre_x_um min_z min_y min_x max_z max_y max_x"
        assert numbers_in(row, f"{names} mean_intensity_1") == pytest.approx(
            [one.label, one.num_pixels, one.area, *one.centroid, *one.bbox, one.intensity_mean]
        )
    cuts = [(z, number) for z, plane in enumerate(ids) for number in np.unique(plane[plane > 0])]
    annotations = json.loads((output / "coco.json").read_text())["annotations"]
    assert [(one["image_id"] - 1, one["object_id"]) for one in annotations] == cuts
    features = features_in(output / "geojson/a.geojson")
    assert [(one["geometry"].get("plane", {"z": 0})["z"], one["properties"]["id"]) for one in features] == cuts


def test_a_flat_models_objects_stand_alone_in_each_slice_and_frame(predict, fake, tmp_path, output):
    fake.numbers, fake.kind = np.stack([numbered(SHAPE)] * 4), "flat"
    (data := tmp_path / "many").mkdir()
    save_measured(data / "stack.tif", np.zeros((2, 2, *SHAPE), np.uint8), "TZYX")
    writer = VideoWriter(data / "clip.mp4", SHAPE, Fraction(5))
    for seed in range(2):
        writer.write(scene(seed, SHAPE))
    writer.close()
    predict(data=data, formats="ids,table,geojson", allow_unlike=True)

    last = {(row["image"], row["frame"], row["slice"]): int(row["id"]) for row in rows_in(output / "objects.csv")}
    clip = {("clip.mp4", frame, ""): 12 for frame in "01"}
    assert last == clip | {("stack.tif", frame, z): 12 + 12 * int(z) for frame in "01" for z in "01"}
    assert tifffile.imread(output / "ids/stack.tif").max((2, 3)).tolist() == [[12, 24]] * 2
    assert np.array_equal(ids_in(output / "ids/clip/00001.png"), fake.numbers[1])
    assert len(features_in(output / "geojson/clip/00001.geojson")) == 12
    counts = [(row["objects"], "each slice" in row["note"]) for row in rows_in(output / "images.csv")]
    assert counts == [("12", False)] * 2 + [("24", True)] * 2


def test_every_format_lists_the_same_objects(predict, fake, tmp_path, output):
    Image.fromarray(scene(0, SHAPE)).save(tmp_path / "a.png")
    predict(data=tmp_path / "a.png", formats="ids,table,coco,geojson,labelme,yolo", min_area=90, simplify=0)
    ids, rows = ids_in(output / "ids/a.png"), rows_in(output / "objects.csv")
    areas = dict(enumerate(np.bincount(ids.ravel())[1:].tolist(), 1))

    assert 2 < len(areas) < 12 and min(areas.values()) >= 90
    assert {int(row["id"]): int(row["area"]) for row in rows} == areas
    annotations = json.loads((output / "coco.json").read_text())["annotations"]
    assert {one["object_id"]: one["area"] for one in annotations} == areas
    assert {one["group_id"] for one in json.loads((output / "labelme/a.json").read_text())["shapes"]} == set(areas)
    assert len((output / "yolo/labels/a.txt").read_text().splitlines()) == len(areas)
    centres = np.argwhere(np.ones(SHAPE))[:, ::-1] + 0.5
    for row, feature in zip(rows, features_in(output / "geojson/a.geojson"), strict=True):
        colour = next(list(one.colour) for one in CLASSES if one.name == row["class"])
        assert feature["properties"]["classification"] == {"name": row["class"], "color": colour}
        assert all((ring[0] == ring[-1]).all() for ring in rings_of(feature))
        inside = sum(measure.points_in_poly(centres, ring) for ring in rings_of(feature)) % 2
        assert np.array_equal(inside.reshape(SHAPE), ids == feature["properties"]["id"])


def test_a_geotiffs_objects_lie_on_its_map(predict, fake, tmp_path, output):
    fake.numbers = np.pad(np.ones((10, 20), int), ((2, 28), (4, 32)))
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
    tags.append((34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 3072, 0, 1, 32633, 3076, 0, 1, 9001)))
    tifffile.imwrite(tmp_path / "a.tif", scene(0, SHAPE), extratags=tags)
    predict(data=tmp_path / "a.tif", formats="ids,table,geojson")

    document = json.loads((output / "geojson/a.geojson").read_text())
    (ring,), (row,) = rings_of(document["features"][0]), rows_in(output / "objects.csv")
    assert document["crs"]["properties"]["name"] == "urn:ogc:def:crs:EPSG::32633"
    assert [*ring.min(0), *ring.max(0)] == [500040, 3999880, 500240, 3999980]
    x, y = (ring - ring[0]).T
    assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2 == pytest.approx(20000, rel=0.1)  # so it is anticlockwise
    assert numbers_in(row, "area_m2 x_epsg32633 y_epsg32633") == [20000, 500140, 3999930]
    with tifffile.TiffFile(output / "ids/a.tif") as file:
        assert file.pages[0].tags[33922].value == tags[1][3]


@pytest.mark.parametrize("name", ["a.png", "geo.tif", "imagej.tif", "a.nii.gz", "a.nrrd"])
def test_ids_beyond_16_bits_keep_their_numbers(predict, fake, tmp_path, output, name, monkeypatch):
    monkeypatch.setattr(item, "_MOST_IN_16_BITS", 5)
    fake.numbers = numbered(SHAPE if name in ("a.png", "geo.tif") else (5, *SHAPE))
    pixels, path = fake.numbers.astype(np.uint8), tmp_path / name
    if name == "imagej.tif":
        tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "ZYX"})
    elif name == "geo.tif":
        tifffile.imwrite(path, pixels, extratags=GEO_TAGS)
    elif name == "a.nii.gz":
        nibabel.save(nibabel.Nifti1Image(pixels.T, np.diag([1, 2, 3, 1])), path)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(pixels), path)
    assert outcomes(predict(data=path, formats="ids", allow_unlike=True)) == {"done": 1}
    (written,) = (output / "ids").iterdir()
    is_tiff = written.suffix == ".tif"
    ids = tifffile.imread(written) if is_tiff else SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(written))
    assert (written.name, ids.itemsize) == (name.replace(".png", ".tif"), 4) and np.array_equal(ids, fake.numbers)


def test_a_model_of_objects_gets_ids_tables_and_counts_by_default(predict, fake, data, monkeypatch):
    fake.numbers, output = np.pad([[1, 3, 0, 5]], ((9, 38), (9, 59))), data / "masks"
    monkeypatch.setattr(options, "description_of", lambda _: {"task": "objects"})
    assert predict(output=output, shard=0, num_shards=2).results["objects"] == 6
    fake.numbers *= 0
    state = predict(output=output)

    assert outcomes(state) == {"done": 1, "skipped": 2}
    assert (state.results["objects"], state.results["objects_by_class"]) == (6, {"café": 6})
    assert result_tables(state.results, 9)["objects_by_class"].rows == [["café", "6"]]
    assert {"a.png", "ids/a.png", "ids/sub/é c.png", "objects.csv", "images.csv"} <= files_in(output).keys()
    counts = [(row["objects"], row["café count"], row["no count"]) for row in rows_in(output / "images.csv")]
    assert counts == [("3", "3", "0"), ("0", "0", "0"), ("3", "3", "0")]
    assert len(rows_in(output / "objects.csv")) == 6
    assert [path.name for path in list_rasters(output)] == ["a.png", "b.v2.png", "é c.png"]
    assert "min_area was 0" in predict(output=output, min_area=2).cause.message


def test_mask2former_gets_them_by_default_too_and_a_model_of_classes_does_not(checkpoint, data, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mask2former"}')
    chosen = [options.PredictOptions(model=str(one), data=data).chosen_formats() for one in (tmp_path, checkpoint)]
    assert chosen == [["png", "table", "ids"], ["png"]]


def test_a_table_from_before_objects_is_made_again(predict, output):
    predict(formats="table")
    receipt = output / ".segtui/items/a.jpg.receipt"
    header = json.loads(receipt.read_text().splitlines()[0])
    assert "centre_x" in header["headings"] and len(json.dumps(header)) < 2000
    del header["files"]["objects"], header["headings"], header["counts"]
    receipt.write_text(json.dumps(header) + "\n")
    assert outcomes(predict(formats="table")) == {"done": 1, "skipped": 2}
    assert "a.jpg" in {row["image"] for row in rows_in(output / "objects.csv")}


def test_load_model_gives_whole_masks_and_the_smallest_on_top(fake, checkpoint):
    large, small = np.zeros((2, *SHAPE), bool)
    large[2:20, 2:30], small[10:25, 20:25] = True, True
    fake.predict = lambda frame: Prediction.of_instances(instances_of([small, large], [7, 3], [0.5, 0.9]))
    objects = segtui.load_model(checkpoint, "cpu").objects(scene(0, SHAPE))

    assert (len(objects), objects.classes, objects.scores.tolist()) == (2, ["no", "café"], [0.5, 0.9])
    assert np.array_equal(list(objects.masks), [small, large])
    assert np.array_equal(objects.ids, np.where(small, 1, 2 * large))
    assert [row["area"] for row in objects.rows] == [small.sum(), large.sum()]


def test_load_model_gives_a_volumes_objects_in_3d_and_a_series_frame_by_frame(fake, checkpoint, tmp_path):
    fake.numbers = numbered((5, 20, 24))
    loaded, pixels = segtui.load_model(checkpoint, "cpu", allow_unlike=True), fake.numbers.astype(np.uint8)
    objects = loaded.objects(save_measured(tmp_path / "volume.tif", pixels, "ZYX"))
    assert np.array_equal(objects.ids, fake.numbers) and np.array_equal(objects.masks[-1], fake.numbers == 12)
    assert [row["mean_intensity_1"] for row in objects.rows] == list(range(1, 13))
    of_volumes = segtui.load_model(save_volume_model(tmp_path / "model", Grid(None, None)), "cpu", allow_unlike=True)
    assert np.array_equal(of_volumes.objects(pixels).ids, fake.numbers)

    series = save_measured(tmp_path / "series.tif", pixels, "TYX")
    assert list(map(len, loaded.objects_by_frame(series))) == [len(np.unique(one)) - 1 for one in pixels]
    with pytest.raises(segtui.InputError, match="several frames"):
        loaded.objects(series)
