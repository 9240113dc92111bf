import json
import shutil

import numpy as np
import pytest
from PIL import Image

from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.metrics.agreement import Agreement, agreement
from segtui.models import precision
from segtui.models.sam2.automatic_masks import GridSegmenter
from segtui.workloads.segment.options import SegmentOptions, preflight


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "cpu_computes_in", lambda _: True)
    (tmp_path / "in").mkdir()
    for seed in range(2):
        blocks = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
        Image.fromarray(blocks.repeat(16, 0).repeat(16, 1)).save(tmp_path / "in" / f"{seed}.png")
    return {"data": str(tmp_path / "in"), "output": str(tmp_path / "out")}


def stored(tmp_path):
    return json.loads((tmp_path / "out/0.png.masks.json").read_text())


@pytest.mark.parametrize(("device", "asked"), [("cpu", "bf16"), pytest.param("cuda", "auto", marks=pytest.mark.gpu)])
def test_16_bits_are_recorded_and_compared_with_fp32(segment, files, tmp_path, device, asked):
    results = segment(**files, device=device, precision=asked, compare_fp32=1).results
    compared = results["fp32_comparison"]
    assert (results["precision"], stored(tmp_path)["settings"]["precision"]) == ("bf16", "bf16")
    assert (compared["images"], compared["masks"]) == (1, len(stored(tmp_path)["masks"]))
    assert results["fp32_agreement"] > 0.5 and 0.9 < compared["iou"] < 1


def test_masks_unlike_those_of_fp32_are_warned_of(segment, files, monkeypatch):
    monkeypatch.setattr(GridSegmenter, "in_fp32", lambda _: lambda frame: Instances.of_masks([], frame.shape[:2]))
    state = segment(**files, precision="bf16")
    assert state.results["fp32_agreement"] == 0 and "precision=fp32" in state.warnings[0]


def test_a_rerun_minds_only_a_precision_that_is_asked_for_by_name(segment, files, tmp_path):
    def refused(asked):
        state = segment(**files, precision=asked)
        return "precision was" in state.cause.message if state.status == "failed" else state.results["skipped"] != 2

    segment(**files, precision="bf16")
    assert [refused(asked) for asked in ("auto", "bf16", "fp32")] == [False, False, True]

    assert "fp32_agreement" not in segment(**files, overwrite=True).results
    shutil.rmtree(tmp_path / "out/.segtui")
    for path in (tmp_path / "out").glob("*.json"):  # as the first release wrote them
        text = path.read_text()
        assert ', "precision": "fp32"' in text
        path.write_text(text.replace(', "precision": "fp32"', ""))
    assert [refused(asked) for asked in ("auto", "bf16", "fp32")] == [False, True, False]


def test_a_cpu_without_bf16_refuses_it(segment, files, monkeypatch):
    monkeypatch.setattr(precision, "cpu_computes_in", lambda _: False)
    state = segment(**files, precision="bf16")
    assert state.status == "unavailable" and "no bf16 instructions" in state.cause.message


@pytest.mark.parametrize("option", [{"precision": "bf16"}, {"compile": True}])
def test_an_ultralytics_model_refuses_both_options(tmp_path, option):
    (tmp_path / "FastSAM-s.pt").write_bytes(b"PK")
    with pytest.raises(InputError, match="run by ultralytics"):
        preflight(SegmentOptions(data=str(tmp_path), model=str(tmp_path / "FastSAM-s.pt"), **option))


def test_a_mask_is_paired_once_and_only_with_its_like():
    def bars(*widths):
        return Instances.of_masks([RunMask.from_array(np.arange(100)[None] < width) for width in widths], (1, 100))

    found = agreement([(bars(100, 98, 20), bars(100, 40)), (bars(), bars())])
    assert found == Agreement(images=2, count_changed=1, masks=3, reference_masks=2, same=1, iou=1.0)
    assert found.share == 0.4 and agreement([(bars(), bars())]).share is None
