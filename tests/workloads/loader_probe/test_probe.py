import sys
import textwrap

import pytest
import torch
from torch.utils.data import DataLoader

from segtui.errors import InputError
from segtui.profiling.loader_memory.readings import start_workers
from segtui.workloads.loader_probe.feed import Feed
from segtui.workloads.loader_probe.options import LoaderProbeOptions

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs PSS, and fork as the default"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

MB = 10**6


@pytest.fixture
def probe(run_workload):
    def run(**options):
        return run_workload("loader-probe", **{"epochs": 1, "batch_size": 16, "start_method": "fork", **options})

    return run


@pytest.fixture
def own(tmp_path):
    """Writes a user's file, and returns the name of its `make`."""

    def write(text):
        path = tmp_path / f"{tmp_path.name}.py"
        path.write_text(f"import numpy as np\nimport torch\n{textwrap.dedent(text)}")
        return f"{path}:make"

    return write


@pytest.mark.parametrize(("workers", "loader"), [(1, "torch"), (2, "ring"), (4, "torch")])
@pytest.mark.parametrize(
    ("dataset", "cause"), [("shared", None), ("packed", None), ("objects", "Python objects"), ("copied", "a clone")]
)
def test_the_check_tells_sharing_from_copying(probe, dataset, cause, workers, loader):
    state = probe(dataset=dataset, workers=workers, loader=loader)
    (check,) = state.checks
    assert (check.name, check.passed) == ("no-worker-copies", cause is None), check.message
    if cause:
        assert cause in check.message and "Fix:" in check.message and f"{2 * workers} workers would" in check.message
        assert state.results["worker_private_bytes"] > 150 * MB
    else:
        assert state.results["worker_private_bytes"] < 64 * MB


def test_spawn_raises_no_false_alarm_on_shared_tensors(probe):
    state = probe(dataset="shared", workers=2, start_method="spawn")
    assert state.status == "ok", state.checks
    assert state.results["worker_private_bytes"] > 100 * MB  # so it is the empty worker's cost that explains it


def test_spawn_copies_a_plain_array(probe):
    (check,) = probe(dataset="packed", workers=1, loader="ring", start_method="spawn").checks
    assert not check.passed and "start method spawn" in check.message


def test_results_show_each_stage_and_each_worker(probe, own):
    model = own("def make(): return torch.nn.Linear(5000, 5000)")
    state = probe(dataset="copied", loader="ring", epochs=2, max_batches=4, model=model)
    results, ram = state.results, state.results["ram_by_stage_bytes"]
    assert list(ram) == ["start", "dataset", "loader", "model", "epoch 1", "epoch 2"]
    assert ram["loader"] - ram["dataset"] > 400 * MB
    assert 50 * MB < ram["model"] - ram["loader"] < 200 * MB
    assert results["samples"] == 64
    assert results["bytes_per_s"] == pytest.approx(results["samples_per_s"] * (3 * 128 * 128 * 4 + 8))
    assert results["shm_bytes"] > 250 * MB
    assert {"worker_0_private_bytes", "worker_1_private_bytes"} <= set(state.series_names)


def test_without_workers_there_is_no_worker_figure(probe, own):
    state = probe(dataset=own("def make(): return torch.zeros(40, 3)"), workers=0)
    assert state.status == "ok" and state.checks[0].passed
    assert state.results["worker_private_bytes"] is None


def test_pages_of_a_mapped_file_are_not_copies(probe, own, tmp_path):
    dataset = own(f"""
        def make():
            np.save({str(tmp_path / "data.npy")!r}, np.ones((400, 100_000), np.float32))
            return np.load({str(tmp_path / "data.npy")!r}, mmap_mode="r")
    """)
    (check,) = probe(dataset=dataset, workers=1, loader="ring", batch_size=2).checks
    assert check.passed and "mapped files" in check.message


def test_large_temporaries_and_large_batches_are_not_copies(probe, own):
    dataset = own("""
        class make:
            def __len__(self): return 12
            def __getitem__(self, index): return torch.ones(30_000_000)[:6_000_000].clone()
    """)
    (check,) = probe(dataset=dataset, workers=1, batch_size=2, tolerance=0).checks
    assert check.passed, check.message


@pytest.mark.parametrize("loader", ["torch", "ring"])
def test_pages_that_the_parent_rewrites_are_not_a_lone_workers_copies(probe, own, loader):
    dataset = own("""
        weights = torch.zeros(50_000_000)
        def make(): return torch.zeros(40, 3)
        def train(): weights.add_(1)
    """)
    (check,) = probe(dataset=dataset, model=dataset.replace(":make", ":train"), workers=1, loader=loader).checks
    assert check.passed, check.message


RAGGED = """
    def make(): return [torch.zeros(n % 3 + 1) for n in range(64)]
    def keep(samples): return samples
"""


@pytest.mark.parametrize(("loader", "told"), [("torch", "collate="), ("ring", "same structure")])
def test_samples_of_varying_shape_are_bad_input(probe, own, loader, told):
    state = probe(dataset=own(RAGGED), loader=loader)
    assert state.cause.kind == "bad-input" and told in state.cause.advice


def test_a_collate_function_takes_varying_shapes(probe, own):
    dataset = own(RAGGED)
    assert probe(dataset=dataset, collate=dataset.replace(":make", ":keep")).status == "ok"


@pytest.mark.parametrize(
    ("returned", "told"),
    [
        ("None", "returned None"),
        ("[]", "empty"),
        ("{'train': [1], 'val': [2]}", "one split"),
        ("iter([1])", "map-style"),
        ("torch.utils.data.DataLoader([1])", "its dataset"),
    ],
)
def test_what_is_no_dataset_is_bad_input(probe, own, returned, told):
    cause = probe(dataset=own(f"def make(): return {returned}")).cause
    assert cause.kind == "bad-input" and told in f"{cause.message} {cause.advice}"


@pytest.mark.parametrize("option", ["dataset", "model"])
def test_a_function_that_needs_arguments_is_bad_input(probe, own, option):
    needy = own("""
        def make(root): pass
        def data(): return torch.zeros(4, 3)
    """)
    cause = probe(**{"dataset": needy.replace(":make", ":data"), option: needy}, workers=0).cause
    assert cause.kind == "bad-input" and "without arguments" in cause.message and "root" in cause.message


def test_float64_that_mps_refuses_is_bad_input(monkeypatch):
    def refuse(*_):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")

    monkeypatch.setattr(Feed, "_to_device", refuse)
    with pytest.raises(InputError, match="float32"):
        list(Feed([0.5], LoaderProbeOptions(workers=0), torch.device("mps")).batches(1))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:Got pickle error")
def test_a_local_class_is_bad_input_in_newer_pythons_words_too():
    class Local(list):
        def __reduce_ex__(self, protocol):
            raise AttributeError("Can't get local object 'make.<locals>.Local'")

    loader = DataLoader(Local([1]), num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    with pytest.raises(InputError, match="top level"):
        start_workers(loader)


def test_a_local_class_under_spawn_is_bad_input(probe, own):
    dataset = own("""
        def make():
            class Local(list): pass
            return Local([1, 2])
    """)
    assert "top level" in probe(dataset=dataset, start_method="spawn").cause.advice


def test_a_failed_check_exits_with_1(segtui):
    done = segtui("--preset", "loader-probe", "--set", "dataset=copied", "--set", "max_batches=4", "--json")
    assert done.code == 1, done.err
    assert [check["passed"] for check in done.json["checks"]] == [False]
