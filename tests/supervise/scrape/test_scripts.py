"""The parser on lines in the formats of well-known training code, and on the habits of scripts in the wild."""

import pytest

from segtui.supervise.scrape.parser import OutputParser, Reading


def read(*lines):
    parser = OutputParser()
    return [parser.parse(line, ended=True) or Reading() for line in lines]


def curves(*lines):
    found = {}
    for reading in read(*lines):
        for name, value in reading.metrics.items():
            found.setdefault(name, []).append(value)
    return found


def bar(done, total, rate, postfix="", label=""):
    return f"{label}{100 * done // total:3}%|██   | {done}/{total} [00:01<00:02, {rate:.2f}it/s{postfix}]"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("06/16 08:23:02 - mmengine - INFO - Iter(train) [  6/3000]  eta: 0:34:46  loss: 0.14", {"loss": 0.14}),
        ("06/16 08:23:02 - mmengine - INFO - Iter(val) [17/17]    mIoU: 51.1200", {"val_miou": 51.12}),
        ("[11/24 17:17:38 d2.utils.events]:  iter: 19  total_loss: 5.9  max_mem: 1966M", {"loss": 5.9}),
        ("2023-08-06 00:00:23.126401: train_loss -0.1018", {"loss": -0.1018}),
        ("2023-08-06 00:00:23.129513: Yayy! New best EMA pseudo Dice: 0.629", {"best_dice": 0.629}),
        ("Train Epoch: [0][ 10/992] | Losses/train_all_loss: 8.06e+01 (1.51e+02)", {"loss": 80.6}),
        ("Epoch 1/5:  10%|█   | 458/4580 [00:10<01:30, 45.2img/s, loss (batch)=0.912]", {"loss": 0.912}),
        (bar(5, 10, 4, ", dice_loss - 0.41, iou_score - 0.5"), {"loss": 0.41, "dice_loss": 0.41, "iou_score": 0.5}),
        ("INFO: Validation Dice score: 0.87", {"val_dice_score": 0.87}),
        ("    loss           : 0.31", {"loss": 0.31}),
        ("Iter:[10/247], lr: [0.0099], Loss: 2.1", {"lr": 0.0099, "loss": 2.1}),
        ("Epoch: 4 ValLoss: 0.7 TrainLoss: 0.2", {"val_loss": 0.7, "loss": 0.2}),
        ("loss (train): 0.3 loss (val): 0.6", {"loss": 0.3, "val_loss": 0.6}),
        ("val loss: 0.6, loss: 0.3", {"val_loss": 0.6, "loss": 0.3}),
        ("loss: 0.8 (validation)", {"val_loss": 0.8}),
        ("loss=0.8 phase=val", {"val_loss": 0.8}),
        ("{'loss': 0.8, 'split': 'val'}", {"val_loss": 0.8}),
        ("dev: 0 step 25 loss=0.4", {"loss": 0.4}),
        ("[main] loss=0.4", {"loss": 0.4}),
        ("dice loss: 0.3 | CE loss: 0.2 | total loss: 0.5", {"dice_loss": 0.3, "ce_loss": 0.2, "loss": 0.5}),
        ("Best model saved with loss: 0.11", {"best_loss": 0.11}),
        ("Resumed from epoch 30 with loss 0.13", {"checkpoint_loss": 0.13}),
        ("Epoch(val) [1][9/9]  coco/segm_mAP_s: 0.12", {"val_coco/segm_map_small": 0.12}),
        ("  dice: 0.8123", {"dice": 0.8123}),
        (
            "00:00:23.127418: Pseudo dice [np.float32(0.25), np.float32(nan), np.float32(0.75)]",
            {"dice": 0.5, "dice/0": 0.25, "dice/2": 0.75},
        ),
        ("val IoU: tensor([0.2 0.4])", {"val_iou": 0.3, "val_iou/0": 0.2, "val_iou/1": 0.4}),
        ("Epoch 3, Loss 0.5000, Loss Test 0.7500", {"loss": 0.5, "test_loss": 0.75}),
        ("loss val: 0.25", {"val_loss": 0.25}),
        ("loss=tensor(0.5, device='cuda:0')", {"loss": 0.5}),
    ],
)
def test_a_line_gives_its_metrics(line, expected):
    assert read(line)[0].metrics == expected


@pytest.mark.parametrize(
    "line",
    [
        "Learning rate: 0.01",
        "loss: tensor([0.5, 0.3])",
        " Average Precision  (AP) @[ IoU=0.75      | area=   all | maxDets=100 ] = 0.401",
        "    IOU_THRESHOLDS: [0.3, 0.7]",
        "      loss_mask: 20",
        '  "semantic_loss_ignore_index": 255,',
        "focal_loss_gamma=2.0",
        "grad_acc_steps: 4",
        "conf=0.25 iou=0.7 imgsz=640",
        "Video: 1920x1080, fps=29.97, frames=300",
        "frame=  100 fps=9.5 q=28.0 size=256kB time=00:00:04.00 bitrate= 524.3kbits/s",
        "Saved ckpt/epoch=3-step=400-loss=0.25.ckpt",
        "2024-01-01 10:00:00.123 | INFO | model:loss:42 - built",
        "1/1 ━━━━━━━━━━━━━━━━━━━━ 0s 1.5s/step",
    ],
)
def test_settings_lists_and_file_names_are_not_results(line):
    assert read(line) == [Reading()]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Train: 0 [  50/1251 (  4%)]  Loss: 6.9 (6.9)  Time: 0.5s, 2000.12/s  (0.6s, 1700.00/s)", (50, 1251, 2000.12)),
        ("Epoch: [0]  [  20/2892]  eta: 0:30:00  img/s: 812.5  loss: 3.0 (3.5)", (20, 2892, 812.5)),
        ("[TRAIN] epoch: 3, iter: 600/8000, loss: 0.18, ips: 86.8000 samples/sec | ETA 00:11:22", (600, 8000, 86.8)),
        (" 12/100 ━━━━━━━━━━━━━━━━━━━━ 2:10 1s/step - loss: 0.5", (12, 100, None)),
        ("3/16, train_loss: 0.67", (3, 16, None)),
        ("Epoch 0/100 3/24 loss: 3.1 time 1.20s", (3, 24, None)),
        ("Epoch 1, Itrs 10/30000, Loss=1.9", (10, 30000, None)),
        ("[12/25 10:00:00] loss 0.41", (None, None, None)),
        ("12/25 10:00:00 - INFO - loss 0.41", (None, None, None)),
        ("Iter 3/10 loss 0.4 data 0.01 s/it total 0.5 s/it", (3, 10, 2)),
        ("epoch 1 batch 20 loss 0.4", (20, None, None)),
        ("epoch=1 batch=16 loss=0.4", (None, None, None)),
        ("FPS: 31.4", (None, None, 31.4)),
    ],
)
def test_progress_and_speed(line, expected):
    (reading,) = read(line)
    assert (reading.done, reading.total, reading.rate) == expected


@pytest.mark.parametrize("place", ['  File "/work/train.py", line 11, in main', "/work/train.py:11: UserWarning: old"])
def test_code_in_a_traceback_or_a_warning_is_not_a_result(place):
    assert curves("loss=0.4", place, "    weights = dict(loss=1.0, dice=0.5)", "  loss=0.3") == {"loss": [0.4, 0.3]}


def test_a_clips_frame_rate_does_not_replace_the_bars_speed():
    assert [reading.rate for reading in read("fps: 25", bar(1, 9, 4))] == [None, 4]


@pytest.mark.parametrize("line", ["Epoch 2/10 loss: 1.5", "Epoch [ 2/10], Loss: 1.5"])
def test_epochs_are_progress_but_not_steps(line):
    (reading,) = read(line)
    assert (reading.done, reading.total, reading.aside) == (2, 10, True)


def test_steps_within_an_epoch_name_it():
    assert read("epoch 7/600", "1/16, train_loss: 0.6")[1].phase == "Epoch 7/600"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("Loss: 18.5", "other_loss"),
        ("Averaged stats: loss: 18.5 (7.2)", "other_loss"),
        (" Accuracy: 44.0%, Avg loss: 18.5", "avg_loss"),
        ("epoch 1 average loss: 18.5", "average_loss"),
        ("Epoch [1/10] Train Loss: 18.5", "train_loss"),
        ("20/20 ━━━━━━━━━━━━━━━━━━━━ 1s 8ms/step - loss: 18.5", "other_loss"),
    ],
)
@pytest.mark.parametrize("step", ["[{0}/100] loss: 0.{0}", bar(50, 100, 2, ", loss=0.{0}")])
def test_a_summary_or_a_test_stays_off_the_curve_of_the_steps(step, line, name):
    found = curves(step.format(1), step.format(2), line, step.format(3))
    assert (found["loss"], found[name]) == ([0.1, 0.2, 0.3], [18.5])


def test_a_plain_loss_without_a_step_does_not_displace_the_training_loss():
    found = curves("Train loss: 0.3", "Validation", "Loss: 0.9", "Train loss: 0.2")
    assert found == {"loss": [0.3, 0.2], "other_loss": [0.9]}


@pytest.mark.parametrize("label", ["", "Epoch {}: "])
def test_a_shorter_bar_with_the_same_label_gives_neither_the_loss_nor_the_speed(label):
    lines = [
        bar(done, total, rate, f", loss={loss + epoch + done / total}" if done else "", label.format(epoch))
        for epoch in (1, 2)
        for total, rate, loss in ((50, 7, 0), (10, 30, 100))
        for done in (0, total // 2, total)
    ]
    assert curves(*lines) == {"loss": [1.5, 2, 2.5, 3], "other_loss": [101.5, 102, 102.5, 103]}
    assert {reading.rate for reading in read(*lines)} == {None, 7}


def test_the_loss_on_the_bar_of_epochs_is_not_a_steps():
    inner = [bar(done, 30, 9, f", loss=0.{done}") for done in (1, 2, 30)]
    found = curves(bar(0, 3, 1, label="epochs: "), *inner, bar(0, 3, 1, ", loss=50", "epochs: "))
    assert found == {"loss": [0.1, 0.2, 0.3], "other_loss": [50]}


def test_a_shorter_bar_that_comes_round_again_is_the_next_stage():
    stages = [(50, 1), (10, 2), (10, 3), (10, 4)]
    lines = [bar(done, total, 2, f", loss={loss}") for total, loss in stages for done in (0, total // 2, total)]
    assert curves(*lines) == {"loss": [1, 3, 4], "other_loss": [2]}


def test_parts_on_lines_of_their_own_do_not_become_the_loss():
    lines = ["dice loss: 0.3", "ce loss: 0.2"] * 2
    assert curves(*lines) == {"dice_loss": [0.3, 0.3], "ce_loss": [0.2, 0.2]}


def test_the_only_loss_is_the_loss():
    assert curves("Dice loss: 0.3", "Dice loss: 0.2") == {"dice_loss": [0.3, 0.2], "loss": [0.2]}
