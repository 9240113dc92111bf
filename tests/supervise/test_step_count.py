from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from segtui.inject.stream import Stream
from segtui.record.events.lines import Aggregate
from segtui.supervise.step_count import StepCount


def counted(times, before=0):
    steps, losses, writer = Stream(), Stream(), mock.Mock()
    for number, t in enumerate(times, 1):
        steps.add((t, number))
        losses.add((t, number))
    facts = {"rank": None, "path": Path("a"), "first_step": 0, "loss_is_scaled": False, "ended": False}
    report = SimpleNamespace(steps=steps.stretches(), losses=losses.stretches(), counted_until=times[-1] + 1, **facts)
    count = StepCount(writer, before)
    for _ in range(2):  # a report repeats its latest stretches
        count.take(report, [report])
    return count, [call.kwargs for call in writer.emit.call_args_list]


@given(st.lists(st.sampled_from([0.001, 0.02, 0.5, 900]), min_size=1, max_size=60), st.integers(0, 9))
def test_every_step_and_loss_is_sent_once_and_a_pause_ends_an_event(gaps, before):
    times = [1000 + sum(gaps[: index + 1]) for index in range(len(gaps))]
    count, events = counted(times, before)
    losses = [Aggregate.load(event["values"]["loss"]) for event in events]
    assert sum(loss.count for loss in losses) == len(gaps) == count.count - before
    assert [event["step"] - before for event in events] == [loss.last for loss in losses]
    assert {index for index, gap in enumerate(gaps) if index and gap > 1} <= {loss.last for loss in losses}


def test_a_printed_score_that_a_quick_step_overtook_belongs_to_the_pause():
    count, _ = counted([10, 10.1, 10.2, 10.3, 12, 12.001, 12.1])
    assert [count.step_at(t, printed=True) for t in (9, 10.201, 11, 12.002, 12.05, 99)] == [0, 3, 4, 4, 6, None]
    assert count.step_at(12.002) == 6
