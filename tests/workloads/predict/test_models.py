import importlib.util
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import segtui
from segtui.config.models import resolve_model
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.inference import yolo
from segtui.inference.frames import Frame
from segtui.inference.pixels import as_reader
from segtui.inference.predictor import open_predictor
from segtui.models.sam2.image import load_sam2, sam2_processor
from segtui.models.yolo.library import import_ultralytics
from segtui.record.events.writer import EventWriter
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from tests.predictions import HEIGHT, WIDTH, ids_in, outcomes, scene
from tests.tiny import save_tiny_sam2
from tests.tiny_semantic import save_tiny_segformer

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools.mask.decode
needs_yolo = pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="needs the [yolo] extra")


def trained(checkpoint):
    run = create_run(Spec(workload="train"))
    attempt = run.claim_attempt(0)
    events = EventWriter(attempt.events)
    events.emit("start", job=None)
    if checkpoint:
        events.emit("info", results={"checkpoint": str(shutil.copytree(checkpoint, run.artifacts / "checkpoint"))})
    events.emit("end", status="ok" if checkpoint else "stopped")
    events.close()
    return run


def test_a_run_is_named_by_id_folder_or_as_the_last_that_trained(predict, checkpoint, tmp_path):
    run = trained(checkpoint)
    for name in (run.id[:6], str(run.path), "last", "last"):
        state = predict(model=name)
        assert (state.status, state.spec.options["model"]) == ("ok", str(run.artifacts / "checkpoint"))
    moved = run.path.rename(tmp_path / "moved")
    assert resolve_model(str(moved)) == str(moved / "artifacts/checkpoint")


def test_last_does_not_fall_back_on_an_older_model(checkpoint):
    trained(checkpoint), trained(None)
    with pytest.raises(InputError, match=r"\(stopped\) has saved no checkpoint"):
        segtui.load_model("last")


def test_load_model_takes_paths_pictures_and_arrays(checkpoint, data):
    model, path = segtui.load_model(checkpoint, "cpu"), data / "b.v2.png"
    expected = model.predict(str(path))
    assert (expected.shape, [one.id for one in model.classes]) == ((HEIGHT, WIDTH), [0, 3, 7])
    for image in (Image.open(path).convert("RGBA"), ids_in(path)):
        np.testing.assert_array_equal(model(image), expected)
    for array, message in [(np.zeros((3, 9, 9), np.uint8), "9 bands"), (np.zeros((1, 9, 9, 3)), "not an image")]:
        with pytest.raises(InputError, match=message):
            model(array)


def test_a_transformers_model_keeps_its_classes_and_takes_16_bit_images(predict, data, output, tmp_path):
    Image.fromarray(scene(0)[..., 0].astype(np.uint16) * 9).save(data / "deep.png")
    state = predict(model=str(save_tiny_segformer(tmp_path / "segformer", ("sky", "road", "car"))), formats="png,coco")
    assert (outcomes(state), ids_in(output / "deep.png").shape) == ({"done": 4}, (HEIGHT, WIDTH))
    assert [one["name"] for one in COCO(str(output / "coco.json")).cats.values()] == ["sky", "road", "car"]


def test_images_that_the_model_cannot_take_fail_by_name_however_many(predict, data):
    for number in range(11):
        Image.fromarray(np.zeros((8, 8), np.uint16)).save(data / f"{number}.png")
    state = predict()
    assert outcomes(state) == {"done": 3, "failed": 11} and "learnt from 8-bit images" in state.cause.message


def save_yolo(path, architecture, names, size=64):
    torch.manual_seed(0)
    model = import_ultralytics().YOLO(architecture)
    network = type(model.model)(architecture, nc=len(names), verbose=False)
    network.names, network.task = dict(enumerate(names)), model.task
    for name, parameter in network.named_parameters():
        if ".cv4." in name or ".proto." in name:  # a fresh head's masks are all empty
            parameter.data.abs_()
    torch.save({"model": network, "train_args": {"imgsz": size, "task": model.task}}, path)
    return path


@needs_yolo
def test_yolo_keeps_its_classes_objects_and_scores(predict, data, output, tmp_path, monkeypatch):
    weights = save_yolo(tmp_path / "best.pt", "yolov8n-seg.yaml", ["cat", "dog"])
    state = predict(model=str(weights), data=data / "b.v2.png", formats="png,coco", conf=1e-5)
    theirs = import_ultralytics().YOLO(str(weights))(data / "b.v2.png", conf=1e-5, retina_masks=True, verbose=False)[0]
    coco = COCO(str(output / "coco.json"))
    assert state.results["masks"] == len(coco.anns) == len(theirs) > 0
    for one, pixels, box in zip(coco.anns.values(), theirs.masks.data, theirs.boxes, strict=True):
        assert coco.cats[one["category_id"]]["name"] == theirs.names[int(box.cls)]
        assert one["score"] == pytest.approx(float(box.conf), abs=1e-4)
        np.testing.assert_array_equal(coco.annToMask(one), pixels)
    np.testing.assert_array_equal(ids_in(output / "b.v2.png") > 0, theirs.masks.data.any(0))

    monkeypatch.setattr(yolo, "MOST_PIXELS", HEIGHT * WIDTH)
    read, shape = as_reader(scene(1).repeat(3, 0).repeat(3, 1), None)
    large = open_predictor(str(weights), torch.device("cpu"), conf=1e-5).predict(Frame(None, shape, read, Intensity()))
    assert (large.labels[1::3, 1::3] == ids_in(output / "b.v2.png")).mean() > 0.99
    nothing = predict(model=str(weights), output=tmp_path / "none", conf=1)
    assert "only background" in nothing.warnings[0] and nothing.results["most_uncertain"] == []


@needs_yolo
@pytest.mark.parametrize("architecture", ["yolov8n-seg.yaml", "yolo26n-seg.yaml"], ids=["nms", "end-to-end"])
def test_yolo_does_not_stop_at_300_objects(tmp_path, architecture):
    weights = save_yolo(tmp_path / "best.pt", architecture, ["cell"], size=384 if "v8" in architecture else 192)
    read, shape = as_reader(image := scene(1), None)
    found = open_predictor(str(weights), torch.device("cpu"), conf=0).predict(Frame(None, shape, read, Intensity()))
    options = {"conf": 0, "retina_masks": True, "max_det": 9999, "verbose": False}
    theirs = import_ultralytics().YOLO(str(weights))(image[..., ::-1].copy(), **options)[0]
    assert len(found.instances) > 300
    assert found.instances.areas.tolist() == theirs.masks.data.sum((1, 2)).tolist()


@needs_yolo
def test_a_semantic_yolo_gives_its_own_map_and_a_detector_is_refused(predict, data, output, tmp_path):
    weights = save_yolo(tmp_path / "sem.pt", "yolo26n-sem.yaml", ["sky", "road", "car"])
    state = predict(model=str(weights))
    theirs = import_ultralytics().YOLO(str(weights))(data / "b.v2.png", verbose=False)[0]
    assert [one["name"] for one in state.results["classes"]] == ["sky", "road", "car"]
    np.testing.assert_array_equal(ids_in(output / "b.v2.png"), theirs.semantic_mask.data)
    detector = save_yolo(tmp_path / "boxes.pt", "yolov8n.yaml", ["cat"])
    assert "gives no masks" in predict(model=str(detector), overwrite=True).cause.message


def test_sam2_gives_what_transformers_gives_for_each_box_and_point(predict, data, output, tmp_path):
    folder, prompts = save_tiny_sam2(tmp_path / "sam2"), tmp_path / "prompts.json"
    table = {"b.v2.png": {"boxes": [[5, 8, 40, 30], None], "points": [None, [60, 20]], "classes": ["cat", "dog"]}}
    table |= {"a": {"boxes": [0, 0, 20, 20]}, "gone.png": {"points": [1, 1]}}
    prompts.write_text(json.dumps(table))
    options = {"model": str(folder), "prompts": prompts, "formats": "png,coco"}
    state = predict(**options)
    assert outcomes(state) == {"done": 2, "no_prompts": 1} and "gone.png" in state.warnings[0]

    coco, model = COCO(str(output / "coco.json")), load_sam2(folder)
    processor = sam2_processor(model.config)
    shown = [{"input_boxes": [[[5, 8, 40, 30]]]}, {"input_points": [[[[60, 20]]]], "input_labels": [[[1]]]}]
    for one, name, prompt in zip(coco.imgToAnns[2], ("cat", "dog"), shown, strict=True):
        inputs = processor(images=Image.open(data / "b.v2.png"), **prompt, return_tensors="pt")
        with torch.no_grad():
            logits = model(**inputs, multimask_output=False).pred_masks
        theirs = processor.post_process_masks(logits, inputs["original_sizes"])[0][0, 0].numpy()
        assert coco.cats[one["category_id"]]["name"] == name
        assert 0 < theirs.mean() < 1 and (coco.annToMask(one) == theirs).mean() > 0.995

    prompts.write_text(json.dumps(table | {"a": {"boxes": [0, 0, 30, 20]}}))
    assert "prompts was" in predict(**options).cause.message
    prompts.write_text(json.dumps(table | {"a": {"points": [500, 20]}}))
    assert "outside the 72x48 frame" in predict(**options, overwrite=True).cause.message
