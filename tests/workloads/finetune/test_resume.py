import itertools
from pathlib import Path

import pytest
import safetensors.torch
from PIL import Image
from transformers import Sam2Model

from segtui.models.sam2.training import TrainingStep
from segtui.worker.job import Job
from tests.tiny import save_tiny_sam2


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(n, how)` calls `how(job)` once, in the middle of the update of step n."""
    jobs, init, update = [], Job.__init__, TrainingStep.update
    monkeypatch.setattr(Job, "__init__", lambda job, *args: init(job, *args) or jobs.append(job))

    def arrange(step, how):
        count = itertools.count(1)

        def interrupted(self):
            if next(count) == step:
                how(jobs[-1])
            update(self)

        monkeypatch.setattr(TrainingStep, "update", interrupted)

    return arrange


def die(job):
    raise RuntimeError("no chance to save")


def weights(state):
    return safetensors.torch.load_file(Path(state.results["checkpoint"]) / "model.safetensors")


@pytest.mark.parametrize(
    ("how", "options", "repeated"),
    [
        (Job.request_stop, {"prompt": "point"}, 0),
        (Job.request_stop, {"train": "all", "workers": 1}, 0),
        (die, {}, 1),  # back to the end of the first epoch
        (die, {"checkpoint_every": 0}, 0),
    ],
)
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(finetune, interrupt, losses, how, options, repeated):
    options = {"batch_size": 3, "epochs": 3, **options}  # three steps an epoch, the last one short
    unbroken = finetune(**options)
    expected = losses.copy()
    interrupt(5, how)
    broken = finetune(**options)
    assert broken.status == ("failed" if how is die else "stopped")

    losses.clear()
    resumed = finetune(resume=broken)
    assert resumed.status == "ok"
    assert losses == expected[(4 if how is die else 5) - repeated :]
    assert all(tensor.equal(weights(resumed)[name]) for name, tensor in list(weights(unbroken).items())[::10])
    for name in ("iou_before", "iou_after", "steps"):
        assert resumed.results[name] == unbroken.results[name]


def test_a_stopped_run_leaves_a_model_that_loads(finetune, interrupt):
    interrupt(3, Job.request_stop)
    state = finetune()
    assert state.results["steps"] == 3
    assert state.results["iou_after"] is None
    assert isinstance(Sam2Model.from_pretrained(state.results["checkpoint"]), Sam2Model)


def test_a_save_that_fails_leaves_the_last_checkpoint_whole(finetune, interrupt, monkeypatch):
    interrupt(3, Job.request_stop)
    stopped = finetune()
    before = {path: path.read_bytes() for path in Path(stopped.results["checkpoint"]).iterdir()}

    def half_written(model, folder):
        folder.mkdir()
        (folder / "model.safetensors").write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Sam2Model, "save_pretrained", half_written)
    assert finetune(resume=stopped).status == "failed"
    assert {path: path.read_bytes() for path in Path(stopped.results["checkpoint"]).iterdir()} == before
    assert not list(stopped.folder.artifacts.glob(".*"))


@pytest.mark.parametrize("changed", ["images/cells-01.jpg", "masks/cells-01.png"])
def test_changed_data_is_not_resumed(finetune, interrupt, cells, changed):
    interrupt(3, Job.request_stop)
    stopped = finetune()
    Image.open(cells / changed).rotate(180).save(cells / changed)
    resumed = finetune(resume=stopped)
    assert (resumed.exit_code, resumed.cause.message) == (2, "The data has changed since this run began.")


def test_a_decoder_is_not_resumed_on_another_encoder(finetune, interrupt, tmp_path):
    interrupt(3, Job.request_stop)
    stopped = finetune(model=str(save_tiny_sam2(tmp_path / "base")))
    save_tiny_sam2(tmp_path / "base", seed=1)
    resumed = finetune(resume=stopped)
    assert resumed.status == "failed" and "The base model has changed" in resumed.cause.message


def test_a_resume_does_not_pass_a_memory_check_that_it_cannot_repeat(finetune):
    resumed = finetune(resume=finetune(check_memory=True, epochs=1))
    assert resumed.status == "failed" and "cannot check its memory" in resumed.cause.message


def test_a_damaged_state_is_named(finetune, interrupt):
    interrupt(3, Job.request_stop)
    stopped = finetune()
    (stopped.folder.artifacts / "resume.pt").write_bytes(b"PK")
    assert "resume.pt is damaged" in finetune(resume=stopped).cause.message


def test_resuming_a_finished_run_keeps_its_model_and_results(finetune, losses):
    finished = finetune()
    model = Path(finished.results["checkpoint"]) / "model.safetensors"
    written = model.stat().st_mtime_ns
    losses.clear()
    again = finetune(resume=finished)
    assert (again.status, losses, model.stat().st_mtime_ns) == ("ok", [], written)
    assert all(again.results[name] == finished.results[name] for name in ("iou_before", "iou_after", "steps", "images"))
