import math
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.record.events.names import LossName
from segtui.supervise.scrape.parser import OutputParser, Reading


def read(*lines, patterns=()):
    parser = OutputParser(patterns)
    return [parser.parse(line) for line in lines]


def metrics(*lines, **options):
    return [reading.metrics if reading else {} for reading in read(*lines, **options)]


def rates(*lines, **options):
    return [reading.rate for reading in read(*lines, **options) if reading and reading.rate]


def bar(done, total, rate=2.0, label="", postfix=""):
    speed = f"{rate:.2f}" if done else "?"
    return f"{label}{100 * done // total:3}%|██   | {done}/{total} [00:01<00:02, {speed:>5}it/s{postfix}]"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss=0.3", {"loss": 0.3}),
        ("loss: 0.3", {"loss": 0.3}),
        ("Loss = 3e-05.", {"loss": 3e-5}),
        ("iter 10: loss 3.25, time 100.2ms", {"loss": 3.25}),
        ("loss=-1,234.5,lr=0.1", {"loss": -1234.5, "lr": 0.1}),
        ("loss: tensor(0.5, grad_fn=<MeanBackward0>)", {"loss": 0.5}),
        ("12:30:01 INFO test_train.py:41 epoch 2 loss: 0.5 (0.6) acc: 91.5%", {"loss": 0.5, "acc": 91.5}),
        ("12/100 ━━━━ 3s 30ms/step - loss: 0.5 - val_loss: 0.75", {"loss": 0.5, "val_loss": 0.75}),
        ("{'loss': 0.5, 'learning_rate': 5e-05, 'epoch': 0.1}", {"loss": 0.5, "learning_rate": 5e-5}),
        ('{"step": 3, "loss": 0.5, "done": true, "note": "x"}', {"loss": 0.5}),
        ('{"step": 3, "train": {"loss": 0.5}, "val": {"loss": 2}}', {"loss": 0.5, "val/loss": 2}),
        ('{"loss": 0.5, "split": "val"}', {"val_loss": 0.5}),
        ('{"step": 3, "reward": 7}', {"reward": 7}),
        ("val_loss=0.4", {"val_loss": 0.4}),
        ("Validation Loss: 0.4", {"val_loss": 0.4}),
        ("Test set: Average loss: 0.04, Accuracy: 9876/10000 (99%)", {"test_loss": 0.04}),
        (
            "train loss: 0.3 acc: 0.8 | val loss: 0.4 acc: 0.7",
            {"loss": 0.3, "acc": 0.8, "val_loss": 0.4, "val_acc": 0.7},
        ),
        ("current epoch: 2 mean dice: 0.5 best mean dice: 0.6 at epoch: 1", {"dice": 0.5, "best_dice": 0.6}),
        ("Train: 0 [  50/1251 (  4%)]  Loss: 6.91 (6.92)", {"loss": 6.91}),
        ('{"loss": 0.5, "time": 1712345678.1, "data_time": 0.25}', {"loss": 0.5, "data_time": 0.25}),
        ("new best loss: 0.2", {"best_loss": 0.2}),
        ("G loss: 1.5 D loss: 0.5", {"g_loss": 1.5, "d_loss": 0.5}),
        ("train_loss=0.3", {"loss": 0.3}),
        ("train/loss=0.3 loss_ce=0.1", {"loss": 0.3, "loss_ce": 0.1}),
        ("train_loss=0.3 loss=0.2", {"train_loss": 0.3, "loss": 0.2}),
        ("train_loss_epoch=0.3, train_loss_step=0.2", {"train_loss_epoch": 0.3, "loss": 0.2}),
        ("mIoU: 0.71", {"miou": 0.71}),
        ("loss=-inf", {"loss": -math.inf}),
        ('{"loss": Infinity}', {"loss": math.inf}),
    ],
)
def test_a_line_gives_its_metrics(line, expected):
    assert metrics(line) == [expected]


@pytest.mark.parametrize("line", ["loss=nan", "loss: NaN", '{"loss": NaN}', '{"loss": "NaN"}', "{'loss': 'nan'}"])
def test_nan_is_a_value_and_is_not_repeated(line):
    first, second = metrics(line, line)
    assert math.isnan(first["loss"])
    assert not second


@pytest.mark.parametrize(
    "line",
    [
        "",
        "Total params: 5",
        "Namespace(lr=0.1, iou=0.7, epochs=3)",
        "loss_weight=0.5 iou_threshold=0.7",
        "    loss = 0.5 * dice + focal",
        "loss: information is missing",
        "loss=0,345",
        "packet loss 3 times",
        "[1/3] c++ -c kernel.cpp",
        "copied at 120 MB/s",
        '{"level": "info", "port": 8080}',
    ],
)
def test_other_text_gives_nothing(line):
    assert read(line) == [None]


def test_an_alias_gives_way_to_the_plain_loss_of_a_step_for_good():
    assert metrics("train_loss=3", "step 1 loss=2", "train_loss=1") == [{"loss": 3}, {"loss": 2}, {"train_loss": 1}]
    assert LossName().rename({"Loss/val": 2.0, "Loss/train": 1.0}) == {"Loss/val": 2, "loss": 1}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step 1,000/5,000 loss=1", (1000, 5000, None, "")),
        ("step=3 loss=1 fps=24.5", (3, None, 24.5, "frames/s")),
        ('{"step": 3, "total": 10, "loss": 1}', (3, 10, None, "")),
        ("Epoch: [2]  [ 10/100]  loss: 1.5  0.5 s/it", (10, 100, 2, "it/s")),
        ("Train Epoch: 1 [640/60000 (1%)] Loss: 1.5", (640, 60000, None, "")),
        ("Epoch [2/10], Step [30/600], Loss: 1.5", (30, 600, None, "")),
        ("Epoch 2/10 loss: 1.5", (2, 10, None, "")),
        ("step 4/8 120.5 img/s", (4, 8, 120.5, "img/s")),
        ("12it [00:01, 10.50it/s]", (12, None, 10.5, "it/s")),
        (" 50%|#####     | 1.50k/3.00k [00:01<1:00:01, 1.20kimg/s]", (1500, 3000, 1200, "img/s")),
        ("Frames:  50%|█████     | 5/10 [00:01<00:01,  4.00s/frame]", (5, 10, 0.25, "frame/s")),
    ],
)
def test_progress_and_speed(line, expected):
    (reading,) = read(line)
    assert (reading.done, reading.total, reading.rate, reading.rate_unit) == expected


def test_a_growing_line_gives_each_value_once():
    assert metrics("loss=0.3", "loss=0.3", "loss=0.3 acc=0.5") == [{"loss": 0.3}, {}, {"acc": 0.5}]


def test_a_redrawn_step_counts_once_and_a_new_step_with_the_same_loss_counts():
    lines = "step 1 loss=0.3 (1s)", "step 1 loss=0.3 (2s)", "step 2 loss=0.3 (3s)"
    assert metrics(*lines) == [{"loss": 0.3}, {}, {"loss": 0.3}]


def test_equal_lines_that_have_ended_all_count():
    parser = OutputParser()
    assert parser.parse("loss=0.3") == Reading({"loss": 0.3})
    assert parser.parse("loss=0.3", ended=True) is None
    assert parser.parse("loss=0.3", ended=True) == Reading({"loss": 0.3})


def test_a_print_on_the_bars_line_and_a_loss_in_its_label_are_read():
    assert metrics(bar(1, 9), bar(1, 9) + "loss: 0.5") == [{}, {"loss": 0.5}]
    (reading,) = read(bar(1, 9, label="Epoch 3 loss: 0.25: "))
    assert (reading.metrics, reading.phase) == ({"loss": 0.25}, "Epoch 3")


def test_a_number_cut_off_by_the_terminals_edge_is_left_out():
    assert metrics(bar(1, 9, postfix=", loss=0.5, lr=1.25e-5")[:-5]) == [{"loss": 0.5}]


@pytest.mark.parametrize(
    "label", ["Downloading shards: ", "Loading checkpoint shards: ", "Fetching 3 files: ", "Map: ", "Epoch 1 [val]: "]
)
def test_other_bars_give_progress_but_no_speed(label):
    (reading,) = read(bar(1, 3, label=label))
    assert (reading.done, reading.rate, reading.aside) == (1, None, True)


def test_the_inner_of_two_nameless_bars_is_the_work():
    epoch = [bar(0, 50), bar(25, 50, 7), bar(50, 50, 7)]
    assert rates(bar(0, 3), *epoch, bar(1, 3, 0.1), *epoch, bar(2, 3, 0.1)) == [7] * 4


def test_a_nameless_bar_after_the_one_with_the_loss_is_not_training():
    train, held_out = [bar(0, 50), bar(50, 50, 7, postfix=", loss=1")], [bar(0, 5), bar(5, 5, 30)]
    assert rates(*train, *held_out, *train, *held_out) == [7, 7]


def test_the_trainers_evaluation_before_its_first_step_does_not_take_over():
    evaluation = [bar(0, 5), "{'eval_loss': 1.0, 'eval_runtime': 2.0}"]
    assert rates(bar(0, 50), *evaluation, bar(1, 50, 7), bar(0, 5), bar(2, 5, 30), bar(2, 50, 7)) == [7, 7]


def test_a_job_that_only_predicts_has_a_speed():
    assert rates(bar(1, 5, 30, label="Predicting: ")) == [30]


def test_a_speed_in_items_is_not_mixed_with_iterations():
    assert rates(bar(1, 9, 2, postfix=", loss=1, fps=64"), bar(2, 9, 2)) == [64]


def test_ultralytics_speed_is_its_count_over_its_time():
    (reading,) = read("1/2  0G  5.6  64: 25% ━━━───────── 20/80 1.6it/s 5.0s<37.5s")
    assert (reading.rate, reading.eta_s) == (4, 15)


def test_a_pattern_names_metrics_progress_and_speed():
    pattern = r"#(?P<step>\d+) of (?P<total>\d+) cost (?P<loss>\S+) @(?P<fps>\S+)(?: q (?P<Q>\S+))?"
    assert read("#3 of 10 cost 0.5 @12 q 7", "#4 of 10 cost oops @nan", patterns=[pattern]) == [
        Reading({"loss": 0.5, "Q": 7}, 12, "items/s", 3, 10),
        Reading(done=4, total=10),
    ]


def test_a_patterns_names_come_from_it_alone():
    patterns = [r"cost (?P<loss>\S+)"]
    assert metrics("loss=9 acc=0.5", "cost 2", "cost 2", patterns=patterns) == [{"acc": 0.5}, {"loss": 2}, {}]


@pytest.mark.parametrize(("pattern", "message"), [("(?P<loss>", "not a regular"), (r"loss (\d+)", "no named group")])
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        OutputParser([pattern])


REAL_LINES = sorted(
    {
        line
        for path in Path(__file__).with_name("captured").glob("*.pipe.txt")
        for line in path.read_text(encoding="utf-8").splitlines()
    }
)
FRAGMENTS = [
    "loss",
    "step",
    "total",
    "epoch",
    "fps",
    "=",
    ": ",
    "/",
    "0",
    "9" * 400,
    "1e999",
    "nan",
    "-",
    " ",
    "{",
    "}",
]
pieces = st.one_of(st.text(), st.lists(st.sampled_from(FRAGMENTS)).map("".join), st.sampled_from(REAL_LINES))
spliced = st.tuples(pieces, st.integers(0, 120), pieces).map(lambda p: p[0][: p[1]] + p[2] + p[0][p[1] + 1 :])


@settings(max_examples=400)
@given(st.lists(pieces | spliced, max_size=8))
def test_any_text_gives_a_sound_reading_or_none(lines):
    for reading in filter(None, read(*lines, patterns=[r"cost (?P<cost>\S+)"])):
        assert all(isinstance(value, float) for value in reading.metrics.values())
        assert all(value is None or 0 <= value < math.inf for value in (reading.done, reading.eta_s))
        assert all(value is None or 0 < value < math.inf for value in (reading.rate, reading.total))


@pytest.mark.parametrize("unit", ["1", " ", "a", "loss ", "loss=", "1,", "[", " [0:00, ", "━ 1", '{"a":', "val ", "|"])
def test_a_hostile_line_of_any_length_is_read_at_once(unit):
    started = time.process_time()
    read(*(head + unit * 1_000_000 for head in ("", "loss ", "image 1/2 ", bar(1, 2)[:-1])))
    assert time.process_time() - started < 2  # some milliseconds, unless an expression backtracks


def test_the_parser_imports_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import segtui.supervise.scrape.parser\n"
        "assert 'segtui.supervise.tensorboard.tail' not in sys.modules; import segtui.supervise.tensorboard.tail\n"
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{'segtui'}"


def test_the_score_of_a_sanity_check_is_no_validation():
    parser, rule = OutputParser(), "━" * 20
    drawings = [
        f"Sanity Checking {rule} 2/2 0:00:00 • 0:00:00 34.05it/s",
        f"Epoch 0/9 {rule} 0/40 0:00:00 • -:--:-- 0.00it/s val_iou: 0.292",
        f"Epoch 0/9 {rule} 1/40 0:00:00 • -:--:-- 0.00it/s val_iou: 0.292 train_loss: 0.785",
        f"Epoch 1/9 {rule} 0/40 0:00:00 • -:--:-- 0.00it/s val_iou: 0.269 train_loss: 0.785",
    ]
    readings = filter(None, map(parser.parse, drawings))
    assert [reading.metrics["val_iou"] for reading in readings if "val_iou" in reading.metrics] == [0.269]
