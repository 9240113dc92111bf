"""Several runs on one output folder."""

import json
import os
from dataclasses import asdict, replace

import pytest
from pycocotools.coco import COCO

from segtui.inference.items.claim import PREFIX
from segtui.inference.items.receipts import STAGING
from segtui.inference.semantic import SemanticPredictor
from segtui.record.storage.claim import Owner
from segtui.record.storage.identity import Identity
from tests.predictions import files_in, leftovers, outcomes, save_scene


@pytest.fixture
def meanwhile(predict, monkeypatch):
    """Runs `predict` with the first options, and with each of the others while that run is at its first image."""

    def run(first, *others):
        call, states = SemanticPredictor.predict, []

        def interrupted(*arguments, **options):
            monkeypatch.setattr(SemanticPredictor, "predict", call)
            states.extend(predict(**other) for other in others)
            return call(*arguments, **options)

        monkeypatch.setattr(SemanticPredictor, "predict", interrupted)
        return [predict(**first), *states]

    monkeypatch.setattr("segtui.inference.items.claim.PATIENCE_S", 0)
    return run


def test_a_run_with_other_settings_or_the_very_same_work_is_refused(meanwhile, output):
    first, other, same = meanwhile({}, {"min_area": 9}, {"overwrite": True})
    assert (outcomes(first), leftovers(output)) == ({"done": 3}, [])
    assert f"{first.id} is writing to {output} with other settings (min_area was 0, now 9)" in other.cause.message
    assert f"{first.id} is writing to {output} with the same options" in same.cause.message


def test_shards_run_side_by_side_and_the_last_sums_up(meanwhile, output):
    shards = [{"shard": shard, "num_shards": 2, "formats": "coco"} for shard in range(2)]
    last, early = meanwhile(*shards)
    assert (last.status, early.status, last.warnings) == ("ok", "ok", [])
    assert f"{last.id} is still writing" in early.warnings[0]
    assert len(COCO(str(output / "coco.json")).imgs) == 3


def test_of_two_images_with_one_name_the_first_to_finish_keeps_all_its_files(meanwhile, predict, output, tmp_path):
    plates = [{"data": save_scene(tmp_path / f"{seed}/001.bmp", seed), "formats": "png,overlays"} for seed in range(2)]
    late, early = meanwhile(*plates)
    assert f"The run {early.id} has meanwhile written masks for 001" in late.cause.message
    predict(**plates[1], output=tmp_path / "alone")
    assert files_in(output) == files_in(tmp_path / "alone")


def leave_claim(output, group, **process):
    owner = Owner("killed", replace(Identity.of(os.getpid()), **process), group)
    (path := output / f"{PREFIX}predict").mkdir(parents=True)
    (path / "1.owner").write_text(json.dumps(asdict(owner)))


def test_what_a_killed_run_left_is_cleared(predict, output):
    leave_claim(output, "{}", started="long ago")
    save_scene(output / ".segtui" / STAGING / "0123/0.png")
    assert (predict().status, leftovers(output)) == ("ok", [])


def test_the_summary_is_not_left_to_a_worker_on_another_host(predict, output):
    predict(limit=1)
    settings = json.loads((output / ".segtui/items/a.jpg.receipt").read_text())["settings"]
    leave_claim(output, json.dumps(settings, sort_keys=True), host="elsewhere", boot="another")
    assert len(predict().results["most_uncertain"]) == 3
