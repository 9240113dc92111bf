import math

import pytest

from segtui.record.events import names
from segtui.record.events.writer import EventWriter
from segtui.record.log.meter import Meter
from segtui.record.state.reader import AttemptReader, read_run
from segtui.record.state.score import score_of
from segtui.record.state.series import Point
from segtui.record.state.training_axes import axes_of, converter, placed
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.supervise.output_metrics import OutputListener


class Job:
    """Logs and prints into a run folder, a second passing with each call."""

    def __init__(self):
        self.folder, self.now = create_run(Spec("command")), 1000
        self.start()

    def start(self):
        self.attempt = self.folder.claim_attempt(0)
        self.attempt.output.touch()
        self.writer = EventWriter(self.attempt.events)
        emit = self.writer.emit
        self.writer.emit = lambda ev, **fields: emit(ev, **{**fields, "t": self.now})
        self.meter, self.listener = Meter(self.writer), OutputListener(self.attempt.output, [], self.writer)

    def log(self, send=True, **values):
        self.now += 1
        self.meter.add(values)
        if send:
            self.meter.send()

    def print(self, line):
        self.now += 1
        with self.attempt.output.open("a") as file:
            file.write(line + "\n")
        self.listener.poll()

    @property
    def state(self):
        self.meter.send()
        self.writer.flush()
        return read_run(self.folder)

    def along(self, axis, name):
        state = self.state
        return [point.t for point in placed(state.series(name).points(), converter(state, axis))]

    @property
    def best(self):
        score = score_of(self.state)
        return score["best"], score["best_step"], score["best_epoch"]


@pytest.mark.parametrize(
    ("logged", "chosen"),
    [
        (["loss", "iou", "val_acc", "val_miou", "val_iou_road", "test_iou", "best_val_iou"], "val_miou"),
        (["val_box_map50-95", "val_mask_map50", "val_mask_map50-95", "val_precision"], "val_mask_map50-95"),
        (["Dice/valid", "Dice/train", "val_dice_loss"], "Dice/valid"),
        (["loss", "eval_loss", "dice"], "dice"),
        (["loss", "eval_loss"], "eval_loss"),
        (["val_iou/class_0", "val_iou/class_1", "val_loss", "val_dice"], "val_dice"),
        (["val_iou_background", "val_iou_crack", "val_f1"], "val_f1"),
        (["val_acc", "valid_per_image_iou", "valid_dataset_iou"], "valid_dataset_iou"),
        (["val_loss", "val_iou_road", "val_iou_sky"], "val_iou_road"),
        (["loss", "dice_loss", "train_iou", "iou_threshold", "lr", "heatmap"], None),
    ],
)
def test_the_main_score_is_of_held_out_masks(logged, chosen):
    assert names.main_score(logged) == chosen


def test_losses_and_distances_under_other_names_are_better_when_lower():
    assert not any(map(names.higher_is_better, ["val_bce", "val/ce", "val_asd", "valloss", "DiceLoss", "val_fpr"]))
    assert all(map(names.higher_is_better, ["val_map", "val_dice", "val_nsd", "val_recall"]))


@pytest.mark.parametrize(("metric", "best"), [("val_iou:lower", 0.2), ("val_iou: Higher", 0.9), ("val_iou", 0.9)])
def test_a_user_may_say_which_way_is_better(metric, best):
    job = Job()
    for step, value in enumerate((0.5, 0.9, 0.2, 0.4)):
        job.log(step=step, loss=1, val_iou=value)
    state = job.state
    state.spec.options["metric"] = metric
    assert score_of(state)["best"] == best


def test_the_best_step_is_exact_though_values_are_merged():
    job = Job()
    for step, iou in enumerate([0.2, 0.7, math.nan, 0.5], 1):
        job.log(False, loss=1 / step, step=100 * step)
        job.log(False, val_iou=iou, epoch=step)
    assert job.best == (0.7, 200, 2)
    assert score_of(job.state)["last"] == 0.5


def test_only_the_last_batch_of_a_validation_counts_and_its_count_is_no_step():
    job = Job()
    for epoch, running in enumerate([(0.9, 0.4), (0.95, 0.6)]):
        for step in range(5):
            job.log(loss=1.0, step=step, total=5, phase="train")
        for batch, iou in enumerate(running):
            job.log(val_iou=iou, step=batch, total=2, phase="val", epoch=epoch)
    assert job.along("step", "loss") == list(range(10))
    assert job.best == (0.6, 9, 1)


def test_a_lower_loss_is_better():
    job = Job()
    for step, loss in enumerate([0.9, 0.3, 0.4], 1):
        job.print(f"step {step}/3 loss={loss / 2} val_loss={loss}")
    assert job.best == (0.3, 2, None)


@pytest.mark.parametrize("heading", [True, False], ids=["named-first", "named-last"])
def test_printed_steps_add_up_over_epochs_however_those_are_named(heading):
    job = Job()
    for epoch, dice in enumerate([0.5, 0.8, 0.7], 1):
        job.print(f"Epoch {epoch}/3" * heading)
        job.print("step 10/20 loss=0.5")
        job.print("step 20/20 loss=0.4")
        job.print(f"epoch {epoch} " * (not heading) + f"val_dice={dice}")
    assert job.along("step", "loss") == [10, 20, 30, 40, 50, 60]
    assert job.along("epoch", "loss") == [0.5, 1, 1.5, 2, 2.5, 3]
    assert job.best == (0.8, 40, 2)


def test_an_epoch_under_way_is_not_drawn_as_a_whole_one():
    job = Job()
    for step in range(1, 11):
        job.log(loss=1.0, step=step, epoch=(step - 1) // 4)
    assert job.along("epoch", "loss") == [step / 4 for step in range(1, 11)]


def test_steps_that_cannot_be_known_are_not_guessed():
    job = Job()
    for epoch in (1, 2):
        for step in (10, 20):  # of how many?
            job.print(f"epoch {epoch} step {step} loss=0.5")
        job.print(f"epoch {epoch} val_iou=0.{epoch}")
    assert axes_of(job.state) == ("time", "epoch")
    assert job.best == (0.2, None, 2)


def test_a_resumed_run_keeps_its_best_and_replaces_the_steps_that_it_repeats():
    job = Job()
    for step in (1, 2, 3, 4):
        job.log(loss=1.0, val_iou=0.9 if step == 2 else 0.1, step=step)
    job.writer.flush()
    reader = AttemptReader(job.attempt)
    reader.poll()
    reader.save_summary()
    job.start()
    for step in (3, 4, 5):
        job.log(loss=1.0, val_iou=0.5, step=step)
    assert sorted(set(job.along("step", "loss"))) == [1, 2, 3, 4, 5]
    assert job.best == (0.9, 2, None)


def test_points_stay_in_order_when_steps_go_back():
    points = [Point(t, t, t, t, 1, 0) for t in range(4)]
    assert [(point.t, point.mean) for point in placed(points, [1, 5, 3, 4].__getitem__)] == [(1, 0), (3, 2), (4, 3)]


def test_a_run_of_an_older_release_has_a_best_but_only_a_time_axis():
    job = Job()
    for iou in (0.6, 0.4):
        job.writer.emit("metrics", values={"val_iou": iou}, done=3)
    assert (axes_of(job.state), job.best) == (("time",), (0.6, None, None))


def test_the_dice_over_cases_comes_before_the_mean_iou():
    assert names.main_score(["val_miou", "val_dice/a", "val_dice/b", "val_case_dice"]) == "val_case_dice"
    assert names.is_essential("val_case_dice")
