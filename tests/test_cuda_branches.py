"""The CUDA branches give the CPU's answers, within a budget of waits for the device.

They run on pretend tensors where there is no GPU. On a real one, torch itself counts the waits.
"""

import copy

import pytest
import torch

from segtui.data.circles import Circles
from segtui.inject.clocks import CudaClock
from segtui.inject.observer import Observer
from segtui.inject.stream import StreamReader
from segtui.metrics.overlap import mask_iou
from segtui.models.mask_filter import Grid
from segtui.models.precision import choose_precision
from segtui.models.sam2.automatic_masks import FastSam2Segmenter, GridSegmenter
from segtui.models.sam2.image import load_sam2, stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from tests.pretend_cuda import CUDA, Pretend, within
from tests.tiny import save_tiny_sam2
from tests.tiny_video import save_tiny_sam2_video

VIDEO = Circles((90, 150), 3, 14, 3, seed=0)


def test_the_waits_are_counted_and_what_a_gpu_refuses_is_refused(waits):
    x = torch.arange(4.0, device=CUDA)
    assert within(0, waits, lambda: (x * torch.tensor(2.0)).sum()).is_cuda
    for wait in (x.sum().item, x.cpu, x.nonzero, lambda: x[x > 1], lambda: torch.tensor([1.0], device=CUDA)):
        waits.clear()
        wait()
        assert len(waits) == 1
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(4)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    with torch.autocast("cuda", torch.bfloat16):
        assert (product := x[None] @ x[:, None]).dtype == torch.bfloat16 and product.softmax(0).dtype == torch.float32


@pytest.mark.parametrize("kind", [FastSam2Segmenter, GridSegmenter])
def test_segment_waits_seven_times_for_an_image(waits, kind, tmp_path):
    model, frame = load_sam2(save_tiny_sam2(tmp_path)), VIDEO.frame(0)
    grid = Grid(points_per_side=9, conf=0, stability=0, iou=0.9)  # more than one batch of the plain path
    frame = frame[::5, ::5]
    expected = FastSam2Segmenter(model, grid)(frame)
    segmenter = kind(model.to(CUDA), grid, precision=choose_precision("auto", CUDA))

    masks = within(7, waits, lambda: segmenter(frame))
    exact = segmenter.in_fp32()(frame)

    assert masks and len(exact) == len(expected)
    assert mask_iou(exact[0].mask.to_array(), expected[0].mask.to_array()) > 0.99


def test_track_waits_twice_for_a_frame_and_once_for_each_object(waits, tmp_path):
    model, truth = load_sam2_video(save_tiny_sam2_video(tmp_path)), VIDEO.truth(0)
    prompts = {1: Prompt(mask=truth == 1), 2: Prompt(clicks=[(*VIDEO.centres(0)[1], 1)])}
    on_cpu = Sam2Tracker(copy.deepcopy(model), prompts, truth.shape)
    tracker = Sam2Tracker(model.to(CUDA), prompts, truth.shape, "bf16")
    for number in range(2):
        pixels = stretch(VIDEO.frame(number), tracker.size)
        [ids] = within(2 + len(prompts) if number else 10, waits, lambda pixels=pixels: tracker.step(pixels))
        assert (ids == on_cpu.step(pixels)[0]).mean() > 0.8


def test_the_hooks_time_steps_and_read_losses_without_waiting(waits, tmp_path):
    observer = Observer(torch, tmp_path)
    if not torch.cuda.is_initialized():  # the hooks pass over subclasses of Tensor, which a pretend one is
        observer._losses._plain = Pretend.__torch_dispatch__
    losses = torch.arange(10.0, device=CUDA)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)

    def loop():
        for loss in losses:
            observer.backward_began(loss)
            observer.backward_ended(None)
            observer.step_began(optimizer)
            observer.step_ended(optimizer)

    within(0, waits, loop)
    torch.cuda.synchronize()
    observer._settle(None)

    facts = observer.facts()
    assert isinstance(observer.clock, CudaClock) and not observer.reporter.off
    assert (facts["device"], facts["totals"]["steps"]) == ("cuda:0", 10)
    assert [loss for _, loss in StreamReader().news(facts["losses"])] == list(range(10))
