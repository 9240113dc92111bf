"""The parser on what the real libraries printed (scripts/capture_outputs.py)."""

import json
from pathlib import Path

import pytest

from segtui.record.storage.output import OutputTail
from segtui.supervise.scrape.parser import OutputParser

CAPTURED = Path(__file__).with_name("captured")
KINDS = ("pty", "pipe")
JOBS = ("tqdm_loop", "trainer", "lightning_tqdm", "lightning_rich", "ultralytics")


def readings(job, kind):
    parser = OutputParser()
    pieces = OutputTail(CAPTURED / f"{job}.{kind}.txt").read()
    return [reading for text, ended in pieces if (reading := parser.parse(text, ended))]


def values(found, name):
    return [reading.metrics[name] for reading in found if name in reading.metrics]


def true_losses(job, kind):
    losses = json.loads((CAPTURED / f"{job}.json").read_text())[kind]
    return losses[-1:] if (job, kind) == ("lightning_rich", "pipe") else losses  # piped, rich draws once, at the end


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("job", JOBS)
def test_each_loss_is_read_once(job, kind):
    assert values(readings(job, kind), "loss") == pytest.approx(true_losses(job, kind), abs=0.002)


@pytest.mark.parametrize("job", JOBS)
def test_following_the_unfinished_line_reads_nothing_twice(job, tmp_path):
    log, parser, found = tmp_path / "output.log", OutputParser(), []
    tail = OutputTail(log)
    with log.open("wb", buffering=0) as file:
        for part in (CAPTURED / f"{job}.pty.txt").read_bytes().splitlines(keepends=True):
            text = part.rstrip(b"\r\n")
            for chunk in (text, part[len(text) :]):
                file.write(chunk)
                found += [parser.parse(piece) for piece, _ in tail.read()]
                found += [parser.parse(tail.partial), parser.parse(tail.partial)]
    assert values(filter(None, found), "loss") == pytest.approx(true_losses(job, "pty"), abs=0.002)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("job", ["trainer", "lightning_tqdm", "lightning_rich", "ultralytics"])
def test_only_the_training_bar_gives_the_speed(job, kind):
    """A training step took a quarter of a second or so. The other bars ran at least twice as fast."""
    timed = [reading for reading in readings(job, kind) if reading.rate]
    assert timed
    assert all(1 < reading.rate < 6 and reading.rate_unit == "it/s" for reading in timed)
    assert {reading.total for reading in timed} == {8 if job == "trainer" else 4}


@pytest.mark.parametrize("kind", KINDS)
def test_seconds_an_iteration_become_a_rate(kind):
    timed = [reading for reading in readings("tqdm_loop", kind) if reading.rate]
    assert [(reading.phase, reading.done) for reading in timed] == [
        (f"Epoch {epoch}/2", step) for epoch in (1, 2) for step in (1, 2, 3, 4)
    ]
    assert (timed[0].rate, timed[0].eta_s) == (pytest.approx(1 / 1.1, rel=0.02), 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("tqdm_loop", {"loss", "lr", "val_loss"}),
        ("lightning_tqdm", {"loss", "val_loss"}),
        ("lightning_rich", {"loss", "val_loss"}),
    ],
)
def test_nothing_else_in_the_output_becomes_a_metric(job, expected, kind):
    assert {name for reading in readings(job, kind) for name in reading.metrics} == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_trainers_evaluation_and_summary_keep_their_names(kind):
    found = readings("trainer", kind)
    assert (len(values(found, "eval_loss")), len(values(found, "train_loss"))) == (2, 1)
    assert [reading.done for reading in found if reading.total == 8] == list(range(9))


@pytest.mark.parametrize("kind", KINDS)
def test_ultralytics_gives_its_parts_scores_and_predictions_but_not_its_settings(kind):
    found = readings("ultralytics", kind)
    assert len(values(found, "seg_loss")) == 8
    assert len(values(found, "val_mask_map50-95")) == 3
    assert [reading.done for reading in found if reading.phase == "Prediction"] == list(range(1, 9))
    seen = {name for reading in found for name in reading.metrics}
    assert {name for name in seen if not name.endswith("loss") and not name.startswith("val_")} == {"inference_ms"}
