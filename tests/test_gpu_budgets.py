"""`train` and `predict` leave a GPU little to wait for: few operations a step and a tile, and one wait a batch."""

import copy
import threading
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
import torch

from segtui.inference import batches
from segtui.inference.batches import predict_together
from segtui.inference.tiling import Tiles
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.semantic.objects.rules import Rules
from segtui.training.semantic.scoring import CachedEncoder, score, together
from tests.pretend_cuda import CUDA, within
from tests.thin_models import KINDS, PHOTOS, Setting

MOST_OPERATIONS, MOST_FOR_A_TILE = 250, 40
MOST_WITH_3D_OBJECTS = 275  # over the budget: the deepest network and the longest loss come together


def learn(steps, batches):
    loss, _ = steps.backward(next(batches))
    steps.update(0.5)
    return loss


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_step_takes_few_operations(pretend, kind, tmp_path):
    setting = Setting(kind, tmp_path)
    steps = setting.steps(setting.store())
    coming = steps.batches(0, 0)
    learn(steps, coming)  # which makes the optimiser's state
    pretend.operations.clear()
    learn(steps, coming)
    counts, most = Counter(pretend.operations), MOST_WITH_3D_OBJECTS if kind == "3D objects" else MOST_OPERATIONS
    assert counts["convolution_backward"] > 10 and counts["_fused_adamw_"] and counts.total() <= most, counts


@pytest.mark.parametrize("share_on_gpu", [0, 0.6, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_encoding_and_steps_never_wait_wherever_the_tiles_are_kept(waits, kind, share_on_gpu, tmp_path):
    setting = Setting(kind, tmp_path, count=2)
    store = setting.store(share_on_gpu)
    assert within(0, waits, lambda: store.add(store.cuts(setting.samples))) is None
    assert (len(store.pool) > 0, len(store.pool) < len(store.tiles)) == (share_on_gpu > 0, share_on_gpu < 1)
    steps, on_cpu = setting.steps(store), setting.steps(setting.store(0, setting.on_cpu), "fp32")

    found, expected = within(0, waits, lambda: next(steps.batches(0, 0))), next(on_cpu.batches(0, 0))
    torch.testing.assert_close(found.pixels.cpu(), expected.pixels, atol=1e-3, rtol=0)
    assert (found.targets.cpu() == expected.targets).float().mean() > 0.999
    if expected.features is not None:
        torch.testing.assert_close(found.features.cpu(), expected.features, atol=0.1, rtol=0)

    before, coming = copy.deepcopy(setting.on_cpu.network.state_dict()), steps.batches(0, 0)
    losses = torch.stack(within(0, waits, lambda: [learn(steps, coming) for _ in range(2)]))
    assert losses.is_cuda and losses.isfinite().all()
    learnt = {name: one for name, one in store.model.network.named_parameters() if one.requires_grad}
    assert not any(torch.equal(before[name], one.cpu()) for name, one in learnt.items())


@pytest.mark.parametrize("kind", KINDS)
def test_predict_waits_once_for_a_batch_and_gives_the_masks_of_the_cpu(waits, kind, tmp_path, monkeypatch):
    setting = Setting(kind, tmp_path)
    expected = [one.predict() for one in setting.images(setting.on_cpu)]
    pixels = sum(tile[0, 0].numel() for one in setting.images() for tile in one.inputs())
    monkeypatch.setattr(batches, "GPU_PIXELS", pixels // 2)
    calls = []
    setting.model.network.register_forward_hook(lambda *_: calls.append(1))

    found = within(2, waits, lambda: predict_together(setting.images()))

    assert len(calls) == 2
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.labels == theirs.labels).mean() > 0.95
        assert ours.uncertainty == pytest.approx(theirs.uncertainty, abs=0.01)


def test_the_tiles_of_one_large_image_make_batches_too(waits, tmp_path):
    setting = Setting("classes", tmp_path, side=150, count=2)
    models = [
        replace(one, preprocessing=replace(one.preprocessing, tile=48, scale=0.8))
        for one in (setting.model, setting.on_cpu)
    ]
    expected = setting.images(models[1])[0].predict()
    assert (within(1, waits, setting.images(models[0])[0].predict).labels == expected.labels).mean() > 0.97


def test_fp32_reaches_encoding_training_and_scoring(waits, tmp_path):
    setting, seen = Setting("classes", tmp_path), set()
    model = replace(setting.model, precision="fp32")
    for layer in model.network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, out: seen.add((out.dtype, torch.backends.cudnn.allow_tf32)))
    steps = setting.steps(setting.store(model=model), "fp32")
    learn(steps, steps.batches(0, 0))
    score(model, setting.samples)
    assert seen == {(torch.float32, False)} and torch.backends.cudnn.allow_tf32


def test_views_of_objects_keep_their_cues(waits, tmp_path):
    setting = Setting("objects", tmp_path)
    setting.plan = replace(setting.plan, views=2)
    store = setting.store(0, setting.on_cpu)
    store.add(store.cuts(setting.samples[:1]))
    store.add(store.views(mirrors=True))
    (pixels, targets, _), (mirrored, its_targets, _), (_, zoomed, _) = map(store.tensors, range(3))
    torch.testing.assert_close(mirrored.flip(2), pixels, atol=2e-3, rtol=0)
    assert its_targets.flip(2)[..., :2].equal(targets[..., :2]) and its_targets.flip(2)[..., 6].equal(-targets[..., 6])
    assert ((zoomed[..., 0] > 0) == (zoomed[..., 1] > 0)).all() and not zoomed.equal(targets)


def test_batches_keep_within_the_runs_limit_and_go_by_the_size_of_scaled_images(pretend, tmp_path):
    setting = Setting("classes", tmp_path)
    assert batches.batch_pixels(replace(setting.model, gpu_bytes=4e9)) < batches.batch_pixels(setting.model) / 8
    enlarged = replace(setting.model, preprocessing=replace(setting.model.preprocessing, scale=16))
    assert [len(group) for group in together(enlarged, setting.samples * 10)] == [16, 16, 8]


def test_a_batch_that_does_not_fit_is_halved():
    def run(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return batch * len(batch)

    tiles = [torch.full((1, 1, 2, 2 + number % 2), 1.0 + number) for number in range(9)]
    found = batches.run_together(run, tiles, pinned=False)
    assert [float(one.max() / tile.max()) for one, tile in zip(found, tiles, strict=True)] == [2] * 4 + [1] + [2] * 4


@pytest.mark.parametrize("kind", KINDS)
def test_scoring_gives_the_scores_and_the_loss_of_the_cpu(waits, kind, tmp_path):
    setting = Setting(kind, tmp_path)
    expected, its_loss = score(setting.on_cpu, setting.samples)
    found, loss = within(2, waits, lambda: score(replace(setting.model, precision="fp32"), setting.samples))
    assert found["miou"] == pytest.approx(expected["miou"], abs=1e-3) and loss == pytest.approx(its_loss, rel=1e-3)


def test_scoring_waits_once_for_a_batch_and_once_for_the_losses(waits, tmp_path):
    setting = Setting("objects", tmp_path)
    steps = setting.steps(setting.store())
    steps.fit(1)
    assert setting.model.objective.rules != Rules()
    cache = EmbeddingCache("", 0, DiskCache(tmp_path, 0), CUDA, 1 << 30)
    model = replace(setting.model, cached_encoder=CachedEncoder(setting.model.encode, cache))
    # The first time, it also waits to time the encoder.
    first, again = (within(most, waits, lambda: score(model, setting.samples)) for most in (3, 2))
    assert first == again and first[0]["object_f1"] is not None and cache.counts()["in_ram"] == 4


@pytest.mark.parametrize("work", ["encode", "predict"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_feeding_thread_copies_a_tile_once_and_calls_few_operations(pretend, kind, work, tmp_path, monkeypatch):
    """That is what its time consists of. `benchmarks.host_time` gives it in milliseconds. A batch has 16 photos."""
    setting, threads = Setting(kind, tmp_path, count=16 if kind in PHOTOS else 4), defaultdict(set)
    store, images = setting.store(0), setting.images()
    tiles = [tile for one in images for tile in one.inputs()]

    def note_threads(owner, name):
        run = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: threads[name].add(threading.current_thread()) or run(*given))

    slow = [(Tiles, "labels"), (EmbeddingCache, "put")] if work == "encode" else [(Tiles, "decode")]
    for owner, name in [(Tiles, "pixels"), *slow]:
        note_threads(owner, name)
    pretend.operations.clear()
    pretend.host_bytes = 0

    store.add(store.cuts(setting.samples)) if work == "encode" else predict_together(images)

    assert len(threads) == 1 + len(slow) and not any(threading.main_thread() in one for one in threads.values())
    assert len(pretend.operations) <= MOST_FOR_A_TILE * len(tiles), Counter(pretend.operations)
    assert pretend.host_bytes <= 1.1 * sum(one.nbytes for one in tiles)  # the rest is the places to resample at
