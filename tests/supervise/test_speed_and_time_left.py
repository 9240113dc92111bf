"""What the listener makes of a job's output, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from segtui.record.events.writer import EventWriter
from segtui.record.state.reader import AttemptReader
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.supervise import output_metrics


@pytest.fixture
def listen(monkeypatch):
    """The state after these lines, which come a second apart."""

    def feed(*lines):
        attempt, clock = create_run(Spec("command")).claim_attempt(0), SimpleNamespace(now=0)
        monkeypatch.setattr(output_metrics, "time", SimpleNamespace(monotonic=lambda: clock.now))
        writer = EventWriter(attempt.events)
        listener = output_metrics.OutputListener(attempt.output, [], writer)
        with attempt.output.open("w", buffering=1) as output:
            for line in lines:
                clock.now += 1
                print(line, file=output)
                listener.poll()
        writer.close()
        reader = AttemptReader(attempt)
        reader.poll()
        return reader.state

    return feed


def bar(label, total, rate, unit="it", loss=False, upto=None):
    def drawing(done):
        speed, left = (f"{rate:.2f}", f"00:{round((total - done) / rate):02}") if done else ("?", "?")
        postfix = f", loss={1 / done:.3f}" if loss and done else ""
        return f"{label} 50%|##  | {done}/{total} [00:01<{left}, {speed}{unit}/s{postfix}]"

    return [drawing(done) for done in range((upto or total) + 1)]


def steps(total, prefix="", first=1, last=None):
    return [f"{prefix}step {step}/{total} loss={1 / step:.3f}" for step in range(first, (last or total) + 1)]


@pytest.mark.parametrize(
    ("lines", "speed", "unit"),
    [
        ([*bar("", 9, 300), *bar("Epoch 1/1:", 4, 2, "img", loss=True)], 2, "img/s"),
        ([*bar("", 4, 300), *bar("", 4, 2, loss=True)], 2, "it/s"),
        ([*bar("Hashing:", 9, 300, "files"), *bar("", 4, 2, loss=True), *bar("", 7, 90)], 2, "it/s"),
        ([*bar("", 9, 300), *steps(6), *bar("", 7, 90)], 1, "steps/s"),
        ([*(f"batch {n}/3 500 img/s" for n in (1, 2, 3)), *steps(6)], 1, "steps/s"),
        ([*bar("", 9, 300), *(f"loss=0.{n}" for n in range(1, 7))], 1, "loss lines/s"),
        ([*bar("", 4, 2), "epoch 1 step 4 loss=0.3"], 2, "it/s"),
        (bar("", 4, 2), 2, "it/s"),
    ],
)
def test_speed_is_that_of_the_training_loop_alone(listen, lines, speed, unit):
    state = listen(*lines)
    fps = state.series["fps"].total
    assert (fps.min, fps.max, state.info["fps_unit"]) == (pytest.approx(speed), pytest.approx(speed), unit)


def epochs_with_validation():
    for epoch in (1, 2):
        yield from bar(f"Epoch {epoch}/5:", 4, 1, loss=True)
        yield from bar("Validation:", 4, 1)
    yield from bar("Epoch 3/5:", 4, 1, loss=True, upto=1)


@pytest.mark.parametrize(
    ("lines", "left_s", "of_epoch"),
    [
        (bar("Epoch 2/10:", 20, 2, loss=True, upto=4), 8 + 8 * 10, False),
        (["Epoch 1/3", *bar("", 20, 2, loss=True, upto=4)], 8 + 2 * 10, False),
        ([bar("", 3, 1)[0], *bar("", 20, 2, loss=True, upto=4)], 8 + 2 * 10, False),
        (steps(10, "epoch 1/4 ", last=5), 5 + 3 * 10, False),
        (list(epochs_with_validation()), 3 + 2 * 10, False),
        ([*steps(12, "epoch 1/4 ", last=3), *steps(12, "epoch 2/4 ", 4, 5)], 7, False),
        (bar("", 20, 2, loss=True, upto=4), 8, False),
        (bar("Epoch 3:", 20, 2, loss=True, upto=4), 8, True),
    ],
)
def test_time_left_covers_the_epochs_to_come_or_says_that_it_does_not(listen, lines, left_s, of_epoch):
    state = listen(*lines)
    stated = state.stated_eta_s or (state.total - state.done)  # with none stated, readers go by the steps' own pace
    assert (stated, state.eta_of_phase) == (pytest.approx(left_s), of_epoch)
