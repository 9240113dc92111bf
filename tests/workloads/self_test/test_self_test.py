import pytest
import torch

from segtui.inference import tiling
from segtui.models import mask_filter
from segtui.models.sam2 import factored_tokens, memory_attention
from segtui.models.sam2.video import load_sam2_video
from segtui.models.semantic.objective import ClassObjective
from segtui.record.state.result import build_result
from segtui.report.summary import summary
from segtui.workloads.self_test import predict, ring, segment, session, track, train
from tests.tiny import tiny_sam2_config
from tests.tiny_semantic import tiny_dino
from tests.tiny_video import save_tiny_sam2_video


def test_it_passes_on_the_cpu_with_no_network_and_says_what_it_skipped(segtui, tmp_path):
    # The time limit is out of the way, as a slow machine would otherwise skip checks.
    done = segtui(
        "self-test", "--device=cpu", "--set=time_limit=1h", "--json", env={"HF_HUB_OFFLINE": "1"}, timeout=580
    )
    checks = {check["name"]: check for check in done.json["checks"]}
    made = {name for name, check in checks.items() if not check.get("skipped")}
    assert (done.code, [check for check in checks.values() if not check["passed"]]) == (0, [])
    assert made >= {"RAM", "segment in fp32", "track in fp32", "train learns", "predict in tiles", "ring", "hooks"}
    assert {"GPU memory", "GPU out of memory", "compile"} <= checks.keys() - made
    paths = ["segment", "track", "train", "predict with train's model", "predict", "ring"]
    assert [row["path"] for row in done.json["results"]["speed"]] == paths
    assert segtui("export", "last", "-o", tmp_path / "report.html").code == 0
    assert "Skipped: GPU out of memory" in (tmp_path / "report.html").read_text()


@pytest.fixture
def small(monkeypatch, tmp_path):
    """Tiny models, no timing and no 16 bits."""
    monkeypatch.setattr(segment, "sam2_config", lambda _: tiny_sam2_config())
    monkeypatch.setattr(track, "load_sam2_video", lambda *_, **__: load_sam2_video(save_tiny_sam2_video(tmp_path)))
    monkeypatch.setattr(train, "_backbone", tiny_dino)
    monkeypatch.setattr(train, "STEPS", 1)
    tiny = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    config = predict.SegformerConfig
    monkeypatch.setattr(predict, "SegformerConfig", lambda **given: config(**tiny, **given))
    monkeypatch.setattr(session.Session, "race", lambda *_: None)
    monkeypatch.setattr(session, "is_native", lambda *_: False)


FAULTS = {
    "segment in fp32": ("segment", factored_tokens, "_centred", lambda x: x),
    "segment's mask filter": ("segment", mask_filter, "STABILITY_OFFSET", 3.0),
    "track in fp32": ("track", memory_attention, "_rotate", lambda x, turns: x),
    "train in fp32": ("train", ClassObjective, "loss", lambda *given, loss=ClassObjective.loss: 1.01 * loss(*given)),
    "predict in tiles": ("predict", tiling.Axis, "fade", lambda axis, device: torch.ones(axis.overlap)),
}


@pytest.mark.parametrize("check", FAULTS)
def test_a_fault_in_a_fast_path_fails_its_check(run_workload, small, monkeypatch, check):
    part, *fault = FAULTS[check]
    monkeypatch.setattr(*fault)
    state = run_workload("self-test", only=[part])
    assert state.status == "failed"
    assert check in [each.name for each in state.checks if not each.passed]


def test_a_part_that_breaks_fails_alone(run_workload, monkeypatch):
    monkeypatch.setattr(ring, "check", lambda _: 1 / 0)
    state = run_workload("self-test", only=["ring", "out-of-memory"])
    text = " ".join(summary(build_result(state)).split())
    assert "FAILED ring: ZeroDivisionError" in text and "skipped GPU out of memory: It needs a CUDA device." in text
    assert (state.results["checks_failed"], state.results["checks_skipped"]) == (1, 1)


def test_checks_with_no_time_left_are_skipped_with_a_warning(run_workload, monkeypatch):
    monkeypatch.setattr("segtui.workloads.self_test.run.STARTING_SHARE", 0)
    state = run_workload("self-test")
    assert state.status == "ok" and all(check.skipped for check in state.checks) and len(state.checks) == 9
    assert "time ran out" in state.warnings[0]
