"""The event files were written by torch's and TensorFlow's own writers (scripts/capture_outputs.py)."""

import math
import os
import struct
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.record.events.names import loss_rank
from segtui.supervise.tensorboard.tail import TensorBoardTail, _checksum
from segtui.supervise.tensorboard.wire import values_in

CAPTURED = Path(__file__).with_name("captured")
NAME = "events.out.tfevents.0"
TORCH = (CAPTURED / "torch_events" / NAME).read_bytes()
TORCH_SCALARS = [(0, "Loss/train"), (1, "Loss/train"), (2, "Loss/train"), (3, "single"), (2**40, "double")]


def drain(tail):
    found = tail.read()
    while tail.behind:
        found += tail.read()
    return found


def places(scalars):
    return [(step, tag) for _, step, tag, _ in scalars]


def test_torchs_scalars_are_read_once_and_its_other_records_are_not():
    tail = TensorBoardTail(CAPTURED / "torch_events")
    found = sorted(tail.read(), key=lambda scalar: (scalar[0], -scalar[3]))  # add_scalars gives its values one time
    assert places(found) == [*TORCH_SCALARS, (3, "iou/road"), (3, "iou/car")]
    values = [value for *_, value in found]
    assert math.isnan(values.pop(2))
    assert values == [0.5, 0.25, 1.5, 0.1, 0.75, 0.125]
    assert all(t > 1.7e9 for t, *_ in found)
    assert tail.read() == []


def test_tensorflows_splits_are_kept_apart():
    assert [scalar[1:] for scalar in TensorBoardTail(CAPTURED / "tensorflow_events").read()] == [
        (0, "train/epoch_loss", 0.5),
        (1, "train/epoch_loss", 0.25),
        (0, "validation/epoch_loss", 9),
        (1, "validation/epoch_loss", math.inf),
    ]


@pytest.mark.parametrize(
    ("folders", "tags"),
    [
        (["train", "eval_city"], {"train/epoch_loss", "eval_city/epoch_loss"}),
        (["run", "run/val_0"], {"epoch_loss", "val_0/epoch_loss"}),
        (["test_run", "test_run/fold_1"], {"epoch_loss"}),
    ],
)
def test_a_held_out_folder_does_not_add_to_the_training_curve(tmp_path, folders, tags):
    for folder in folders:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / NAME).write_bytes((CAPTURED / "tensorflow_events/train" / NAME).read_bytes())
    assert {tag for _, _, tag, _ in TensorBoardTail(tmp_path).read()} == tags


def write_scalar(folder, tag, value):
    entry = b"\x0a" + bytes([len(tag)]) + tag.encode() + b"\x15" + struct.pack("<f", value)
    record = b"\x09" + struct.pack("<d", 1) + bytes([0x2A, len(entry) + 2, 0x0A, len(entry)]) + entry
    length = struct.pack("<Q", len(record))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / NAME).write_bytes(
        length + struct.pack("<I", _checksum(length)) + record + struct.pack("<I", _checksum(record))
    )


def test_a_scalar_named_fps_stays_out_of_the_speed_chart(tmp_path):
    write_scalar(tmp_path, "fps", 300)
    assert TensorBoardTail(tmp_path).read() == [(1, 0, "job_fps", 300)]


@pytest.mark.parametrize("joint", ["_", "/"], ids=["torch", "tensorboardX"])
def test_add_scalars_with_a_file_for_each_of_1203_classes_keeps_them_apart_and_the_loss_too(tmp_path, joint):
    for number in range(1203):
        write_scalar(tmp_path / f"val_iou{joint}c{number}", "val_iou", 0.5)
    tail = TensorBoardTail(tmp_path)
    assert {tag for _, _, tag, _ in drain(tail)} == {f"val_iou/c{number}" for number in range(1203)}
    write_scalar(tmp_path / f"loss{joint}train", "loss", 2)
    tail.search_now()
    assert [(bool(loss_rank(tag)), value) for _, _, tag, value in drain(tail)] == [(True, 2)]


def test_a_file_that_appears_late_and_grows_byte_by_byte_is_read_whole(tmp_path):
    tail = TensorBoardTail(tmp_path / "logs")
    found = tail.read()
    (tmp_path / "logs/version_0").mkdir(parents=True)
    with (tmp_path / "logs/version_0" / NAME).open("wb", buffering=0) as file:
        for byte in TORCH:
            file.write(bytes([byte]))
            found += tail.read()
    assert places(found) == TORCH_SCALARS


def test_damage_costs_one_record_at_most_and_invents_none(tmp_path):
    for position in range(0, len(TORCH), 3):
        (tmp_path / NAME).write_bytes(TORCH[:position] + bytes([TORCH[position] ^ 0x55]) + TORCH[position + 1 :])
        found = places(drain(TensorBoardTail(tmp_path)))
        assert set(found) <= set(TORCH_SCALARS)
        assert len(found) >= len(TORCH_SCALARS) - 1


def test_records_after_a_torn_one_are_read(tmp_path):
    (tmp_path / NAME).write_bytes(TORCH[:-10] + bytes(9000) + TORCH)
    tail = TensorBoardTail(tmp_path)
    assert places(drain(tail)).count((0, "Loss/train")) == 2


def test_a_long_file_is_read_over_several_calls(tmp_path):
    (tmp_path / NAME).write_bytes(TORCH * 1000)
    tail = TensorBoardTail(tmp_path)
    first = tail.read()
    assert 0 < len(first) < 2500
    assert len(first + drain(tail)) == 5000


def test_what_earlier_runs_left_is_passed_over(tmp_path):
    (tmp_path / NAME).write_bytes(TORCH)
    last = max(t for t, *_ in TensorBoardTail(tmp_path).read())
    os.utime(tmp_path / NAME, (last, last))
    assert places(TensorBoardTail(tmp_path, since=last).read()) == TORCH_SCALARS[-1:]


def test_a_second_file_is_found_by_the_last_read(tmp_path):
    (tmp_path / NAME).write_bytes(TORCH)
    tail = TensorBoardTail(tmp_path)
    tail.read()
    (tmp_path / f"{NAME}.1").write_bytes(TORCH)
    tail.search_now()
    assert places(tail.read()) == TORCH_SCALARS


@given(st.binary(max_size=200), st.integers(0, len(TORCH)))
def test_any_bytes_give_true_scalars_or_none(noise, position):
    assert isinstance(values_in(TORCH[position : position + 40] + noise)[0], list)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, NAME).write_bytes(TORCH[:position] + noise + TORCH[position:])
        assert set(places(drain(TensorBoardTail(folder)))) <= set(TORCH_SCALARS)
