import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from transformers import SegformerImageProcessor

from segtui.errors import InputError, Stopped
from segtui.inference.items.receipts import STAGING
from segtui.inference.semantic import SemanticPredictor
from tests.predictions import files_in, ids_in, leftovers, outcomes, save_model, save_scene
from tests.tiny_semantic import save_tiny_segformer

EVERY = "png,coco,yolo,labelme,overlays"


@pytest.fixture
def retrained(tmp_path):
    return str(save_model(tmp_path / "other/checkpoint", seed=1))


def test_a_rerun_does_what_is_left_and_with_nothing_left_loads_no_model(predict, output, monkeypatch):
    assert outcomes(predict(limit=1)) == {"done": 1}
    assert outcomes(predict()) == {"done": 2, "skipped": 1}
    (output / "a.png").unlink()
    assert outcomes(predict()) == {"done": 1, "skipped": 2}
    assert outcomes(predict(formats="coco")) == {"done": 3}
    monkeypatch.setattr(SemanticPredictor, "__init__", lambda *_: pytest.fail("the model was loaded"))
    last = predict(formats="png,coco")
    assert (last.status, outcomes(last), last.warnings) == ("ok", {"skipped": 3}, [])
    assert len(last.results["most_uncertain"]) == 3


def test_shards_together_write_what_one_run_writes(predict, output, tmp_path):
    predict(formats=EVERY, output=tmp_path / "whole")
    assert [outcomes(predict(formats=EVERY, shard=shard, num_shards=2))["done"] for shard in (1, 0)] == [1, 2]
    assert files_in(output) == files_in(tmp_path / "whole")


def test_another_models_masks_are_kept_and_the_run_is_refused_until_overwrite(
    predict, retrained, checkpoint, output, tmp_path
):
    predict(formats=EVERY)
    before = files_in(output)
    assert predict(model=str(shutil.copytree(checkpoint, tmp_path / "moved"))).warnings == []
    state = predict(model=retrained)
    assert (state.cause.kind, files_in(output), "most_uncertain" in state.results) == ("bad-input", before, False)
    assert "model was" in state.cause.message and "overwrite=true" in state.cause.advice
    redone = predict(model=retrained, overwrite=True)
    assert (outcomes(redone), outcomes(predict(resume=redone))) == ({"done": 3}, {"skipped": 3})
    predict(model=retrained, formats=EVERY, output=tmp_path / "fresh")
    assert files_in(output) == files_in(tmp_path / "fresh") != before


def test_a_format_is_not_added_from_another_model_but_an_emptied_folder_is_filled(predict, retrained, output):
    predict()
    assert "model was" in predict(model=retrained, formats="png,coco").cause.message
    for name in files_in(output):
        (output / name).unlink()
    assert outcomes(predict(model=retrained, formats="png,coco")) == {"done": 3}


def test_masks_whose_overlays_were_deleted_are_not_replaced_by_another_models(predict, retrained, output):
    predict(formats="png,overlays")
    shutil.rmtree(output / "overlays")
    before = files_in(output)
    assert outcomes(state := predict(model=retrained, formats="png,overlays")) == {} and files_in(output) == before
    assert "model was" in state.cause.message


def test_an_item_whose_files_were_deleted_is_done_again_for_the_coco_file(predict, output):
    predict(formats="png,coco")
    (output / "a.png").unlink()
    assert outcomes(predict(formats="coco")) == {"done": 1, "skipped": 2}
    assert len(json.loads((output / "coco.json").read_text())["images"]) == 3


def test_another_model_adds_no_masks_to_a_folder_even_for_other_images(predict, retrained, output, tmp_path):
    predict(limit=1)
    assert "model was" in predict(model=retrained, data=save_scene(tmp_path / "z.png")).cause.message
    assert not (output / "z.png").exists()


def test_another_image_of_the_same_name_size_and_date_is_not_done(predict, tmp_path, output):
    plates = [save_scene(tmp_path / f"plate{seed}/001.bmp", seed) for seed in range(2)]
    for plate in plates:
        os.utime(plate, (0, 0))
    predict(data=plates[0])
    first = ids_in(output / "001.png")
    assert "another file of the same name" in predict(data=plates[1]).cause.message
    assert outcomes(predict(data=plates[1], overwrite=True)) == {"done": 1}
    assert (ids_in(output / "001.png") != first).any()


def test_corrected_files_outlive_overwrite(predict, retrained, output):
    predict(formats="png,labelme")
    corrected = json.dumps(json.loads((output / "labelme/a.json").read_text()) | {"shapes": []})
    (output / "labelme/a.json").write_text(corrected)
    save_scene(output / "b.v2.png")
    before = files_in(output)
    for _ in range(2):
        state = predict(model=retrained, formats="png,labelme", overwrite=True)
        assert (state.status, outcomes(state)) == ("ok", {"done": 3})
        assert state.warnings == ["Files that were edited are kept as they are: labelme/a.json, b.v2.png."]
    unchanged = {name for name, content in files_in(output).items() if content == before[name]}
    unchanged -= {"classes.json", "labelme/classes.json"}
    assert unchanged == {"labelme/a.json", "b.v2.png", "labelme/a.jpg", "labelme/b.v2.png", "labelme/sub/é c.png"}


def test_files_of_others_are_never_replaced(predict, data, output):
    predict(data=save_scene(data.with_name("first.png")))
    mine, image = save_scene(output / "a.png").read_bytes(), (data / "b.v2.png").read_bytes()
    state = predict(overwrite=True)
    assert (outcomes(state), (output / "a.png").read_bytes()) == ({"done": 2, "failed": 1}, mine)
    assert "a.png is in the way" in state.cause.message
    (output / "coco.json").write_text("{}")
    assert "coco.json is in the way" in predict(formats="coco").cause.message
    assert "is in the way" in predict(data=data / "b.v2.png", output=data, overwrite=True).cause.message
    assert (data / "b.v2.png").read_bytes() == image
    with pytest.raises(InputError, match="the folder of images itself"):
        predict(output=data)


def test_a_file_that_appears_while_the_model_runs_is_not_replaced(predict, output, monkeypatch):
    call = SemanticPredictor.predict

    def meanwhile(*arguments, **options):
        (output / "a.png").write_text("mine")
        return call(*arguments, **options)

    monkeypatch.setattr(SemanticPredictor, "predict", meanwhile)
    assert (outcomes(predict(limit=1)), (output / "a.png").read_text()) == ({"failed": 1}, "mine")


def test_an_output_inside_the_data_is_not_taken_for_input(predict, data):
    predict(output=data / "predicted", formats=EVERY)
    assert outcomes(predict(output=data / "predicted", formats=EVERY)) == {"skipped": 3}


def test_images_that_differ_only_in_suffix_get_masks_of_their_own(predict, data, output):
    save_scene(data / "a.png", 5)
    state = predict()
    assert outcomes(state) == {"done": 4} and "a.jpg, a.png" in state.warnings[0]
    assert (ids_in(output / "a.jpg.png") != ids_in(output / "a.png.png")).any()


def test_a_bad_item_fails_alone_and_a_resume_retries_it(predict, data):
    (data / "0.png").write_text("not a picture")
    state = predict(formats="coco")
    assert (state.status, outcomes(state)) == ("failed", {"done": 3, "failed": 1})
    assert "0.png is not a readable image" in state.cause.message
    save_scene(data / "0.png")
    assert outcomes(predict(resume=state)) == {"done": 1, "skipped": 3}


def test_a_manifest_lists_the_items(predict, data, output):
    (data / "list.txt").write_text("a.jpg\n./sub/../a.jpg\nmissing.png\n")
    state = predict(data=data / "list.txt")
    assert (outcomes(state), set(files_in(output))) == (
        {"done": 1, "failed": 1},
        {"a.png", "uncertainty.csv", "classes.json"},
    )
    assert "missing.png does not exist" in state.cause.message


def test_a_stop_keeps_whole_items_and_nothing_else(predict, output, monkeypatch):
    calls, call = iter([True, False]), SemanticPredictor.predict

    def stopped_at_the_second(*arguments, **options):
        if not next(calls, True):
            raise Stopped
        return call(*arguments, **options)

    monkeypatch.setattr(SemanticPredictor, "predict", stopped_at_the_second)
    state = predict()
    assert (state.status, set(files_in(output)), leftovers(output)) == ("stopped", {"a.png"}, [])
    assert outcomes(predict(resume=state)) == {"done": 2, "skipped": 1}


@pytest.mark.parametrize("moves", range(1, 4))
def test_an_overwrite_cut_short_at_any_file_is_mended_by_a_rerun(
    predict, retrained, output, tmp_path, moves, monkeypatch
):
    options, left, replace = {"formats": "png,overlays", "limit": 1}, iter(range(1, moves)), Path.replace
    predict(**options)

    def until_full(path, target):
        if STAGING not in target.parts and target.is_relative_to(output) and not next(left, None):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", until_full)
        assert predict(**options, model=retrained, overwrite=True).cause.kind == "disk-full"
    assert outcomes(predict(**options, model=retrained)) == {"done": 1}
    predict(**options, model=retrained, output=tmp_path / "fresh")
    assert files_in(output) == files_in(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formats": "png,cocoa"}, 'Did you mean "coco"'),
        ({"formats": ""}, "names no format"),
        ({"conf": 0.5}, "conf is for models that find objects"),
        ({"model": "facebook/sam2.1-hiera-tiny"}, "must be shown each object"),
        ({"model": "abc123"}, 'no run "abc123"'),
        ({"model": "last"}, "No run has trained a model"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_run(predict, options, message):
    with pytest.raises(InputError, match=message):
        predict(**options)


def test_a_folder_with_some_of_the_users_own_masks_is_refused_as_the_output(predict, output):
    save_scene(output / "a.png")
    assert "images that predict did not write" in predict().cause.message and len([*output.iterdir()]) == 1


def test_a_published_models_masks_from_before_it_got_its_processors_input_are_not_kept(predict, output, tmp_path):
    SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(save_tiny_segformer(tmp_path / "hub"))
    predict(model=str(tmp_path / "hub"), limit=1)
    (receipt,) = output.rglob("a.jpg.receipt")
    receipt.write_text(receipt.read_text().replace('"input"', '"unknown"'))
    assert "input was None" in predict(model=str(tmp_path / "hub")).cause.message


def test_a_folder_of_photos_is_refused_as_the_output(predict, data):
    state = predict(output=data / "sub")
    assert (state.status, files_in(data / "sub").keys()) == ("failed", {"é c.png"})
    assert f"such as {data / 'sub/predicted'}" in state.cause.advice and outcomes(predict()) == {"done": 3}


def test_photos_that_lie_among_masks_are_not_hidden(predict, data):
    predict(output=data / "predicted", formats=EVERY)
    save_scene(data / "predicted/later.jpg")
    assert outcomes(predict()) == {"done": 4}


def test_a_photo_named_like_a_class_file_keeps_its_suffix_and_reads_back(predict, run_workload, data, output):
    save_scene(data / "classes.jpg", 4), save_scene(data / "sub/Labels.png", 5)
    assert outcomes(state := predict(formats=EVERY)) == {"done": 5} and state.status == "ok"
    assert {"classes.png", "labelme/classes.jpg.json", "yolo/labels/sub/Labels.png.txt"} <= files_in(output).keys()
    assert [run_workload("check-data", data=output / kind).results["images"] for kind in ("labelme", "yolo")] == [5, 5]


def test_objects_in_a_style_of_their_own_can_be_added_to_plain_masks(predict):
    predict(formats="png,overlays")
    assert outcomes(predict(formats="labelme", simplify=1.5)) == {"done": 3}
    assert "simplify was 1.5" in predict(formats="labelme").cause.message
