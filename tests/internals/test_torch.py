"""If one of these fails after an upgrade, torch has changed a private API: mend segtui/internals/torch.py."""

import multiprocessing

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info

from segtui.internals import torch as internals


class Seeds:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return get_worker_info().seed, np.random.randint(2**31)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def test_nested_tensors_are_mapped_and_listed():
    doubled = internals.map_tensors(lambda tensor: tensor * 2, {"a": (torch.ones(()), "name")})
    assert internals.leaves(doubled) == [2, "name"]


def test_the_numpy_seed_is_dataloaders_and_its_workers_can_be_stopped():
    others = set(multiprocessing.active_children())
    loader = DataLoader(Seeds(), None, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    ((seed, drawn),) = loader
    assert np.random.RandomState(internals.worker_numpy_seed(seed, 0)).randint(2**31) == drawn
    (worker,) = set(multiprocessing.active_children()) - others
    internals.stop_persistent_workers(loader)
    assert not worker.is_alive()


def test_every_loaders_iterator_shares_one_next():
    assert type(iter(DataLoader([1]))).__next__ is internals.DataLoaderIterator.__next__


def test_worker_info_can_be_set(monkeypatch):
    monkeypatch.setattr(internals.worker, "_worker_info", None)
    internals.set_worker_info(1, 2, 3, "data")
    info = get_worker_info()
    assert (info.id, info.num_workers, info.seed, info.dataset) == (1, 2, 3, "data")


def test_a_marked_size_compiles_once_and_the_callbacks_see_it(fresh_compiler):
    compiled, seen = torch.compile(lambda x: x + 1, backend="eager"), []
    with internals.compile_callbacks(lambda _: seen.append("start"), lambda _: seen.append("end")):
        for size in (3, 4):
            internals.mark_dynamic(x := torch.ones(size), 0)
            compiled(x)
    compiled(torch.ones(2, 2))
    assert seen == ["start", "end"]


def test_graph_breaks_are_counted(fresh_compiler):
    def broken(x):
        print(x := x + 1)
        return x * 2

    before = internals.compile_counters()["graph_breaks"]
    torch.compile(broken, backend="eager")(torch.ones(2))
    assert internals.compile_counters()["graph_breaks"] > before


def test_giving_up_on_recompiling_is_counted(fresh_compiler):
    compiled, before = torch.compile(lambda x: x + 1, backend="eager", dynamic=False), internals.recompile_limits_hit()
    with torch._dynamo.config.patch(recompile_limit=1):
        for size in (2, 3):
            compiled(torch.ones(size))
    assert internals.recompile_limits_hit() > before


def test_a_backends_own_error_is_found(fresh_compiler):
    def backend(graph, inputs):
        raise OSError("no linker")

    with pytest.raises(Exception, match="no linker") as raised:
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
    assert isinstance(internals.build_error(raised.value), OSError)
    assert internals.build_error(ValueError()) is None


def test_the_default_cache_is_inductors():
    assert "torchinductor" in internals.default_compile_cache()
