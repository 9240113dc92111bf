import errno
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from segtui.data.images import is_predicted, read_image
from segtui.data.instances import Instances
from segtui.data.masks import read_mask
from segtui.data.overlay import object_overlay
from segtui.data.rle import RunMask
from segtui.errors import InputError, Stopped, UnavailableError
from segtui.inference.items import pipeline
from segtui.inference.items.provenance import Content
from segtui.models.sam2.automatic_masks import GridSegmenter
from tests.clip_datasets import HEIGHT, WIDTH, counts, save_picture
from tests.predictions import files_in, leftovers
from tests.tiny import save_tiny_sam2

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools.mask.decode


@pytest.fixture
def folders(tmp_path):
    for seed, name in enumerate(["a.png", "a.JPG", "sub/é b/a.png"]):
        save_picture(tmp_path / "in" / name, seed)
    return {"data": tmp_path / "in", "output": tmp_path / "out"}


def masks_in(path):
    return json.loads(path.read_text())["masks"]


def test_each_item_gets_coco_masks_an_id_png_and_an_overlay_in_a_mirrored_folder(segment, folders):
    state = segment(**folders, overlays=True)
    output = folders["output"]
    assert (state.status, counts(state.results)) == ("ok", {"done": 3})
    assert state.mean_fps / 2 < state.results["items_per_s"] <= state.mean_fps * 1.01  # it includes closing the last
    assert (state.progress.done, state.progress.total, len(state.previews)) == (3, 3, 3)
    assert files_in(output).keys() == {
        name + suffix
        for name in ("a.png", "a.JPG", "sub/é b/a.png")
        for suffix in (".masks.json", ".ids.png", ".overlay.jpg")
    }
    masks, ids = masks_in(output / "a.png.masks.json"), np.zeros((HEIGHT, WIDTH))
    assert len(masks) > 1
    assert [mask["score"] for mask in masks] == sorted((mask["score"] for mask in masks), reverse=True)
    for mask in sorted(masks, key=lambda mask: (-mask["area"], -mask["id"])):
        pixels = coco_mask.decode(mask["segmentation"])
        assert (mask["area"], mask["bbox"]) == (pixels.sum(), coco_mask.toBbox(mask["segmentation"]).tolist())
        ids[pixels > 0] = mask["id"]
    assert np.array_equal(read_mask(output / "a.png.ids.png"), ids)


def test_one_file_goes_to_the_runs_own_folder_by_default(segment, folders):
    state = segment(data=folders["data"] / "a.png", decoder="plain")
    assert masks_in(state.folder.artifacts / "masks/a.png.masks.json")
    assert state.results["decoder"] == "plain"


def test_min_area_frac_and_max_masks_keep_the_largest(segment, folders):
    def areas(**options):
        segment(**folders, overwrite=True, **options)
        return sorted(mask["area"] for mask in masks_in(folders["output"] / "a.png.masks.json"))

    every = areas()
    assert areas(max_masks=2) == every[-2:]
    assert areas(min_area_frac=(every[-1] - 0.5) / (WIDTH * HEIGHT)) == [area for area in every if area == every[-1]]
    assert areas(conf=1) == []


def test_a_rerun_does_only_what_is_left_and_never_takes_its_own_pictures_for_input(segment, folders):
    inside = {"data": folders["data"], "output": folders["data"], "overlays": True}
    assert counts(segment(**inside, limit=1).results) == {"done": 1}
    assert counts(segment(**inside).results) == {"done": 2, "skipped": 1}
    (folders["data"] / "a.png.ids.png").unlink()
    assert counts(segment(**inside).results) == {"done": 1, "skipped": 2}
    last = segment(**inside)
    assert (counts(last.results), last.results["items_per_s"], last.warnings) == ({"skipped": 3}, None, [])


def forget_receipts(output):
    """As earlier releases left a folder."""
    shutil.rmtree(output / ".segtui")


@pytest.mark.parametrize("receipts", [True, False])
def test_results_of_other_settings_are_kept_and_the_run_is_refused_until_overwrite(segment, folders, receipts):
    segment(**folders, limit=2)
    receipts or forget_receipts(folders["output"])
    before, new_image = files_in(folders["output"]), save_picture(folders["data"].with_name("new.png"))
    for data in (folders["data"], new_image):
        cause = segment(data=data, output=folders["output"], conf=0.1).cause
        assert "conf was 0.0, now 0.1" in cause.message and "overwrite=true" in cause.advice
    assert files_in(folders["output"]) == before
    redone = segment(**folders, conf=0.1, overwrite=True)
    assert (counts(redone.results), redone.warnings) == ({"done": 3}, [])
    assert counts(segment(resume=redone).results) == {"skipped": 3}


@pytest.mark.parametrize("receipts", [True, False])
def test_an_item_that_lacks_a_file_is_not_redone_with_other_settings_or_another_image(segment, folders, receipts):
    options, output = {**folders, "limit": 1, "overlays": True}, folders["output"]
    segment(**options)
    receipts or forget_receipts(output)
    (output / "a.JPG.ids.png").unlink()
    before, new_image = files_in(output), save_picture(folders["data"].with_name("new.png"))
    for data in (folders["data"], new_image):
        assert "conf was 0.0, now 0.1" in segment(**options | {"data": data, "conf": 0.1}).cause.message
    save_picture(folders["data"] / "a.JPG", seed=9)
    assert "another file of the same name" in segment(**options).cause.message
    assert files_in(output) == before


def test_a_checkpoint_retrained_in_place_is_refused_as_another_model(segment, folders, tmp_path):
    options = {**folders, "model": "mine", "weights_dir": save_tiny_sam2(tmp_path / "weights/mine").parent}
    assert counts(segment(**options).results) == {"done": 3}
    save_tiny_sam2(tmp_path / "weights/mine", seed=1)
    assert "model_digest was" in segment(**options).cause.message


def test_a_renamed_checkpoint_is_the_same_model(segment, folders, tiny, tmp_path):
    segment(**folders)
    renamed = shutil.copytree(tiny["model"], tmp_path / "renamed")
    assert counts(segment(**folders, model=str(renamed)).results) == {"skipped": 3}


def test_a_hub_model_is_known_by_its_revision(segment, folders, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    cached = tmp_path / "hub/models--some--sam2"

    def run(revision):
        shutil.copytree(tiny["model"], cached / "snapshots" / revision)
        (cached / "refs").mkdir(exist_ok=True)
        (cached / "refs/main").write_text(revision)
        return segment(**folders, model="some/sam2")

    assert counts(run("a" * 40).results) == {"done": 3}
    assert f"was some/sam2@{'a' * 12}, now some/sam2@{'b' * 12}" in run("b" * 40).cause.message
    forget_receipts(folders["output"])
    for path in folders["output"].rglob("*.masks.json"):  # earlier releases knew it by name alone
        path.write_text(path.read_text().replace(f'"some/sam2@{"a" * 12}"', "null"))
    assert counts(run("c" * 40).results) == {"skipped": 3}


def test_an_output_inside_the_output_may_have_other_settings_and_neither_passes_for_predicts(segment, folders):
    segment(data=folders["data"], output=folders["output"] / "trial", conf=0.1)
    assert counts(segment(**folders).results) == {"done": 3} and not is_predicted(folders["output"])


def test_files_reach_a_folder_that_lies_on_another_disk(segment, folders, monkeypatch):
    replace = Path.replace

    def within_one_disk(path, target):
        if "staging" in path.parts:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", within_one_disk)
    assert [counts(segment(**folders).results) for _ in range(2)] == [{"done": 3}, {"skipped": 3}]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_the_least_change_to_a_checkpoint_makes_it_another_model(segment, folders, tiny, tmp_path, name):
    path = shutil.copytree(tiny["model"], tmp_path / "mine") / name
    options = {**folders, "model": str(path.parent), "limit": 1}
    segment(**options)
    stored = bytearray(path.read_bytes())
    if name == "config.json":
        stored = stored.replace(b'"gelu"', b'"relu"')
    else:
        stored[-10_000] ^= 1
    path.write_bytes(stored)
    assert "overwrite=true" in segment(**options).cause.advice


def test_a_checkpoint_copied_without_what_its_links_point_to_is_bad_input(segment, folders, tmp_path):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/model.safetensors").symlink_to("../../blobs/0123")
    cause = segment(**folders, model=str(tmp_path / "copy")).cause
    assert cause.kind == "bad-input" and "model.safetensors cannot be read" in cause.message


def test_another_file_of_the_same_name_does_not_pass_for_done(segment, folders):
    segment(**folders)
    forget_receipts(folders["output"])
    save_picture(folders["data"] / "a.png", size=(300, 200))
    (folders["output"] / "a.JPG.masks.json").write_text("my notes")
    causes = {failure["item"]: failure["cause"] for failure in segment(**folders).results["failures"]}
    assert "a.JPG.masks.json is in the way" in causes["a.JPG"]
    assert "another file of the same name" in causes["a.png"]
    assert (folders["output"] / "a.JPG.masks.json").read_text() == "my notes"


def test_a_bad_item_is_recorded_the_rest_go_on_and_a_resume_retries_it(segment, folders):
    (folders["data"] / "0.png").write_text("not a picture")
    state = segment(**folders)
    assert (state.status, counts(state.results)) == ("failed", {"done": 3, "failed": 1})
    assert "0.png is not a readable image" in state.cause.message
    assert json.loads((state.folder.artifacts / "failures.jsonl").read_text())["item"] == "0.png"

    save_picture(folders["data"] / "0.png")
    resumed = segment(resume=state)
    assert (resumed.status, counts(resumed.results)) == ("ok", {"done": 1, "skipped": 3})
    assert not (state.folder.artifacts / "failures.jsonl").read_text()


def test_manifest_paths_from_elsewhere_are_written_inside_the_output(segment, folders, tmp_path):
    outside = [save_picture(tmp_path / folder / "a.png") for folder in ("x", "y")]
    (folders["data"] / "list.txt").write_text(f"../x/a.png\n{outside[1]}\nsub/e\u0301 b/a.png\n")
    state = segment(data=folders["data"] / "list.txt", output=folders["output"])
    assert counts(state.results) == {"done": 3}
    assert len(list(folders["output"].rglob("*.masks.json"))) == len(list(tmp_path.rglob("*.masks.json"))) == 3


def test_a_stop_saves_what_the_model_had_found(segment, folders, monkeypatch):
    calls, call = iter([True, True, False]), GridSegmenter.__call__

    def stopped_at_the_third(self, image):
        if not next(calls):
            raise Stopped
        return call(self, image)

    monkeypatch.setattr(GridSegmenter, "__call__", stopped_at_the_third)
    state = segment(**folders)
    assert (state.status, counts(state.results)) == ("stopped", {"done": 2})
    assert len(list(folders["output"].rglob("*.masks.json"))) == 2


def test_a_full_disk_ends_the_run_and_leaves_no_part_of_a_file(segment, folders, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    state = segment(**folders, limit=1)
    shutil.rmtree(folders["output"])
    monkeypatch.setattr(os, "fsync", full)
    (state.folder.artifacts / "failures.jsonl").symlink_to("on/the/full/disk")  # it cannot be written either
    cause = segment(resume=state).cause
    assert cause.kind == "disk-full" and "No space left" in cause.message
    assert not files_in(folders["output"]) and not leftovers(folders["output"])


def test_a_model_that_fails_on_everything_ends_the_run_early(segment, tmp_path, monkeypatch):
    for index in range(15):
        save_picture(tmp_path / f"{index}.png")
    monkeypatch.setattr(GridSegmenter, "__call__", lambda *_: 1 / 0)
    state = segment(data=tmp_path)
    assert (state.cause.kind, counts(state.results)) == ("exception", {"failed": 10})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shard": 2, "num_shards": 2}, InputError, "count from 0"),
        ({"manifest": "nothing.json"}, InputError, "nothing.json does not exist"),
        ({"label_tracks": True}, InputError, "needs a manifest"),
        ({"model": "FastSAM-s.pt"}, UnavailableError, "FastSAM-s.pt is not in"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_run(segment, folders, options, error, message):
    with pytest.raises(error, match=message):
        segment(**folders, **options)


def test_awkward_clips_give_three_named_failures_and_upright_masks(segment, test_data, tmp_path):
    clips = test_data / "awkward-clips"
    state = segment(data=clips, output=tmp_path)
    causes = {failure["item"]: failure["cause"] for failure in state.results["failures"]}
    assert list(causes) == ["audio-only.mp4", "empty.mp4", "truncated.mp4"]
    assert "no video stream" in causes["audio-only.mp4"]
    assert "0 bytes" in causes["empty.mp4"]
    assert "cut short" in causes["truncated.mp4"]
    assert state.results["done"] == len(list(clips.iterdir())) - 3
    for name in ("plain", "rotated-90", "rotated-180", "rotated-270"):
        ours, upright = (read_mask(tmp_path / f"{name}.{kind}.ids.png") for kind in ("mp4", "frame0.png"))
        assert ours.shape == read_image(clips / f"{name}.frame0.png").shape[:2]
        assert (ours == upright).mean() > 0.9


def save_plate(path, seed):
    """Uncompressed, so that every plate has the same size in bytes, and with the one date that archives give."""
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8)).save(path)
    os.utime(path, (0, 0))
    return path.parent


def test_a_result_belongs_to_the_content_of_its_image(segment, tmp_path, monkeypatch):
    first, output = save_plate(tmp_path / "one/001.tif", 1), tmp_path / "out"
    segment(data=first, output=output)
    assert counts(segment(data=shutil.copytree(first, tmp_path / "copy"), output=output).results) == {"skipped": 1}
    with monkeypatch.context() as patch:
        patch.setattr(Content, "_digest", lambda _: pytest.fail("an untouched image was read again"))
        assert counts(segment(data=first, output=output).results) == {"skipped": 1}
    for other in (save_plate(tmp_path / "two/001.tif", 2), save_plate(first / "001.tif", 3)):
        assert "another file of the same name" in segment(data=other, output=output).cause.message


def test_a_checkpoint_tuned_for_prompts_and_a_run_that_finds_nothing_are_warned_of(segment, folders, tmp_path):
    tuned = save_tiny_sam2(tmp_path / "tuned")
    (tuned / "training.json").write_text('{"prompt": "box"}')
    prompts, nothing = segment(**folders, model=str(tuned), conf=1).warnings
    assert "by a box prompt" in prompts and "segtui predict" in prompts
    assert "no masks in any of the 3 items" in nothing


def test_a_second_run_with_other_settings_is_refused_while_the_first_writes(segment, folders, monkeypatch):
    call, others = GridSegmenter.__call__, []

    def meanwhile(self, image):
        monkeypatch.setattr(GridSegmenter, "__call__", call)
        others.extend([segment(**folders, max_masks=2), segment(**folders, shard=1, num_shards=2)])
        return call(self, image)

    monkeypatch.setattr(GridSegmenter, "__call__", meanwhile)
    first = segment(**folders, shard=0, num_shards=2)
    assert [state.status for state in (first, *others)] == ["ok", "failed", "ok"]
    assert f"The run {first.id} is writing" in others[0].cause.message
    assert "max_masks was None, now 2" in others[0].cause.message


def test_a_huge_image_goes_alone_and_gets_a_smaller_overlay(segment, folders, monkeypatch):
    monkeypatch.setattr(pipeline, "LARGE_PIXELS", 100)
    monkeypatch.setattr(object_overlay, "__defaults__", (HEIGHT * WIDTH // 4,))
    assert counts(segment(**folders, overlays=True).results) == {"done": 3}
    assert read_mask(folders["output"] / "a.png.ids.png").shape == (HEIGHT, WIDTH)
    assert read_image(folders["output"] / "a.png.overlay.jpg").shape[:2] == (HEIGHT // 2, WIDTH // 2)


def test_masks_that_another_run_wrote_meanwhile_for_the_same_name_are_kept(segment, tmp_path, monkeypatch):
    call, output, others = GridSegmenter.__call__, tmp_path / "out", []

    def meanwhile(self, image):
        monkeypatch.setattr(GridSegmenter, "__call__", call)
        others.append(segment(data=save_plate(tmp_path / "two/001.tif", 2), output=output))
        return call(self, image)

    monkeypatch.setattr(GridSegmenter, "__call__", meanwhile)
    late = segment(data=save_plate(tmp_path / "one/001.tif", 1), output=output)
    assert f"The run {others[0].id} has meanwhile written masks for 001.tif" in late.cause.message
    assert counts(segment(data=tmp_path / "two", output=output).results) == {"skipped": 1}


def test_the_pictures_of_a_large_image_take_a_few_bytes_a_pixel(segment, tmp_path, monkeypatch):
    side = 4200
    Image.new("RGB", (side, side), "grey").save(tmp_path / "large.jpg")
    half = np.ones((side, side // 2), bool)
    masks = [RunMask.from_array(half, (0, left), (side, side)) for left in (0, side // 2)]
    halves = Instances.of_masks(masks, (side, side), scores=1.0)

    def found(self, image):
        tracemalloc.start()
        return halves

    monkeypatch.setattr(GridSegmenter, "__call__", found)
    try:
        state = segment(data=tmp_path / "large.jpg", output=tmp_path / "out", overlays=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (state.status, state.results["masks"]) == ("ok", 2)
    assert peak < 10 * side**2  # drawn in one piece, it takes over 30


@pytest.mark.parametrize("recorded", [True, False], ids=["with receipts", "without"])
@pytest.mark.parametrize("rerun", [{"overlays": True}, {"overwrite": True, "points_per_side": 1}])
def test_corrected_masks_outlive_any_rerun(segment, folders, rerun, recorded):
    segment(**folders)
    output = folders["output"]
    recorded or forget_receipts(output)
    Image.new("L", (WIDTH, HEIGHT), 7).save(output / "a.png.ids.png")
    listed = json.loads((output / "a.JPG.masks.json").read_text())
    (output / "a.JPG.masks.json").write_text(json.dumps(listed | {"masks": []}))
    corrected = {path: path.read_bytes() for path in (output / "a.png.ids.png", output / "a.JPG.masks.json")}
    state = segment(**folders, **rerun)
    assert state.status == "ok" and "edited are kept as they are: a.JPG." in state.warnings[0]
    assert len(files_in(output)) == (9 if "overlays" in rerun else 6)
    assert {path: path.read_bytes() for path in corrected} == corrected
    assert (output / "a.png.overlay.jpg").exists() == ("overlays" in rerun)
    assert counts(segment(**folders, **rerun | {"overwrite": False}).results) == {"skipped": 3}


def test_a_picture_of_ids_without_its_list_is_replaced_only_by_the_same_masks(segment, folders):
    segment(**folders)
    forget_receipts(folders["output"])
    for name in ("a.png", "a.JPG"):
        (folders["output"] / f"{name}.masks.json").unlink()
    Image.new("L", (WIDTH, HEIGHT), 7).save(folders["output"] / "a.png.ids.png")
    state = segment(**folders)
    assert counts(state.results) == {"done": 1, "skipped": 1, "failed": 1} and "in the way" in state.cause.message
    assert np.unique(Image.open(folders["output"] / "a.png.ids.png")) == [7]


def test_a_list_that_an_edit_has_broken_is_kept_and_one_that_was_only_reformatted_is_done(segment, folders):
    segment(**folders)
    forget_receipts(folders["output"])
    broken, indented = (folders["output"] / f"{name}.masks.json" for name in ("a.png", "a.JPG"))
    broken.write_text(text := broken.read_text().replace("}\n]", "},\n]"))
    indented.write_text(json.dumps(json.loads(indented.read_text()), indent=2))
    state = segment(**folders, overlays=True)
    assert (state.status, broken.read_text()) == (
        "ok",
        text,
    ) and "they are: a.png.ids.png, a.png.masks.json." in state.warnings[0]


def test_corrected_ids_get_no_list_of_other_masks_and_their_overlay_shows_them(segment, folders):
    segment(**folders, limit=1, overlays=True)
    output, before = folders["output"], files_in(folders["output"])
    Image.new("L", (WIDTH, HEIGHT), 0).save(output / "a.JPG.ids.png")
    (output / "a.JPG.masks.json").unlink()
    assert "a.JPG.ids.png" in segment(**folders, limit=1).warnings[0]
    after = files_in(output)
    assert after.keys() == {"a.JPG.ids.png", "a.JPG.overlay.jpg"} and not read_mask(output / "a.JPG.ids.png").any()
    assert after["a.JPG.overlay.jpg"] != before["a.JPG.overlay.jpg"]
