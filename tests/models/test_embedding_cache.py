import os

import pytest
import torch

from segtui.models.embedding_cache import DiskCache, EmbeddingCache, fingerprint

EACH = 4 * (8 * 16 * 16 + 16 * 8 * 8)


def embedding(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(1, 8, 16, 16, generator=generator), torch.randn(1, 16, 8, 8, generator=generator)]


def holds(cache, seed):
    found = cache.get(str(seed))
    return found is not None and all(a.cpu().equal(b) for a, b in zip(found, embedding(seed), strict=True))


def cache_for(folder, in_ram, on_disk, encoder="model", device="cpu"):
    return EmbeddingCache(encoder, in_ram * EACH, DiskCache(folder, on_disk * (EACH + 500)), torch.device(device))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ram_fills_first_then_disk_then_nothing(tmp_path, device):
    cache = cache_for(tmp_path, 2, 3, device=device)
    kept = [cache.put(str(seed), [level.to(device) for level in embedding(seed)]) for seed in range(7)]
    assert kept == [holds(cache, seed) for seed in range(7)] == [True] * 5 + [False] * 2
    assert (cache.ram_bytes, len(list(tmp_path.iterdir()))) == (2 * EACH, 3)


def test_the_least_recently_used_file_goes_first(tmp_path):
    first = cache_for(tmp_path, 0, 3)
    for seed, age in ((0, 20), (1, 10), (2, 30)):
        first.put(str(seed), embedding(seed))
        os.utime(tmp_path / f"model-{seed}.safetensors", (age, age))
    assert cache_for(tmp_path, 0, 3).put("3", embedding(3))
    assert [cache_for(tmp_path, 0, 3).adopt(str(seed)) for seed in range(4)] == [True, False, True, True]
    assert not cache_for(tmp_path, 0, 3, encoder="other").adopt("0")


def test_runs_side_by_side_come_back_under_the_cap(tmp_path):
    caches = [cache_for(tmp_path, 0, 2, encoder=name) for name in "ab"]
    for cache in caches:
        for seed in range(2):
            cache.put(str(seed), embedding(seed))
    caches[0].trim()
    assert [holds(cache, seed) for cache in caches for seed in range(2)] == [True, True, False, False]


def test_a_damaged_file_is_a_miss_and_is_replaced(tmp_path):
    cache_for(tmp_path, 0, 1).put("0", embedding(0))
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    cache = cache_for(tmp_path, 0, 1)
    assert not cache.adopt("0")
    assert cache.put("0", embedding(0))
    assert holds(cache, 0)


def test_a_disk_that_cannot_be_written_leaves_the_ram_cache_working(tmp_path):
    (tmp_path / "file").touch()
    cache = cache_for(tmp_path / "file" / "below", 1, 5)
    assert [cache.put(str(seed), embedding(seed)) for seed in range(2)] == [True, False]
    assert holds(cache, 0)


def test_a_fingerprint_follows_weights_and_settings():
    same = fingerprint(embedding(0), "fp32")
    assert same == fingerprint(embedding(0), "fp32")
    assert same not in (fingerprint(embedding(1), "fp32"), fingerprint(embedding(0), "bf16"))
