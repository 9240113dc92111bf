import pkgutil
import sys

import pytest

from tests.release.documents import assert_has_fields
from tests.release.project import recorded
from tests.release.signatures import assert_accepts_the_same_calls, describe
from tests.release.surface import FRESH

NAMES = recorded("python")


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_imports_and_accepts_the_same_calls(name):
    assert_accepts_the_same_calls(describe(name), NAMES[name], name)


def test_the_workload_contract_imports_without_torch(project):
    code = "import sys, tests.release.plugin, segtui.data.images, segtui.data.masks; sys.exit('torch' in sys.modules)"
    done = project.call(sys.executable, "-c", code)
    assert done.code == 0, done.err


def test_errors_are_caught_as_before():
    base, stopped = map(pkgutil.resolve_name, ["segtui.errors:SegtuiError", "segtui.errors:Stopped"])
    for name in ("InputError", "UnavailableError"):
        error = pkgutil.resolve_name(f"segtui.errors:{name}")("What.", "How.")
        assert isinstance(error, base) and (error.message, error.advice) == ("What.", "How.")
    assert not issubclass(stopped, Exception)  # `except Exception` in a workload must not swallow a stop


def test_a_ring_loader_has_its_arguments_as_attributes_and_loads_in_order():
    from segtui.data import RingLoader

    with RingLoader(range(5), 2, num_workers=1, multiprocessing_context="fork") as loader:
        loader.start()
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]
        assert (len(loader), loader.pinned, loader.shm_bytes > 0) == (3, False, True)
        assert [name for name in recorded("handed")["RingLoader"] if not hasattr(loader, name)] == []


def test_timings_have_the_same_statistics():
    from segtui.worker.timing import Stopwatch, drift, summarize

    samples = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    expected = {"count": 10, "median": 5.5, "low": 2, "high": 9, "mean": 5.5, "min": 1, "max": 10, "p95": 9.55}
    found = summarize(samples).as_dict()
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert summarize(samples).interval(2) == {"median": 11, "low": 4, "high": 18}
    assert drift(samples).drifting
    with Stopwatch("cpu") as watch:
        pass
    assert watch.seconds >= 0


def test_a_script_logs_through_segtui_and_keeps_its_exit_code(project):
    done = FRESH["command"](project)
    result = done.json
    assert (done.code, result["status"], result["cause"]["kind"]) == (3, "failed", "exit-code")
    assert (result["metrics"]["loss"]["count"], result["metrics"]["lr"]["last"]) == (10, 0.5)
    assert [result["progress"][key] for key in ("phase", "done", "total")] == ["train", 10, 10]
    assert_has_fields(result, recorded("fields")["command"])


def test_an_outside_workload_is_handed_the_same_options_job_and_state(project):
    paths = {"source": "photos", "target": "new", "model": "model", "function": "step.py:make_step"}
    result = project.launch("plugin.toml", "--procs=2", size="1KiB", **paths).json
    assert result["status"] == "ok", result["cause"]
    absolute = {name: f"{project.path}/{value}" for name, value in paths.items()}
    assert result["options"] == {**absolute, "size": 1024, "wait": 5400, "rate": 10, "ending": "ok"}
    results = result["results"]
    assert (result["headline"], results["shards"], results["variable"]) == ({"count": 6}, [[0, 2, 0], [1, 2, 0]], "10")
    assert {check["name"]: check["passed"] for check in result["checks"]} == {"own": True, "judged": True}
    assert "A warning." in result["warnings"]
    assert result["artifacts"] == [f"{result['dir']}/artifacts/note.txt"]
    for owner in ("job", "job.report", "state"):
        for name, parameters in recorded("handed")[owner].items():
            assert name in results[owner], f"{owner} has lost {name}"
            assert_accepts_the_same_calls(results[owner][name], parameters, f"{owner}.{name}")


def test_an_outside_workload_reviews_its_sweep(project):
    done = FRESH["sweep"](project)
    comparison = done.json["comparison"]
    assert [row["figures"] for row in comparison["rows"]] == [{"rate": 10, "scored": 0.5}, {"rate": 20, "scored": 0.5}]
    assert (comparison["recommendation"], "A note." in comparison["notes"]) == ("Take rate=10.", True)
    assert "Not to be trusted" in comparison["rows"][1]["withheld"]
    assert (done.code, comparison["gate"]["passed"]) == (1, False)
    assert_has_fields(done.json, recorded("fields")["sweep"])
