import sys

import pytest
from PIL import Image

from segtui.errors import Stopped
from tests.release.documents import assert_has_fields
from tests.release.project import recorded
from tests.release.surface import FRESH


def test_the_example_workload_reads_its_masks_as_before(tmp_path):
    from segtui.data.images import list_images
    from segtui.data.masks import read_mask

    Image.frombytes("L", (3, 1), bytes([0, 1, 2])).save(tmp_path / "a.png")
    assert [read_mask(path).tolist() for path in list_images(tmp_path)] == [[[0, 1, 2]]]


def test_the_workload_contract_imports_without_torch(project):
    code = "import sys, tests.release.plugin, segtui.data.images, segtui.data.masks; sys.exit('torch' in sys.modules)"
    done = project.call(sys.executable, "-c", code)
    assert done.code == 0, done.err


def test_a_workload_that_catches_every_exception_does_not_swallow_a_stop():
    assert not issubclass(Stopped, Exception)


def test_a_ring_loader_takes_its_documented_arguments_and_loads_in_order():
    from segtui.data import RingLoader

    order = {"batch_size": 2, "shuffle": False, "sampler": None, "drop_last": False, "generator": None}
    workers = {"num_workers": 1, "prefetch_factor": 2, "worker_init_fn": None, "multiprocessing_context": "fork"}
    with RingLoader(range(5), **order, **workers, timeout=0, persistent_workers=True, device="cpu") as loader:
        loader.start()
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]
        assert (len(loader), loader.pinned, loader.shm_bytes > 0) == (3, False, True)
        loader.close()


def test_the_timing_module_has_warm_up_synchronisation_and_statistics():
    from segtui.worker import timing

    timing.synchronize("cpu")
    assert len(timing.warm_up(list, "cpu", 2)) == 2
    assert timing.summarize([1, 2, 6]).median == pytest.approx(2)


def test_a_script_logs_through_segtui_and_keeps_its_exit_code(project):
    done = FRESH["command"](project)
    result = done.json
    assert (done.code, result["status"], result["cause"]["kind"]) == (3, "failed", "exit-code")
    assert (result["metrics"]["loss"]["count"], result["metrics"]["lr"]["last"]) == (10, 0.5)
    assert [result["progress"][key] for key in ("phase", "done", "total")] == ["train", 10, 10]
    assert_has_fields(result, recorded("fields")["command"])


def test_an_outside_workload_is_handed_the_same_options_and_job(project):
    paths = {"source": "photos", "target": "new", "model": "model", "function": "step.py:make_step"}
    result = project.launch("plugin.toml", "--procs=2", size="1KiB", on_device=True, **paths).json
    assert result["status"] == "ok", result["cause"]
    absolute = {name: f"{project.path}/{value}" for name, value in paths.items()}
    assert result["options"] == {**absolute, "size": 1024, "wait": 5400, "rate": 10, "on_device": True, "ending": "ok"}
    results = result["results"]
    assert (result["headline"], results["shards"], results["variable"]) == ({"count": 6}, [[0, 2, 0], [1, 2, 0]], "10")
    assert {check["name"]: check["passed"] for check in result["checks"]} == dict.fromkeys(
        ["own", "elsewhere", "judged"], True
    )
    assert "A warning." in result["warnings"]
    assert result["artifacts"] == [f"{result['dir']}/artifacts/note.txt"]
    assert (results["device"], results["cache"]) == ("cpu", f"{project.path}/cache")
    assert (result["metrics"]["level"]["last"], results["losses"]["count"]) == (7, 6)


def test_an_outside_workload_reviews_its_sweep(project):
    done = FRESH["sweep"](project)
    comparison = done.json["comparison"]
    assert [row["figures"] for row in comparison["rows"]] == [{"rate": 10, "scored": 0.5}, {"rate": 20, "scored": 0.5}]
    assert (comparison["recommendation"], "A note." in comparison["notes"]) == ("Take rate=10.", True)
    assert "Not to be trusted" in comparison["rows"][1]["withheld"]
    assert (done.code, comparison["gate"]["passed"]) == (1, False)
    assert_has_fields(done.json, recorded("fields")["sweep"])
