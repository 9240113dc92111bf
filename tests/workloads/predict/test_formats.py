import csv
import importlib.util
import json
from dataclasses import replace
from fractions import Fraction

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools.coco import COCO

import segtui
from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.data.rasters.intensity import Intensity
from segtui.data.video import read_frames
from segtui.data.video_writer import VideoWriter
from segtui.inference import frames
from segtui.inference.items import pipeline
from segtui.inference.items.ledger import Ledger
from segtui.models.yolo.library import import_ultralytics
from segtui.workloads.predict import model as model_module
from segtui.workloads.predict import work
from tests.data.made import slices
from tests.predictions import CLASSES, HEIGHT, WIDTH, Silent, files_in, ids_in, outcomes, save_model, save_scene, scene

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools.mask.decode
EVERY = "png,coco,yolo,labelme,overlays"
STEMS = {"a.jpg": "a", "b.v2.png": "b.v2", "sub/é c.png": "sub/é c"}


def test_each_image_gets_a_palette_png_of_class_ids_in_the_models_colours(predict, checkpoint, data, output):
    state = predict()
    assert (state.status, outcomes(state), state.warnings, len(state.previews)) == ("ok", {"done": 3}, [], 3)
    assert set(files_in(output)) == {"uncertainty.csv", "classes.json", *(f"{stem}.png" for stem in STEMS.values())}
    picture = Image.open(output / "a.png")
    assert (picture.mode, set(np.unique(picture))) == ("P", {0, 3, 7})
    assert tuple(picture.getpalette()[21:24]) == CLASSES[2].colour
    np.testing.assert_array_equal(picture, segtui.load_model(checkpoint, "cpu").predict(data / "a.jpg"))


def test_images_are_ranked_by_uncertainty(predict, checkpoint, data, output):
    save_scene(data / "=1+1.png", 9)
    state, model = predict(), segtui.load_model(checkpoint, "cpu")
    doubts = {name: 1 - next(model.predictions(data / name)).confidence.mean(dtype=float) for name in files_in(data)}
    expected = sorted(doubts, key=doubts.get, reverse=True)
    assert [row["image"] for row in state.results["most_uncertain"]] == expected
    rows = list(csv.DictReader((output / "uncertainty.csv").read_text().splitlines()))
    assert [row["image"] for row in rows] == [name.replace("=", "'=") for name in expected]
    assert [float(row["uncertainty"]) for row in rows] == pytest.approx([doubts[name] for name in expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["png", "coco", "yolo", "labelme"])
@pytest.mark.parametrize("first", ["background", "sky"])
def test_our_own_readers_get_the_same_masks_back(predict, data, output, kind, first, tmp_path):
    classes = (replace(CLASSES[0], name=first), *CLASSES[1:])
    predict(formats=f"png,{kind}", simplify=0, model=str(save_model(tmp_path / "model", classes)))
    options = {
        "png": {"data": data, "images": data, "masks": output},
        "coco": {"data": output / "coco.json", "images": data},
    }.get(kind, {"data": output / kind})
    dataset = open_dataset(LabelOptions(**options), Silent())
    assert (len(slices(dataset)), dataset.val) == (3, [])
    assert dataset.classes == classes
    for sample in slices(dataset):
        np.testing.assert_array_equal(sample.read_labels(), ids_in(output / f"{sample.name}.png"))


def test_pycocotools_reads_the_coco_file(predict, output):
    predict(formats="png,coco")
    coco = COCO(str(output / "coco.json"))
    assert {one["id"]: one["name"] for one in coco.cats.values()} == {3: "café", 7: "no"}
    assert {image["file_name"] for image in coco.imgs.values()} == set(STEMS)
    for number, image in coco.imgs.items():
        labels = sum(coco.annToMask(one) * one["category_id"] for one in coco.imgToAnns[number])
        np.testing.assert_array_equal(labels, ids_in(output / f"{STEMS[image['file_name']]}.png"))
    assert all(one["area"] == coco.annToMask(one).sum() and 1 / 3 < one["score"] <= 1 for one in coco.anns.values())
    assert len(coco.loadRes(list(coco.anns.values())).anns) == len(coco.dataset["annotations"])


@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="needs the [yolo] extra")
def test_ultralytics_reads_the_yolo_folder(predict, output, monkeypatch):
    predict(formats="png,yolo", simplify=0)
    import_ultralytics()
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda *_: None)  # it would download one
    described = utils.check_det_dataset(str(output / "yolo/data.yaml"), autodownload=False)
    assert described["names"] == {0: "café", 1: "no"}
    dataset = YOLODataset(described["train"], data=described, task="segment", augment=False)
    assert len(dataset.labels) == 3
    for found in dataset.labels:
        labels = np.zeros((HEIGHT, WIDTH))
        for number, polygon in zip(found["cls"].ravel(), found["segments"], strict=True):
            labels[utils.polygon2mask((HEIGHT, WIDTH), [(polygon * (WIDTH, HEIGHT)).ravel()]) > 0] = (3, 7)[int(number)]
        stem = STEMS[found["im_file"].partition("/yolo/images/")[2]]
        np.testing.assert_array_equal(labels, ids_in(output / f"{stem}.png"))


def test_simplify_and_min_area_leave_less_to_correct(predict, output):
    def shapes(**options):
        predict(formats="labelme", overwrite=True, **options)
        return [shape["points"] for shape in json.loads((output / "labelme/a.json").read_text())["shapes"]]

    exact = shapes(simplify=0)
    assert sum(map(len, shapes())) < sum(map(len, exact))
    assert sum(map(len, shapes(simplify=2))) < sum(map(len, exact)) / 2
    assert 0 < len(shapes(min_area=100)) < len(exact)


def test_an_overlay_tints_the_classes_and_leaves_the_background(predict, data, output):
    predict(formats="png,overlays")
    change = np.abs(ids_in(output / "overlays/b.v2.jpg").astype(int) - ids_in(data / "b.v2.png")).sum(2)
    labels = ids_in(output / "b.v2.png")
    assert np.median(change[labels > 0]) > 4 * np.median(change[labels == 0])


def test_a_stack_comes_back_as_a_stack_and_a_geotiff_keeps_its_place(predict, checkpoint, tmp_path, output):
    (data := tmp_path / "tiffs").mkdir()
    stack = np.stack([scene(seed)[..., 0] for seed in range(5)])
    tifffile.imwrite(data / "stack.tif", stack, photometric="minisblack")
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 4, (1, 1, 0, 0))]
    tifffile.imwrite(data / "geo.tif", scene(1), extratags=tags)
    state, model = (
        predict(data=data, formats=EVERY, allow_unlike=True),
        segtui.load_model(checkpoint, "cpu", allow_unlike=True),
    )
    assert (outcomes(state), state.results["frames"]) == ({"done": 2}, 6)
    np.testing.assert_array_equal(tifffile.imread(output / "stack.tif"), [model.predict(one) for one in stack])
    with tifffile.TiffFile(output / "geo.tif") as geo:
        assert [geo.pages[0].tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]
        np.testing.assert_array_equal(geo.asarray(), model.predict(scene(1)))
    for folder in ("coco-frames", "labelme", "yolo/images"):
        np.testing.assert_array_equal(ids_in(output / folder / "stack/00004.png")[..., 0], stack[4])


def test_nifti_keeps_its_affine_and_channel_files_are_one_volume(predict, tmp_path, output):
    intensity = Intensity((0, 1), (-500.0, -500.0), (520.0, 520.0), 2, deep=True)
    model = save_model(tmp_path / "ct", intensity=intensity)
    slices = np.stack([scene(seed)[..., :2] for seed in range(3)]).astype(np.int16) * 4 - 500
    affine = np.array([[0, -0.7, 0, 12], [0.9, 0, 0, -30], [0, 0, 2.5, 4], [0, 0, 0, 1]])
    (data := tmp_path / "scans").mkdir()
    for band in range(2):
        nibabel.save(nibabel.Nifti1Image(slices[..., band].T, affine), data / f"case_1_{band:04}.nii.gz")
    assert outcomes(predict(model=str(model), data=data)) == {"done": 1}
    volume = nibabel.load(output / "case_1.nii.gz")
    np.testing.assert_allclose(volume.affine, affine, atol=1e-6)
    np.testing.assert_array_equal(np.asarray(volume.dataobj).T, list(map(segtui.load_model(model, "cpu"), slices)))


def test_a_clip_gets_a_mask_for_each_frame_and_an_overlay_video(predict, checkpoint, tmp_path, output):
    writer = VideoWriter(clip := tmp_path / "walk.mp4", (HEIGHT, WIDTH), Fraction(5))
    for seed in range(7):
        writer.write(scene(seed))
    writer.close()
    state = predict(data=clip, formats="png,overlays")
    assert (outcomes(state), state.results["frames"]) == ({"done": 1}, 7)
    written = [ids_in(output / f"walk/{index:05}.png") for index in range(7)]
    np.testing.assert_array_equal(written, segtui.load_model(checkpoint, "cpu").predict(clip))
    assert len(list(read_frames(output / "overlays/walk.mp4"))) == 7
    assert sorted(row["index"] for row in state.results["most_uncertain"]) == list(range(7))


def test_a_huge_image_read_window_by_window_gives_the_same_files(predict, tmp_path, output, monkeypatch):
    options = {"model": str(save_model(tmp_path / "tiled", tile=32)), "formats": "png,yolo,overlays"}
    data = tmp_path / "data"
    save_scene(data / "photo.png", 0)
    tifffile.imwrite(data / "stack.tif", np.stack([scene(seed)[..., 0] for seed in (1, 2)]), photometric="minisblack")
    predict(**options, data=data)
    for module in (pipeline, frames, model_module):
        monkeypatch.setattr(module, "LARGE_PIXELS", 100)
    predict(**options, data=data, output=tmp_path / "huge")
    assert files_in(tmp_path / "huge") == files_in(output)


def test_progress_through_a_huge_image_moves_with_every_tile(predict, tmp_path, monkeypatch):
    shares = []
    monkeypatch.setattr(Ledger, "advance", lambda ledger, share: shares.append(share))
    for module in (pipeline, frames, work):
        monkeypatch.setattr(module, "LARGE_PIXELS", 100)
    save_scene(tmp_path / "one" / "photo.png", 0)
    predict(model=str(save_model(tmp_path / "tiled", tile=16)), data=tmp_path / "one")
    moved = [share for share in shares if share]
    assert len(moved) > 8 and moved == sorted(set(moved))
    np.testing.assert_allclose(moved, np.arange(1, len(moved) + 1) / (len(moved) + 1), atol=0.08)
