"""Mask2Former and its kin give what their own processors' post-processing gives."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import segtui
from segtui.data.rasters import header
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.inference import queries
from segtui.inference.frames import Frame
from segtui.inference.pixels import as_reader
from segtui.inference.predictor import open_predictor
from segtui.models.queries.things import things_of
from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.pretrained import BaseModel
from tests.tiny_queries import NAMES, save_tiny_queries

WIDE, UPRIGHT = (200, 305), (350, 195)


def photo(shape):
    blocks = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    return np.array(Image.fromarray(blocks).resize(shape[::-1], Image.Resampling.BICUBIC))


def predicted(folder, image, conf=0):
    read, shape = as_reader(image, None)
    predictor = open_predictor(str(folder), torch.device("cpu"), conf=conf)
    return predictor.predict(Frame(None, shape, read, Intensity())), [one.name for one in predictor.classes]


@torch.no_grad()
def their_outputs(model, processor, image, task=None):
    return model(**processor(images=image, return_tensors="pt", **{"task_inputs": [task]} if task else {}))


@pytest.mark.parametrize("kind", ["mask2former", "maskformer", "eomt", "eomt_dinov3"])
def test_objects_have_the_classes_scores_and_masks_of_the_processor(tmp_path, kind):
    model, processor = save_tiny_queries(folder := tmp_path / "pets-instance", kind)
    for shape in (WIDE, UPRIGHT):
        outputs, (found, names) = their_outputs(model, processor, photo(shape)), predicted(folder, photo(shape))
        (theirs,) = processor.post_process_instance_segmentation(outputs, threshold=0, target_sizes=[shape])
        rows = sorted(theirs["segments_info"], key=lambda row: (row["label_id"], row["score"]))
        ours = found.instances.take(np.lexsort((found.instances.scores, found.instances.class_ids)))
        assert names == ["background", *NAMES] and len(rows) > 1
        assert ours.class_ids.tolist() == [row["label_id"] + 1 for row in rows]
        assert ours.scores == pytest.approx([row["score"] for row in rows], abs=0.01)
        painted = np.full(shape, -1)
        for row, mask in sorted(zip(rows, ours.masks, strict=True), key=lambda pair: pair[0]["id"]):
            painted[mask.to_array()] = row["id"]
        # MaskFormer's processor enlarges its few pixels as blocks.
        assert (painted == theirs["segmentation"].numpy()).mean() > (0.85 if kind == "maskformer" else 0.98)
        assert found.instances.areas.sum() > (painted >= 0).sum() and len(np.unique(painted)) > 1
    between = found.instances.scores[:2].mean()
    assert len(predicted(folder, photo(shape), conf=between)[0].instances) == 1


@pytest.mark.parametrize(("kind", "name"), [("mask2former", "pets-semantic"), ("eomt", "windows")])
def test_a_semantic_model_gives_its_own_classes_and_no_objects(tmp_path, kind, name):
    model, processor = save_tiny_queries(folder := tmp_path / name, kind, windows=True)
    for shape in (WIDE, UPRIGHT):
        outputs, (found, names) = their_outputs(model, processor, photo(shape)), predicted(folder, photo(shape))
        (theirs,) = processor.post_process_semantic_segmentation(outputs, target_sizes=[shape])
        assert (names, found.instances) == (list(NAMES), None) and len(theirs.unique()) > 1
        assert (found.labels == theirs.numpy()).mean() > 0.999


def test_oneformer_is_told_each_task_and_its_stuff_has_a_class_but_no_objects(tmp_path):
    model, processor = save_tiny_queries(tmp_path, "oneformer")
    found, _ = predicted(tmp_path, image := photo(WIDE))
    outputs = their_outputs(model, processor, image, "semantic")
    (theirs,) = processor.post_process_semantic_segmentation(outputs, target_sizes=[WIDE])
    assert (found.labels == theirs.numpy() + 1).mean() > 0.999 and len(theirs.unique()) > 1

    # Its processor gives each pixel to one object, so the whole masks come from the outputs themselves.
    outputs, expected = their_outputs(model, processor, image, "instance"), []
    scores = outputs.class_queries_logits[0].softmax(1)[:, :-1]
    masks = functional.interpolate(outputs.masks_queries_logits, WIDE, mode="bilinear")[0] > 0
    for query, label in (scores >= scores.flatten().topk(6).values[-1]).nonzero().tolist():
        expected += [(scores[query, label].item(), label + 1, masks[query].numpy())] * (label != NAMES.index("grass"))
    expected = sorted((one for one in expected if one[2].any()), key=lambda one: -one[0])
    assert expected
    for one, (score, class_id, mask) in zip(found.instances, expected, strict=True):
        assert (one.score, one.class_id) == (pytest.approx(score, abs=1e-5), class_id)
        assert (one.mask.to_array() == mask).mean() > 0.999

    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        predicted(tmp_path, image)


def test_a_large_photo_is_shrunk_and_its_masks_are_made_in_strips(tmp_path, monkeypatch):
    save_tiny_queries(tmp_path, "eomt", ("cat", "background", "dog"), thing_ids=[0, 1, 2])
    (tmp_path / "preprocessor_config.json").unlink()
    whole, names = predicted(tmp_path, photo(WIDE))
    monkeypatch.setattr(queries, "MOST_PIXELS", whole.labels.size)
    monkeypatch.setattr(header, "_STRIP_PIXELS", 20_000)
    large, _ = predicted(tmp_path, photo(WIDE).repeat(3, 0).repeat(3, 1))
    assert names == ["background", "cat", "dog"] and set(whole.instances.class_ids) <= {1, 2}
    assert whole.instances and (whole.labels == large.labels[1::3, 1::3]).mean() > 0.999
    with pytest.raises(InputError, match="too narrow"):
        predicted(tmp_path, photo((2, 900)))


@pytest.mark.parametrize(
    ("name", "count", "other", "things"),
    [
        ("facebook/mask2former-swin-tiny-coco-instance", 80, "cat", 80),
        ("facebook/maskformer-swin-tiny-coco", 133, "sky-other-merged", 80),
        ("facebook/maskformer-swin-tiny-ade", 150, "sky", 0),
        ("/hub/models--tue-mps--ade20k_panoptic_eomt_large_640/snapshots/4d0a", 150, "LABEL_2", 100),
        ("facebook/mask2former-swin-tiny-cityscapes-panoptic", 19, "sky", 8),
        ("facebook/mask2former-swin-large-mapillary-vistas-panoptic", 65, "Sky", 37),
        ("/semantic/models/ade-semantic-tuned-for-instances", 2, "cell", 2),
        ("/models/best", 2, "skyscraper", 2),
    ],
)
def test_what_a_model_was_trained_for_is_told_by_its_name_and_classes(name, count, other, things, caplog):
    config = SimpleNamespace(num_labels=count, id2label={0: other}, model_type="mask2former")
    assert len(things_of(name, config, None)) == things
    assert ("is taken to tell objects apart" in caplog.text) == name.endswith("best")


@pytest.mark.parametrize("settings", [{}, {"thing_ids": [3]}, {"thing_ids": "all"}])
def test_a_panoptic_model_of_unknown_classes_must_say_which_are_objects(settings):
    with pytest.raises(InputError, match='"thing_ids"'):
        things_of("me/panoptic", SimpleNamespace(num_labels=3, id2label={}, model_type="eomt", **settings), None)


def test_it_predicts_and_is_evaluated_but_neither_trains_nor_exports(run_workload, tmp_path):
    save_tiny_queries(folder := tmp_path / "pets-panoptic", "mask2former", thing_ids=[0, 1])
    (images := tmp_path / "images").mkdir()
    Image.fromarray(image := photo((60, 90))).save(images / "a.png")
    found, _ = predicted(folder, image)
    options = {"model": str(folder), "data": images, "output": tmp_path / "out", "formats": "png,coco", "conf": 0}
    assert run_workload("predict", **options).status == "ok"
    written = json.loads((tmp_path / "out/coco.json").read_text())["annotations"]
    assert [one["area"] for one in written] == found.instances.areas.tolist() != []
    np.testing.assert_array_equal(segtui.load_model(folder, "cpu")(image), found.labels)
    scored = run_workload("evaluate", model=str(folder), images=images, masks=tmp_path / "out")
    assert (scored.status, scored.results["miou"]) == ("ok", 1)
    with pytest.raises(InputError, match="matching its queries"):
        BaseModel.find(str(folder), pretrained=True)
    with pytest.raises(InputError, match="but not export"):
        load_semantic(folder)
