import gc
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from segtui.config.workload import Variant
from segtui.data.masks import PALETTE, read_mask, write_id_png
from segtui.data.video import read_frames
from segtui.models import compiler
from segtui.models.sam2.video import Sam2Tracker
from segtui.report.comparison.build import compare_runs
from segtui.report.comparison.table import tabulate
from segtui.review.index import read_review
from segtui.tracking.compile_review import review
from segtui.workloads.track import rounds
from tests.tiny_video import save_tiny_sam2_video, save_tiny_sam3

CIRCLES = {"width": 96, "height": 64, "radius": 8, "speed": 3, "num_objects": 2}


@pytest.fixture(scope="module")
def sam2(tmp_path_factory):
    return str(save_tiny_sam2_video(tmp_path_factory.mktemp("sam2")))


@pytest.fixture(scope="module")
def sam3(tmp_path_factory):
    return str(save_tiny_sam3(tmp_path_factory.mktemp("sam3")))


@pytest.fixture
def traced_only(monkeypatch):
    """Dynamo's tracing, guards and recompiles are real. Only the slow C++ step is left out."""
    torch.compiler.reset()
    monkeypatch.setattr(compiler, "BACKEND", "eager")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", compiler.default_compile_cache())


def results_of(state):
    assert state.status == "ok", state.cause
    return state.results


def mask_files(results):
    return sorted(Path(results["masks"]).iterdir())


def test_circles_give_speed_iou_davis_masks_and_previews(run_workload, sam2):
    state = run_workload("track", model=sam2, frames=6, rounds=2, **CIRCLES)
    results = results_of(state)
    assert (results["objects"], results["frames"], results["scored_frames"]) == (2, 6, 5)
    assert results["fps_interval"][0] <= results["fps"] <= results["fps_interval"][1]
    assert 0 < results["frame_ms"]["median"] <= results["frame_ms"]["p95"]
    assert 0 <= results["mean_iou"] < 0.5  # the weights are random
    assert [file.name for file in mask_files(results)] == [f"0000{index}.png" for index in range(6)]
    with Image.open(mask_files(results)[-1]) as mask:
        assert (mask.mode, mask.size, mask.getpalette()[:9]) == ("P", (96, 64), PALETTE[:3].ravel().tolist())
    assert state.previews
    assert {"fps", "frame_ms", "iou"} <= set(state.series_names)
    frames = read_review(state.folder.artifacts).images
    assert sorted(frame.name for frame in frames if frame.copy) == [f"0000{index}" for index in range(1, 6)]


def test_a_mask_on_a_white_background_is_pointed_out(run_workload, sam2, tmp_path):
    picture = Image.new("L", (96, 64), 255)
    picture.paste(0, (20, 20, 40, 40))
    picture.save(tmp_path / "first.png")
    (tmp_path / "frames").mkdir()
    picture.save(tmp_path / "frames" / "0.png")
    state = run_workload("track", model=sam2, video=str(tmp_path / "frames"), mask=str(tmp_path / "first.png"))
    assert any("invert the mask" in text for text in state.warnings)


def test_a_mask_keeps_its_ids_and_a_folder_its_names(run_workload, sam2, tmp_path):
    (tmp_path / "frames").mkdir()
    for name in ("shot 9", "shot 10", "shot 11"):
        Image.new("RGB", (60, 40), "grey").save(tmp_path / "frames" / f"{name}.jpg")
    ids = np.zeros((40, 60), int)
    ids[4:20, 4:20], ids[20:36, 30:56] = 3, 8
    write_id_png(tmp_path / "first.png", ids)
    options = {"video": str(tmp_path / "frames"), "mask": str(tmp_path / "first.png"), "frames": 2}
    results = results_of(run_workload("track", model=sam2, **options))
    assert {file.stem for file in mask_files(results)} == {"shot 9", "shot 10"}
    assert (read_mask(Path(results["masks"]) / "shot 9.png") == ids).mean() > 0.99
    assert results["mean_iou"] is None


@pytest.mark.parametrize(("name", "shape"), [("rotated-90.mp4", (320, 180)), ("odd-size.mkv", (181, 321))])
def test_awkward_clips_give_upright_masks_and_an_overlay_video(run_workload, sam2, test_data, name, shape):
    video = str(test_data / "awkward-clips" / name)
    state = run_workload("track", model=sam2, video=video, boxes="10,10,400,100", overlay=True, warmup_rounds=0)
    assert [read_mask(file).shape for file in mask_files(results_of(state))] == [shape] * 12
    shown = [frame.shape[:2] for frame in read_frames(state.folder.artifacts / "overlay.mp4")]
    assert shown == [(shape[0] + shape[0] % 2, shape[1] + shape[1] % 2)] * 12


def test_a_bad_frame_ends_the_run_but_keeps_the_masks_before_it(run_workload, sam2, tmp_path):
    for index in range(4):
        Image.new("RGB", (32, 32)).save(tmp_path / f"{index}.png")
    (tmp_path / "4.png").write_text("not a picture")
    state = run_workload("track", model=sam2, video=str(tmp_path), points="5,5", overlay=True)
    assert state.cause.kind == "bad-input" and "4.png" in state.cause.message
    assert len(mask_files(state.results)) == len(list(read_frames(state.folder.artifacts / "overlay.mp4"))) == 4


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("sam2", {"points": "500,10"}, "outside the 96x64 frame"),
        ("sam2", {"boxes": "0.1,0.1,0.9,0.9"}, "covers next to nothing"),
        ("sam2", {"text": "cat"}, "text is for SAM3"),
        ("sam3", {"points": "5,5"}, "points is for SAM2"),
    ],
)
def test_prompts_that_cannot_work_are_refused(run_workload, request, family, options, cause):
    state = run_workload("track", model=request.getfixturevalue(family), **CIRCLES, **options)
    assert state.cause.kind == "bad-input" and cause in state.cause.message


def test_sam3_finds_labels_and_writes_a_mask_for_every_frame(run_workload, sam3):
    options = {"text": "ball, dot", "frames": 8, "warmup": "full", "max_objects": 4}
    results = results_of(run_workload("sam3-track", preset=True, model=sam3, **options, **CIRCLES))
    assert len(mask_files(results)) == results["scored_frames"] == 8
    assert set(results["labels"].values()) == {"ball", "dot"}
    assert set(np.unique(read_mask(mask_files(results)[-1]))) - {0} <= set(map(int, results["labels"]))


@pytest.mark.parametrize("family", ["sam2", "sam3"])
def test_bf16_tracks_too(run_workload, request, family):
    options = {"model": request.getfixturevalue(family), "frames": 6, "warmup_rounds": 0, **CIRCLES}
    results = results_of(run_workload("track", precision="BF16", **options))
    assert results["precision"] == "bf16" and read_mask(mask_files(results)[-1]).any()


def test_sam3_warns_when_its_tracker_never_ran(run_workload, sam3):
    state = run_workload("track", model=sam3, frames=2, min_score=1, **CIRCLES)
    assert (results_of(state)["objects"], state.results["mean_iou"]) == (0, 0)
    assert "tracker never ran" in str(state.warnings)


@pytest.mark.parametrize("family", ["sam2", "sam3"])
def test_latency_is_split_for_each_k(run_workload, request, family):
    state = run_workload("frame-latency", model=request.getfixturevalue(family), frames=3, warmup_frames=1, **CIRCLES)
    results = results_of(state)
    for k in ("k1", "k3"):
        parts = {name: results[f"{k}_{name}"] for name in ("total_ms", "encode_ms", "prompts_ms")}
        assert all(0 < part["min"] <= part["median"] <= part["p95"] for part in parts.values())
        assert parts["total_ms"]["min"] >= parts["encode_ms"]["min"] + parts["prompts_ms"]["min"] - 1e-6
    assert results["frame_ms"] == results["k3_total_ms"]
    assert len(mask_files(results)) == 3


def test_latency_encodes_once_a_request_and_keeps_nothing(run_workload, sam2, test_data, monkeypatch):
    calls, alive = [], []
    encode, answer = Sam2Tracker.encode, Sam2Tracker.answer

    def counted_encode(self, pixels):
        calls.append(0)
        if len(calls) in (8, 28):
            gc.collect()
            alive.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
        return encode(self, pixels)

    def counted_answer(self, encoded, prompt):
        calls[-1] += 1
        return answer(self, encoded, prompt)

    monkeypatch.setattr(Sam2Tracker, "encode", counted_encode)
    monkeypatch.setattr(Sam2Tracker, "answer", counted_answer)
    results_of(run_workload("frame-latency", model=sam2, video=str(test_data / "awkward-clips" / "plain.mp4")))
    assert calls == [3] * 5 + [1, 3] * 12
    assert alive[0] == alive[1]


def test_latency_fails_when_it_compiled_while_timing(run_workload, sam2, traced_only):
    options = {"model": sam2, "compile": True, "frames": 2, **CIRCLES}
    cold = run_workload("frame-latency", warmup_frames=0, **options)
    assert cold.status == "failed" and "during timing" in cold.cause.message
    torch.compiler.reset()
    account = results_of(run_workload("frame-latency", warmup_frames=1, **options))["compile"]
    assert (account["recompiles"], account["compiled"]) == (0, ["encoder", "mask decoder"])


def compared(*states):
    comparison = compare_runs([state.folder for state in states])
    table = tabulate(comparison)
    return comparison["rows"][1], " ".join([*table.header, *table.notes])


def test_a_clean_compile_gets_its_speed_up_unless_masks_disagree(run_workload, sam2, traced_only, tmp_path):
    options = {"model": sam2, "frames": 20, "warmup_frames": 2, **CIRCLES}
    eager, compiled = run_workload("track", **options), run_workload("track", compile=True, **options)
    parts = ["encoder", "mask decoder", "memory attention", "memory encoder"]
    assert results_of(compiled)["compile"]["compiled"] == parts
    row, text = compared(eager, compiled)
    assert row["ratio"] > 0 and row["withheld"] is None
    assert (row["figures"]["recompiles"], row["figures"]["graph_breaks"]) == (0, 0)
    assert row["figures"]["mask_agreement"] > 0.99
    assert all(title in text for title in ("latency", "graph breaks", "payback frames", "mask agreement"))

    copy = type(compiled.folder)(shutil.copytree(compiled.folder.path, tmp_path / compiled.folder.id))
    for file in (copy.artifacts / "masks").iterdir():
        write_id_png(file, np.roll(read_mask(file), 9, axis=1))
    row = compare_runs([eager.folder, copy])["rows"][1]
    assert row["ratio"] is None and "masks disagree" in row["withheld"]


def test_a_recompile_during_timing_withholds_the_speed_up(run_workload, sam2, traced_only):
    options = {"model": sam2, "frames": 3, "warmup_frames": 1, **CIRCLES}  # too short to reach memory attention
    row, text = compared(run_workload("track", **options), run_workload("track", compile=True, **options))
    assert row["ratio"] is row["verdict"] is row["figures"]["payback_frames"] is None
    assert "speed-up withheld. It recompiled 2 times during timing (memory attention)" in text


def test_with_cuda_graphs_the_prompted_frame_is_warmed_up_twice(run_workload, sam2, monkeypatch):
    watching, seen, step = compiler.Compiler(None, torch.device("cpu")), [], Sam2Tracker.step
    watching.cuda_graphs = True
    monkeypatch.setattr(rounds, "compiler_for", lambda *_: watching)
    monkeypatch.setattr(Sam2Tracker, "step", lambda self, pixels: seen.append(self._frame) or step(self, pixels))
    results_of(run_workload("track", model=sam2, frames=3, warmup_frames=2, boxes="5,5,40,40", **CIRCLES))
    assert seen == [0, 1, 0, 1, 0, 1, 2]


def test_a_silent_fall_back_to_eager_withholds_the_speed_up(run_workload, sam2, traced_only, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    options = {"model": sam2, "frames": 3, **CIRCLES}
    row, _ = compared(run_workload("track", **options), run_workload("track", compile=True, **options))
    assert row["ratio"] is None and "fell back to eager" in row["withheld"]


@pytest.mark.parametrize(("speeds", "payback"), [([20, 20], 600), ([9, 20], "unclear"), ([8, 9], "never")])
def test_payback_is_stated_only_when_compiling_clearly_won(tmp_path, speeds, payback):
    (tmp_path / "artifacts" / "masks").mkdir(parents=True)
    write_id_png(tmp_path / "artifacts" / "masks" / "0.png", np.ones((2, 2)))
    clean = {"graph_breaks": 0, "recompiles": 0, "fell_back": [], "cuda_graphs_skipped": None}

    def run(fps, account=None):
        results = {"fps": fps, "frame_ms": {"median": 1, "p95": 1}, "masks": "masks", "compile": account}
        return {"dir": str(tmp_path), "results": results}

    accounts = [clean | {"seconds": 29.99, "cache": "cold"}, clean | {"seconds": 4, "cache": "warm"}]
    eager = Variant("eager", {"compile": False}, [run(10), run(10)])
    figures = review([eager, Variant("compiled", {"compile": True}, list(map(run, speeds, accounts)))]).figures[1]
    assert (figures["payback_frames"], figures["compile_cache"], figures["cached_compile_s"]) == (payback, "cold", 4)


def test_the_ab_exits_3_before_any_run_without_a_cpp_compiler(segtui):
    done = segtui("--preset", "compile-ab", env={"CXX": "no-such-g++"})
    assert done.code == 3
    assert "C++ compiler" in done.err and "apt install g++" in done.err


@pytest.mark.gpu
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("family", ["sam2", "sam3"])
@pytest.mark.parametrize("workload", ["track", "frame-latency"])
def test_cuda_compiles_every_part_in_bf16_without_recompiling(run_workload, request, family, workload):
    torch.compiler.reset()
    options = {"model": request.getfixturevalue(family), "frames": 24, **CIRCLES}
    options |= {"warmup": "full"} if workload == "track" else {}
    results = results_of(run_workload(workload, device="cuda", compile=True, compile_mode="reduce-overhead", **options))
    assert results["precision"] == "bf16"
    assert (results["compile"]["recompiles"], results["compile"]["fell_back"]) == (0, [])


@pytest.mark.weights
def test_real_weights_follow_the_black_swan(run_workload, test_data):
    swan = test_data / "blackswan"
    paths = {"video": swan / "frames", "mask": swan / "masks" / "00000.png", "truth": swan / "masks"}
    options = {name: str(path) for name, path in paths.items()}
    state = run_workload("sam2-track", preset=True, frames=4, image_size=512, warmup_rounds=0, **options)
    assert results_of(state)["mean_iou"] > 0.93


def test_a_resume_on_a_shortened_video_leaves_no_masks_of_the_old_one(run_workload, sam2, tmp_path):
    for index in range(3):
        Image.new("RGB", (96, 64), (80 * index, 0, 0)).save(tmp_path / f"{index}.png")
    first = run_workload("track", model=sam2, video=str(tmp_path), points="5,5", warmup_rounds=0)
    (tmp_path / "2.png").unlink()
    assert [file.name for file in mask_files(results_of(run_workload("track", resume=first)))] == ["0.png", "1.png"]
