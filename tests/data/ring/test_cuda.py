"""The CUDA path: on a real device where there is one, and its bookkeeping against a stand-in everywhere."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from segtui.data import RingLoader
from segtui.data.ring.layout import Layout
from segtui.data.ring.slots import CudaSlots
from tests.data.ring import datasets
from tests.data.ring.datasets import Made


class Copy:
    finished = False

    def query(self):
        return self.finished

    def synchronize(self):
        self.finished = True


@pytest.fixture
def cuda(monkeypatch):
    """Records calls to CUDA. Its copies finish only when told to, or waited for."""
    fake = SimpleNamespace(calls=[], copies=[], status=0)
    stream = SimpleNamespace(
        device=torch.device("cpu", 1),
        record_event=lambda: fake.copies.append(Copy()) or fake.copies[-1],
        synchronize=lambda: fake.calls.append("synchronize"),
        wait_event=lambda event: None,
    )
    runtime = SimpleNamespace(
        cudaHostRegister=lambda address, size, flags: fake.calls.append(("pin", address, size)) or fake.status,
        cudaHostUnregister=lambda address: fake.calls.append(("unpin", address)),
    )
    for name, value in {"Stream": stream, "current_stream": stream, "cudart": runtime}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    for name in ("stream", "device"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    layout = Layout(torch.zeros(4), 2)
    fake.ring = np.zeros((2, layout.slot_bytes), np.uint8)
    fake.slots = lambda: CudaSlots(fake.ring, layout, torch.device("cpu"))
    return fake


def test_a_slot_is_reused_only_after_its_copy_has_finished(cuda):
    slots = cuda.slots()
    slots.deliver(slots.take(), 2)
    assert slots.take() == 1 and not cuda.copies[0].finished
    slots.deliver(1, 2)
    assert slots.take() == 0
    assert [copy.finished for copy in cuda.copies] == [True, False]


def test_the_ring_is_pinned_once_and_unpinned_after_the_last_copy(cuda):
    slots = cuda.slots()
    for _ in range(5):
        slots.deliver(slots.take(), 2)
    slots.close()
    slots.close()
    address = cuda.ring.ctypes.data
    assert cuda.calls == [("pin", address, cuda.ring.nbytes), "synchronize", ("unpin", address)]


def test_the_caller_waits_on_the_device_of_the_copy_whichever_is_current(cuda, monkeypatch):
    slots, stream, asked = cuda.slots(), torch.cuda.Stream(), []
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: asked.append(device) or stream)
    slots.deliver(slots.take(), 2)
    assert asked == [stream.device]


def test_a_refusal_to_pin_is_a_warning(cuda):
    cuda.status = 2
    with pytest.warns(RuntimeWarning, match="page-lock"):
        slots = cuda.slots()
    slots.close()
    assert not slots.pinned and len(cuda.calls) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_on_a_busy_gpu_match_dataloader(workers):
    dataset = Made(200, datasets.labelled)
    with RingLoader(dataset, 4, num_workers=workers, device="cuda") as loader:
        results = []
        for image, label in loader:
            assert image.is_cuda and label.is_cuda
            torch.cuda._sleep(5_000_000)  # so that the loop runs far ahead of the kernels that read its batches
            results.append([image + 0, label + 0])
        assert loader.pinned == (workers > 0)
    datasets.assert_same([[part.cpu() for part in batch] for batch in results], list(DataLoader(dataset, 4)))


@pytest.mark.gpu
def test_closing_unpins_the_ring():
    with RingLoader(Made(8, datasets.large), 4, num_workers=1, device="cuda") as loader:
        next(iter(loader))
        host = loader._pool.slots._views[0][0]
        assert host.is_pinned()
    assert not host.is_pinned()
