"""The CUDA branches give the CPU's answers, within a budget of waits for the device.

They run on pretend tensors where there is no GPU. On a real one, torch itself counts the waits.
"""

import copy
import warnings
from collections import Counter
from unittest.mock import Mock

import pytest
import torch

from segtui.config.labels import LabelOptions
from segtui.data import volume
from segtui.data.circles import Circles
from segtui.data.cultures import write_cultures
from segtui.data.dataset import open_dataset
from segtui.data.dataset.loading import Report
from segtui.data.dataset.volumes import samples_of
from segtui.inference.tiling import predict
from segtui.inject.clocks import CudaClock
from segtui.inject.observer import Observer
from segtui.inject.stream import StreamReader
from segtui.metrics.overlap import mask_iou
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.mask_filter import Grid
from segtui.models.precision import choose_precision
from segtui.models.sam2.automatic_masks import FastSam2Segmenter, GridSegmenter
from segtui.models.sam2.image import load_sam2, stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, VolumeNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.models.semantic.objects.rules import Rules
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import CropSampler, PatchSampler
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.training.semantic.scoring import score
from segtui.training.semantic.steps import SemanticSteps
from segtui.training.semantic.tiles import TileStore
from segtui.training.semantic.volume_plan import choose_grid, plan_volumes
from segtui.workloads.self_test.train import circles_dataset
from tests.data.made import opened, slices
from tests.pretend_cuda import CPU, CUDA, Pretend, pretend_cuda
from tests.tiny import save_tiny_sam2
from tests.tiny_semantic import save_tiny_checkpoint, tiny_dino
from tests.tiny_video import save_tiny_sam2_video
from tests.tiny_volumes import clouds, volume_model, write_scans

VIDEO = Circles((90, 150), 3, 14, 3, seed=0)


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def waits(request):
    """A list that gains an entry whenever the host waits for the device."""
    if request.param == "pretend":
        if torch.cuda.is_available():
            pytest.skip("there is a real GPU")
        with pretend_cuda() as device:
            yield device.waits
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        yield caught
        torch.cuda.set_sync_debug_mode("default")


def within(budget, waits, work):
    waits.clear()
    result = work()
    assert len(waits) <= budget, Counter(map(str, waits))
    return result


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


@pytest.mark.parametrize(("scale", "tile", "tiles"), [(1, 768, 1), (0.5, 64, 2)])
def test_predict_waits_four_times_for_a_tile(waits, scale, tile, tiles, tmp_path):
    folder, frame = str(save_tiny_checkpoint(tmp_path / "model", scale=scale, tile=tile)), VIDEO.frame(0)
    expected, model = predict(load_semantic(folder, CPU), frame), load_semantic(folder, CPU)
    model.network.to(CUDA)

    found = within(4 * tiles, waits, lambda: predict(model, frame))

    assert (found.labels == expected.labels).mean() > 0.97
    assert found.uncertainty == pytest.approx(expected.uncertainty, abs=0.01)


@pytest.mark.parametrize("gpu_bytes", [0, 1 << 30], ids=["cache-in-ram", "cache-on-gpu"])
def test_train_waits_six_times_to_encode_a_tile_and_never_in_a_step(waits, gpu_bytes, tmp_path, monkeypatch):
    dataset = circles_dataset(tmp_path, 64)
    plan = make_plan(slices(dataset), 0, "head", "cuda", 300, Wishes(scale=1, crop=32, batch_size=2))
    network = HeadNetwork(tiny_dino(), 3, 2, plan.stride, (4, 8, 8)).to(CUDA, memory_format=torch.channels_last).eval()
    cache = EmbeddingCache("", 1 << 30, DiskCache(tmp_path, 0), CUDA, gpu_bytes)
    model = SemanticModel(plan.preprocessing(dataset), network, ClassObjective(dataset.classes))
    store = TileStore(model, plan, cache, 0)
    for sample in slices(dataset)[:2]:
        assert within(6, waits, lambda sample=sample: store.add(*store.cut(sample, None)))
    sampler = CropSampler(store, "all")
    steps = SemanticSteps(model, sampler, Ranks(), per_epoch=2, lr=0.01, precision="bf16", seed=0)

    assert_learns_without_waiting(waits, steps, network.head, monkeypatch)


def test_a_step_with_objects_never_waits_and_their_rules_are_fitted(waits, tmp_path, monkeypatch):
    write_cultures(tmp_path)
    dataset = open_dataset(LabelOptions(data=tmp_path / "labelled"), Mock(Report))
    plan = make_plan(slices(dataset), 0, "head", "cuda", 300, Wishes(scale=0.3, crop=32, batch_size=2))
    objective = ObjectObjective(dataset.classes, (1, 2))
    network = HeadNetwork(tiny_dino(), dataset.intensity.channels, len(objective.outputs), plan.stride, (4, 8, 8))
    model = SemanticModel(plan.preprocessing(dataset), network.to(CUDA, memory_format=network.layout).eval(), objective)
    store = TileStore(model, plan, EmbeddingCache("", 1 << 30, DiskCache(tmp_path, 0), CUDA, 1 << 30), 0)
    store.add(*store.cut(slices(dataset)[0], None))
    steps = SemanticSteps(model, CropSampler(store, "all"), Ranks(), per_epoch=2, lr=0.01, precision="bf16", seed=0)

    assert_learns_without_waiting(waits, steps, network.head, monkeypatch)
    steps.fit(1)
    assert objective.rules != Rules()
    assert score(model, slices(dataset)[:1])[0]["object_f1"] is not None


def assert_learns_without_waiting(waits, steps, trained, monkeypatch):
    before = next(trained.parameters()).detach().clone()

    def backward(loss):
        assert loss.requires_grad
        for parameter in trained.parameters():
            parameter.grad = torch.ones_like(parameter)

    if isinstance(before, Pretend):  # torch's autograd engine needs the driver
        monkeypatch.setattr(torch.Tensor, "backward", backward)

    def epoch():
        return [(steps.backward(batch)[0], steps.update(0.5))[0] for batch in steps.batches(0, 0)]

    losses = torch.stack(within(0, waits, epoch))

    assert losses.is_cuda and losses.isfinite().all()
    assert not torch.equal(before, next(trained.parameters()))


@pytest.mark.parametrize(("neighbours", "tiles"), [(None, 2), (1, 6)], ids=["3d", "slices"])
def test_predict_waits_a_few_times_for_a_window_of_a_volume(waits, neighbours, tiles):
    model = volume_model(volume.Grid(None, None, scales=(1.0, 0.8, 0.8), neighbours=neighbours))
    voxels = clouds(0, (3, 18, 30))[..., None]
    expected = predict(model, voxels)
    model.network.to(CUDA)

    found = within((4 + 2 * (neighbours or 0)) * tiles, waits, lambda: predict(model, voxels))

    assert (found.labels == expected.labels).mean() > 0.95


@pytest.mark.parametrize("gpu_bytes", [0, 1 << 30], ids=["cache-in-ram", "cache-on-gpu"])
def test_a_step_of_the_3d_network_never_waits(waits, gpu_bytes, tmp_path, monkeypatch):
    dataset = opened(write_scans(tmp_path / "scans", 2))
    samples = samples_of(dataset.train, grid := choose_grid(dataset.train, True, "cuda", 300, None))
    plan = plan_volumes(samples, 0, grid, "volume", "cuda", 300, Wishes(crop=16))
    network = VolumeNetwork(1, 3, [4] * len(plan.strides), plan.strides)
    network.to(CUDA, memory_format=network.layout)
    model = SemanticModel(plan.preprocessing(dataset), network, ClassObjective(dataset.classes))
    store = TileStore(model, plan, EmbeddingCache("", 1 << 30, DiskCache(tmp_path, 0), CUDA, gpu_bytes), 0)
    for sample in samples:
        assert within(6, waits, lambda sample=sample: store.add(*store.cut(sample, None)))
    steps = SemanticSteps(model, PatchSampler(store, "all"), Ranks(), per_epoch=3, lr=0.01, precision="bf16", seed=0)

    assert_learns_without_waiting(waits, steps, network, monkeypatch)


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
