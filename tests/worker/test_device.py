"""`auto` among several GPUs, and GPUs that torch can't use. Both the driver and torch's view of it are fakes."""

import contextlib
import os
from types import SimpleNamespace

import pytest
import torch

from segtui.errors import UnavailableError
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.worker import device
from segtui.worker.job import Job
from tests.fake_nvml import GB, Card, idle_cards, install
from tests.shared_server import shared_server

CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def torch_sees(monkeypatch):
    def see(*cards, built="13.0"):
        answers = {
            "is_available": lambda: bool(cards),
            "device_count": lambda: len(cards),
            "get_arch_list": lambda: CU130,
            "get_device_capability": lambda index: cards[index].capability,
            "get_device_properties": lambda index: SimpleNamespace(uuid=cards[index].uuid[4:], name=cards[index].name),
            "set_device": lambda chosen: None,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(built))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", built)

    with contextlib.ExitStack() as claims:
        monkeypatch.setattr(device, "_claims", claims)
        yield see
    os.environ.pop(device.CHOICE_VARIABLE, None)


def choose(run, warnings=None):
    """As a new process of that run would."""
    os.environ.pop(device.CHOICE_VARIABLE, None)
    return str(device.select_device("auto", 0, run, (warnings if warnings is not None else []).append))


def test_runs_that_start_together_take_different_free_gpus_and_then_the_emptiest(monkeypatch, torch_sees, tmp_path):
    torch_sees(*shared_server(monkeypatch))
    warnings = []
    assert ([choose(tmp_path / name, warnings) for name in "ab"], warnings) == (["cuda:5", "cuda:7"], [])
    assert choose(tmp_path / "c", warnings) == "cuda:4"
    assert "No GPU was free" in warnings[0] and "52.3 GB left" in warnings[0]
    assert str(device.select_device("auto")) == "cuda:4"  # a process that the worker starts
    assert [str(device.select_device(name)) for name in ("cuda", "cuda:2")] == ["cuda:0", "cuda:2"]


def test_gpus_are_matched_by_uuid_and_not_by_number(monkeypatch, torch_sees, tmp_path):
    torch_sees(*reversed(install(monkeypatch, *idle_cards(1), Card("GPU-busy", "H100"))))
    assert choose(tmp_path) == "cuda:1"


def test_ranks_of_one_run_never_share_a_gpu_while_there_are_enough(monkeypatch, torch_sees, tmp_path):
    torch_sees(*install(monkeypatch, *idle_cards(3)))
    assert choose(tmp_path / "other") == "cuda:0"
    assert [choose(tmp_path / "run") for _ in range(3)] == ["cuda:1", "cuda:2", "cuda:0"]


def test_without_nvml_ranks_spread_in_order(monkeypatch, torch_sees):
    install(monkeypatch)
    torch_sees(*idle_cards(2))
    assert [str(device.select_device("auto", rank)) for rank in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize(
    ("capability", "driver", "starts", "built", "said"),
    [
        ((8, 0), "535.104", False, "13.0", ["driver 535.104", "--torch-backend cu126"]),
        ((7, 0), "580.1", True, "13.0", ["has no kernels for the Card", "--torch-backend cu126"]),
        ((8, 0), "580.1", False, None, ["built without CUDA", "--torch-backend cu130"]),
        ((12, 0), "570.2", False, "13.0", ["update it to 580 or newer."]),
        ((8, 0), "470.8", False, "13.0", ["update it to 525 or newer", "--torch-backend cu126"]),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_warned_of(monkeypatch, torch_sees, capability, driver, starts, built, said):
    cards = install(monkeypatch, Card("GPU-a", "Card", capability=capability), driver=driver)
    torch_sees(*cards * starts, built=built)
    folder, warnings = create_run(Spec("train")), {}
    report = SimpleNamespace(warn=warnings.__setitem__, info=lambda **facts: None)
    assert Job(folder, folder.spec(), folder.new_attempt(0), report).device.type == "cpu"
    with pytest.raises(UnavailableError) as refused:
        device.select_device("cuda")
    assert all(part in warnings["device"] and part in str(refused.value) for part in said)


def test_a_gpu_without_kernels_is_passed_over_and_a_hidden_one_is_no_fault(monkeypatch, torch_sees, tmp_path):
    old = Card("GPU-a", "V100", used=0, busy=0, capability=(7, 0))
    torch_sees(*install(monkeypatch, old, Card("GPU-b", "L4", used=GB, capability=(8, 9))))
    assert choose(tmp_path) == "cuda:1"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torch_sees()
    assert (choose(tmp_path, warnings := []), warnings) == ("cpu", [])
