"""Which GPUs a run is found to use, and what is read of them."""

import pynvml
import pytest

from segtui.record.state.attempt import AttemptState
from segtui.supervise.watchdog import Watchdog
from segtui.system.gpu import Nvml
from segtui.system.gpu_watch import GpuWatch
from tests.fake_nvml import GB, Card, FakeNvml, idle_cards


def sample(*cards, visible=None, container=False, opened=True, uuid=None, **fake):
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    return GpuWatch(Nvml(FakeNvml(*cards, **fake)), environment, container, lambda pid: opened).sample([10, 11], uuid)


def test_memory_is_the_runs_own_on_the_gpus_that_it_uses():
    fields, by_pid = sample(
        Card("GPU-a", processes={99: GB}), Card("GPU-b", processes={10: 2 * GB, 11: GB, 98: 5 * GB})
    )
    assert (fields["gpu_bytes"], fields["gpu_scope"], by_pid) == (3 * GB, "process", {10: 2 * GB, 11: GB})
    (gpu,) = fields["gpus"]
    assert (gpu["uuid"], gpu["utilisation_percent"], gpu["temperature_c"], gpu["power_w"]) == ("GPU-b", 80, 61, 250)


@pytest.mark.parametrize("container", [False, True])
def test_a_run_that_uses_no_gpu_has_no_figure(container):
    fields, _ = sample(Card("GPU-a", processes={10 if container else 99: GB}), container=container, opened=False)
    assert (fields["gpu_bytes"], fields["gpu_reason"]) == (None, "no process of this run uses a GPU")


def test_host_pids_in_a_container_give_device_wide_memory_labelled_so():
    fields, by_pid = sample(Card("GPU-a", processes={424242: GB}), container=True)
    assert (fields["gpu_bytes"], fields["gpu_scope"], by_pid) == (10 * GB, "device", {})


@pytest.mark.parametrize("size", [None, 2**64 - 1])
def test_a_missing_figure_for_a_process_is_never_added_up(size):
    fields, by_pid = sample(Card("GPU-a", processes={10: size, 11: GB}))
    assert (fields["gpu_bytes"], fields["gpu_scope"], by_pid) == (10 * GB, "device", {})


def test_each_field_fails_alone_and_an_old_driver_falls_back():
    refuses = {"power": pynvml.NVML_ERROR_NOT_SUPPORTED, "v2": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}
    (gpu,) = sample(Card("GPU-a", processes={10: GB}, refuses=refuses))[0]["gpus"]
    assert (gpu["power_w"], gpu["temperature_c"], gpu["used_bytes"]) == (None, 61, 11 * GB)
    assert gpu["reasons"] == {"power_w": "this GPU does not report it"}


def test_a_mig_parent_refuses_and_its_slice_answers():
    refuses = dict.fromkeys(("memory", "busy", "processes"), pynvml.NVML_ERROR_NO_PERMISSION)
    fields, _ = sample(Card("GPU-a", refuses=refuses))
    assert fields["gpu_bytes"] is None
    assert "MIG" in fields["gpu_reason"]
    fields, _ = sample(Card("GPU-a", refuses=refuses, slices=[Card("MIG-s", processes={10: GB})]), visible="MIG-s")
    assert (fields["gpu_bytes"], fields["gpus"][0]["uuid"]) == (GB, "MIG-s")


def test_unified_memory_is_explained():
    fields, _ = sample(Card("GPU-a", processes={10: None}, refuses={"memory": pynvml.NVML_ERROR_NOT_SUPPORTED}))
    assert (fields["gpu_bytes"], fields["gpu_reason"], fields["gpu_percent"]) == (
        None,
        "this GPU shares the machine's RAM",
        80,
    )


def test_a_missing_driver_is_explained():
    fields, _ = sample(init_error=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    assert fields["gpu_bytes"] is None
    assert "NVIDIA" in fields["gpu_reason"]


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        ("1", ["GPU-bb"]),
        ("1,0", ["GPU-bb", "GPU-aa"]),
        ("GPU-a", ["GPU-aa"]),
        ("", []),
        ("-1", []),
        ("0,7,1", ["GPU-aa"]),
    ],
)
def test_cuda_visible_devices(visible, uuids):
    fields, _ = sample(Card("GPU-aa"), Card("GPU-bb"), visible=visible, container=True)
    assert [gpu["uuid"] for gpu in fields["gpus"]] == uuids
    assert fields["gpu_bytes"] == (10 * GB * len(uuids) or None)


def test_an_index_is_not_trusted_among_unlike_gpus_but_a_uuid_is():
    cards = Card("GPU-aa", "T4"), Card("GPU-bb", "H100")
    assert len(sample(*cards, visible="0", container=True)[0]["gpus"]) == 2
    assert [gpu["name"] for gpu in sample(*cards, visible="0", container=True, uuid="GPU-bb")[0]["gpus"]] == ["H100"]


def test_other_peoples_memory_never_becomes_the_runs_peak():
    card, state = Card("GPU-a", used=70 * GB), AttemptState()
    watch = GpuWatch(Nvml(FakeNvml(card)), {}, True, lambda pid: True)
    for t, listed in enumerate([{}, {10: GB}, {10: None}, {}]):  # before its context exists, working, and exiting
        card.processes = listed
        state.apply("supervisor", {"t": t, "ev": "sample", **watch.sample([10], "GPU-a")[0]})
        assert Watchdog({"gpu_bytes": 2 * GB}).breach(state, t) is None
    assert (state.series["gpu_bytes"].total.max, state.sample["gpu_scope"]) == (GB, "process")


def test_clients_of_the_mps_server_are_counted():
    fields, by_pid = sample(Card("GPU-a", processes={99: 30_000_000}, clients={10: 2 * GB, 98: GB}))
    assert (fields["gpu_bytes"], fields["gpu_scope"], by_pid) == (2 * GB, "process", {10: 2 * GB})


@pytest.mark.parametrize("listed", [{424242: 79 * GB}, {}], ids=["host PIDs", "no PIDs"])
def test_in_a_container_one_full_gpu_of_eight_reads_as_full(listed):
    cards = idle_cards(8)
    cards[5].busy, cards[5].used, cards[5].processes = 100, 79 * GB, listed
    fields, _ = sample(*cards, container=True)
    assert (fields["gpu_percent"], fields["gpu_bytes"], fields["gpu_limit_bytes"]) == (100, 79 * GB, 80 * GB)


def test_in_a_container_the_gpus_of_strangers_who_came_before_or_after_are_left_out():
    cards, opened = idle_cards(8), set()
    watch = GpuWatch(Nvml(FakeNvml(*cards)), {}, True, opened.__contains__)
    cards[0].processes = {500: GB}
    assert watch.sample([10])[0]["gpus"] == []
    opened.add(10)
    cards[5].processes = {600: GB}
    watch.sample([10])
    cards[2].processes = {700: GB}
    fields, _ = watch.sample([10])
    assert ([gpu["uuid"] for gpu in fields["gpus"]], fields["gpu_scope"]) == ([cards[5].uuid], "device")
