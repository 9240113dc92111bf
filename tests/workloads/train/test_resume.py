import errno
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.objective import ClassObjective
from segtui.worker.job import Job
from segtui.workloads.train.task import TrainTask
from tests.tiny_semantic import save_tiny_dino
from tests.workloads.train.conftest import weights


def die(job):
    raise RuntimeError("no chance to save")


def test_a_run_repeats_exactly_with_its_seed(train):
    assert weights(train(seed=1)) == weights(train(seed=1)) != weights(train(seed=2))


@pytest.mark.parametrize(
    "interruption",
    [
        (9, Job.request_stop),
        (13, Job.request_stop, ClassObjective, "loss"),
        (9, die),
        (2, Job.request_stop, TrainTask, "validate"),
        (3, die, TrainTask, "validate"),
        (1, die, TrainTask, "_review"),
    ],
)
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(train, interrupt, interruption):
    unbroken = train(epochs=3)
    interrupt(*interruption)
    broken = train(epochs=3)
    assert broken.status == ("failed" if die in interruption else "stopped")
    resumed = train(resume=broken)
    assert resumed.status == "ok" and weights(resumed) == weights(unbroken)
    for name in ("miou", "last_miou", "best_step", "steps"):
        assert resumed.results[name] == unbroken.results[name]


def test_a_stopped_run_leaves_models_that_load_and_no_score_that_they_did_not_earn(train, interrupt):
    interrupt(9, Job.request_stop)
    results = train().results
    assert (results["steps"], results["best_step"], results["last_miou"]) == (9, 6, None)
    best, last = (load_semantic(results[name]).network.head for name in ("checkpoint", "last_checkpoint"))
    assert not torch.equal(best.pixel_logits.weight, last.pixel_logits.weight)


def test_a_run_against_a_clock_resumes_with_its_images_and_the_time_that_it_had_left(train, interrupt):
    interrupt(4, Job.request_stop)
    stopped = train(epochs=None, train_time=2)
    plan = (stopped.folder.artifacts / "plan.json").read_text()
    resumed = train(resume=stopped)
    assert (resumed.status, (resumed.folder.artifacts / "plan.json").read_text()) == ("ok", plan)
    assert resumed.results["steps"] >= 10


def test_changed_data_is_not_resumed(train, interrupt, write_shapes):
    data = write_shapes()
    interrupt(3, Job.request_stop)
    stopped = train(data=data)
    Image.open(data / "masks/1.png").rotate(180).save(data / "masks/1.png")
    assert train(data=data, resume=stopped).cause.message == "The data has changed since this run began."


def test_a_head_is_not_resumed_on_another_encoder(train, interrupt, tmp_path):
    interrupt(9, Job.request_stop)
    stopped = train(model=str(save_tiny_dino(tmp_path / "dino")))
    save_tiny_dino(tmp_path / "dino", seed=1)
    resumed = train(resume=stopped)
    assert resumed.status == "failed" and "The base model has changed" in resumed.cause.message


def test_features_are_not_reused_by_an_encoder_that_differs_only_in_its_config(train, tmp_path):
    config = save_tiny_dino(tmp_path / "dino") / "config.json"
    options = {"model": str(config.parent), "epochs": 1}
    train(**options)
    config.write_text(config.read_text().replace('"gelu"', '"relu"'))
    assert weights(train(**options)) == weights(train(**options, cache_disk=0))


def test_a_saved_model_is_not_replaced_by_training_from_the_start(train, interrupt):
    interrupt(9, Job.request_stop)
    stopped = train()
    before = weights(stopped)
    (stopped.folder.artifacts / "resume.pt").unlink()
    interrupt(1, Job.request_stop)
    resumed = train(resume=stopped)
    assert weights(stopped) == before and "from step 0" in resumed.cause.message


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("file", ["resume.pt", "last"])
def test_a_full_disk_is_named_and_the_run_resumes(train, interrupt, file):
    def torch_fails(job, save=torch.save):
        with Path("/dev/full").open("wb", buffering=0) as full:
            save(torch.zeros(9999), full)

    def safetensors_fails(job):
        raise safetensors.SafetensorError(f"Error while serializing: I/O error: {os.strerror(errno.ENOSPC)}")

    failures = {
        "resume.pt": (2, torch_fails, torch, "save"),
        "last": (1, safetensors_fails, safetensors.torch, "save_file"),
    }
    interrupt(*failures[file])
    full = train()
    assert full.cause.kind == "disk-full" and file in full.cause.message
    assert train(resume=full).results["steps"] == 12


def test_resuming_a_finished_run_keeps_its_model(train, interrupt):
    finished = train()
    interrupt(1, die)
    again = train(resume=finished)
    assert (again.status, again.results["miou"]) == ("ok", finished.results["miou"])
