import pytest

from segtui.launch import control
from segtui.record.events.writer import EventWriter
from segtui.supervise.output_metrics import READ_BYTES, UNREAD, CounterRate, OutputListener
from tests.runs import ended, start_command, start_python, state_when


def test_a_real_tqdm_bar_fills_loss_speed_and_progress():
    code = (
        "import time, tqdm\n"
        "for step in (bar := tqdm.trange(20, desc='Epoch 1')): time.sleep(0.1); bar.set_postfix(loss=20 - step)"
    )
    state = ended(start_python(code))
    loss = state.series("loss").summary()
    assert (loss["first"], loss["last"], loss["count"]) == (20, 1, 20)
    assert (state.progress.done, state.progress.total, state.info["fps_unit"]) == (20, 20, "it/s")
    assert 2 < state.mean_fps <= 10.5


def test_output_that_a_program_would_buffer_arrives_while_it_runs():
    folder = start_command("perl", "-e", 'print "loss: 0.25\\n"; sleep 99')
    assert state_when(folder, lambda state: state.series("loss"), 30).series("loss").total.last == 0.25
    control.stop(folder)


def test_equal_lines_all_count_and_half_a_number_does_not():
    code = "import time\nfor _ in range(5): print('loss=0.3')\nprint('loss=0.', end=''); time.sleep(0.1); print('4')"
    loss = ended(start_python(code)).series("loss").summary()
    assert (loss["count"], loss["min"], loss["last"]) == (6, 0.3, 0.4)


def test_a_presets_own_pattern():
    options = {"patterns": r"(?P<step>\d{1,3}) of (?P<total>\d+) E (?P<loss>\S+)"}
    state = ended(start_command("echo", "3 of 9 E 1e-2", options=options))
    assert (state.series("loss").total.last, state.progress.fraction) == (0.01, pytest.approx(1 / 3))


def test_tensorboard_scalars_are_followed_instead_of_the_output(tmp_path):
    code = (
        "import sys, time; from tensorboardX import SummaryWriter\n"
        "with SummaryWriter(sys.argv[1]) as board:\n"
        "    for step in range(1, 11):\n"
        "        board.add_scalar('train/loss', 1 / step, step); board.add_scalar('lr', 0.5, step)\n"
        "        print('loss=99'); time.sleep(0.1)"
    )
    state = ended(start_python(code, tmp_path / "logs", options={"tensorboard": tmp_path / "logs"}))
    assert (state.series("loss").total.count, state.series("loss").total.max, state.series("lr").total.last) == (
        10,
        1,
        0.5,
    )
    assert (state.progress.done, state.info["fps_unit"]) == (10, "steps/s")


@pytest.mark.parametrize(("between", "measured"), [([20, 1, 12], {}), ([11, 10, 12], {"items": 2, "seconds": 1})])
def test_a_counter_that_started_again_unseen_gives_no_speed(between, measured):
    rate = CounterRate()
    rate.advance(0, 10)
    for count in between:
        rate.notice(count)
    assert rate.advance(1, 12) == measured


def test_output_too_fast_to_read_is_owned_up_to(tmp_path):
    writer = EventWriter(tmp_path / "events.jsonl")
    listener = OutputListener(tmp_path / "output.log", [], writer)
    for lines, warned in ((10, False), (READ_BYTES, True)):
        (tmp_path / "output.log").write_text("loss=0.5\n" * lines)
        listener.poll()
        writer.flush()
        assert (UNREAD in (tmp_path / "events.jsonl").read_text()) == warned
    writer.close()
