import pytest

from segtui.supervise.scrape.parser import OutputParser


def readings(text):
    parser = OutputParser()
    return [reading for line in text.splitlines() if (reading := parser.parse(line, ended=True))]


@pytest.mark.parametrize(
    "text",
    [
        "epoch  train_loss  valid_loss  dice  time\n0  0.5  0.75  0.25  01:10\nBest model\n1  0.4  nan  0.3  01:09",
        "  epoch    train_loss    valid_loss   dice\n-----  --------  ----  ---\n  0  0.5  0.75  0.25\n 1 0.4 nan .3",
        "| Epoch | Training Loss | Validation Loss | Dice |\n|-|-|-|-|\n| 1/2 | .5 | .75 | .25 |\n|2/2|0.4|nan|0.3|",
        "Step   Training Loss   Validation Loss   Dice\n500   0.5   0.75   0.25\n1000   0.4   nan   0.3",
        "epoch,loss,val_loss,dice\n0,0.5,0.75,0.25\n1,0.4,nan,0.3",
        "iter loss val_loss dice\n10 5e-1 0.75 0.25\n20 4e-1 nan 0.3",
    ],
)
def test_each_row_of_a_table_gives_its_columns(text):
    first, second = (reading.metrics for reading in readings(text))
    assert first == {"loss": 0.5, "val_loss": 0.75, "dice": 0.25}
    assert (second["loss"], str(second["val_loss"]), second["dice"]) == (0.4, "nan", 0.3)


@pytest.mark.parametrize(
    "text",
    [
        "| Class | IoU | Acc |\n| road | 97.1 | 98.2 |\n| 1 | 50.0 | 60.0 |",
        "computing the loss\n224 224 3",
        "epoch  loss  dice\nshape  3  224\n1  2",
        "1  0.5  0.25",
    ],
)
def test_other_columns_of_numbers_give_nothing(text):
    assert readings(text) == []


def test_a_log_that_only_names_its_epochs_gives_progress_and_a_learning_rate():
    text = "lr: 0.5\n" + "".join(
        f"12:00:0{n}: Epoch {n}\n12:00:0{n}: Current learning rate: 0.0{9 - n}\ntrain_loss -0.{n}\nbest epoch: 0\n"
        for n in (1, 2)
    )
    found = readings(text)
    assert [each.phase for each in found if each.phase] == ["Epoch 1", "Epoch 2"]
    assert [each.metrics["lr"] for each in found if "lr" in each.metrics] == [0.08, 0.07]


@pytest.mark.parametrize(
    "log",
    [
        "Epoch   Loss    Val Loss\n[2/10]  0.5     0.6",
        "Epoch  Loss  Val Loss\n2 / 10  0.5  0.6",
        "2024-01-01 10:00:00 - a - INFO - epoch  loss  val_loss\n2024-01-01 10:00:05 - a - INFO - 2  0.5  0.6",
        "INFO:root:epoch  loss  val_loss\nINFO:root:    2  0.5  0.6",
        "[10:00:00] epoch  loss  val_loss\n[10:00:09] 2  0.5  0.6",
        "time      epoch  loss  val_loss\n10:00:09  2  0.5  0.6",
        "[rank0]: epoch  loss  val_loss\n[rank0]: 2  0.5  0.6",
        "# epoch loss val_loss\n2 0.5 0.6",
        "  epoch    train_loss    cp    valid_loss\n      2        0.5000              0.6000",
        "Epoch  Split  Loss\n2  train  0.5\n2  val  0.6",
    ],
)
def test_prefixes_blank_cells_and_a_column_for_the_split(log):
    parser = OutputParser()
    readings = filter(None, [parser.parse(line, True) for line in log.splitlines()])
    assert [item for reading in readings for item in reading.metrics.items()] == [("loss", 0.5), ("val_loss", 0.6)]
