"""Runs, outputs and queued jobs that the release left on disk, after an upgrade."""

import csv
import json
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.release import surface
from tests.release.documents import assert_has_fields, assert_holds, fields_of
from tests.release.project import RECORD, counts, files_in, recorded


@pytest.mark.parametrize("name", surface.READINGS)
def test_stored_runs_show_list_compare_and_export_as_they_did(project, name):
    assert_holds(surface.reading(project, name), recorded(name), name)


def test_a_stored_sweep_is_the_same_from_its_events_alone(project):
    for cache in [*project.runs.rglob("summary.json"), *project.runs.rglob("result.json")]:
        cache.unlink()
    assert_holds(surface.reading(project, "export-sweep"), recorded("export-sweep"))


def test_a_stored_sweep_kept_alone_is_still_a_baseline(project):
    kept = project.run_named("sweep").rename(project.path / "baseline")
    project.runs.rename(project.path / "gone")
    assert_holds(project.segtui("compare", kept, "--fail-if-slower=5%", "--json").json, recorded("compare"))


def test_a_stored_run_exports_the_same_csv_columns_and_rows(project):
    assert project.segtui("export", project.run_named("quick"), "-o", "out.csv").code == 0
    now, then = (
        list(csv.reader(path.read_text().splitlines())) for path in (project.path / "out.csv", RECORD / "export.csv")
    )
    assert [row[: len(then[0])] for row in now] == then


@pytest.mark.parametrize("suffix", ["md", "html", "svg"])
def test_a_stored_sweep_exports_as_a_report_and_a_picture(project, suffix):
    done = project.segtui("export", project.run_named("sweep"), "-o", f"out.{suffix}")
    assert done.code == 0, done.err
    assert "batch_size=2" in (project.path / f"out.{suffix}").read_text()


def test_a_fine_tune_stopped_within_an_epoch_resumes_to_the_same_weights(project):
    checkpoint = project.run_named("stopped") / "artifacts/checkpoint/model.safetensors"
    stopped, released = load_file(checkpoint), load_file(RECORD / "resumed.safetensors")
    done = surface.FRESH["finetune"](project)
    assert done.code == 0, done.json["cause"]
    results, then = done.json["results"], recorded("resumed")
    assert (results["steps"], results["iou_before"]) == (then["steps"], then["iou_before"])
    assert done.json["metrics"]["loss"]["count"] == then["steps"]  # no step was taken twice
    assert results["iou_after"] == pytest.approx(then["iou_after"], abs=0.005)
    assert_has_fields(done.json, recorded("fields")["finetune"])

    # Processors round differently. Losing Adam's state, the order or the prompts moves the weights far more.
    resumed = load_file(checkpoint)
    error, travelled = (
        np.linalg.norm(np.concatenate([(weights[name] - released[name]).ravel() for name in released]))
        for weights in (resumed, stopped)
    )
    assert error < 0.01 * travelled
    assert all(np.array_equal(resumed[name], stopped[name]) for name in stopped.keys() - released.keys())


@pytest.mark.parametrize(
    ("preset", "options", "written"),
    [("segment", {"data": "photos", "output": "masks"}, "masks"), ("openvid-tracks", {"data": "openvid"}, "openvid")],
    ids=["mask-files", "track-files"],
)
def test_segment_skips_what_the_release_wrote(project, preset, options, written):
    before = files_in(project.path / written)
    result = project.launch(preset, **options, **surface.SEGMENT).json
    assert counts(result) == {"done": 0, "skipped": 2, "other_settings": 0, "failed": 0}
    assert files_in(project.path / written) == before


def test_segment_refuses_what_the_release_wrote_with_other_settings(project):
    result = project.launch("segment", data="photos", output="masks", **surface.SEGMENT | {"conf": 0.5}).json
    assert result["status"] == "failed" and "conf was 0.0, now 0.5" in result["cause"]["message"]


def test_segment_adds_files_like_those_of_the_release(project):
    path, names = project.path / "masks/0.png.masks.json", files_in(project.path / "masks").keys()
    then = json.loads(path.read_text())
    result = surface.FRESH["segment"](project).json
    assert counts(result) == {"done": 1, "skipped": 1, "other_settings": 0, "failed": 0}
    assert_has_fields(result, recorded("fields")["segment"])
    assert files_in(project.path / "masks").keys() >= names
    now = json.loads(path.read_text())
    assert_has_fields(now, fields_of(then))
    assert_holds(now, {key: then[key] for key in ("source", "width", "height", "settings")})


@pytest.mark.parametrize("through", ["batch-script", "supervisor"])
def test_a_job_queued_under_the_release_starts(project, through):
    """The script unpickles a function of ours. A sweep that outlives an upgrade starts supervisors by module."""
    folder = project.run_named("queued")
    command = {
        "batch-script": ["bash", folder / "slurm/42_submission.sh"],
        "supervisor": [sys.executable, "-P", "-m", "segtui.supervise.supervisor", folder, 0, 0],
    }[through]
    task = {"JOB_ID": "42", "NTASKS": "1", "JOB_NUM_NODES": "1", "NODEID": "0", "PROCID": "0", "LOCALID": "0"}
    done = project.call(*command, **{f"SLURM_{name}": value for name, value in task.items()})
    assert done.code == 0, done.out + done.err
    result = project.segtui("show", folder, "--json").json
    assert (counts(result)["skipped"], result["attempts"]) == (2, 1)
