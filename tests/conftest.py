import gc
import json
import os
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from segtui.config.presets import Preset, load_preset
from segtui.config.resolve import resolve
from segtui.record.events.writer import EventWriter
from segtui.record.log.meter import BackgroundMeter
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import create_run
from segtui.worker.entry import execute
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection, here and in every fork, would walk all of torch and transformers


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has a SEGTUI_HOME and a config folder of its own, and is outside any run or Slurm job."""
    folder = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SEGTUI_RUN", "SEGTUI_ATTEMPT"))]:
        if name != "SLURM_CONF":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SEGTUI_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("SEGTUI_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SEGTUI_TEST_DATA does not name the folder of real test data")
    return Path(folder).resolve()


@pytest.fixture
def run_workload():
    """Run a workload in this process, with no supervisor, so no memory samples and no judge.

    `run_workload("finetune", data=...)` returns the RunState, whose status fails on a failed check as usual.
    `preset=True` takes the name as a preset's, and `resume=state` makes a new attempt in that state's folder.
    """

    def run(name, *, device="cpu", preset=False, resume=None, **options):
        base = load_preset(name) if preset else Preset(name, {"workload": name})
        values = {"device": device, **{f"options.{key}": value for key, value in options.items()}}
        folder = resume.folder if resume else create_run(resolve(base.override(values)))
        attempt = folder.claim_attempt(0)
        supervisor = EventWriter(attempt.events)
        supervisor.emit("start", job=None)
        meter = BackgroundMeter(EventWriter(attempt.path / "job.jsonl"))
        outcome = asdict(execute(Job(folder, folder.spec(), attempt, Reporter(meter, folder.path))))
        meter.close(**outcome)
        failed = [check for check in read_run(folder).checks if not check.passed]
        if failed and outcome["status"] == "ok":
            outcome |= {"status": "failed", "cause": {"kind": "check", "message": failed[0].message}}
        supervisor.emit("end", **outcome)
        supervisor.close()
        return read_run(folder)

    return run


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def segtui():
    """The real command line, in a subprocess: `segtui("--preset", "x", "--json").json`."""

    def run(*arguments, cwd=None, env=None, timeout=300):
        done = subprocess.run(
            [sys.executable, "-m", "segtui", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def waits(request):
    """A list that gains an entry whenever the host waits for the device. A real one's are counted by torch itself."""
    if request.param == "pretend":
        yield request.getfixturevalue("pretend").waits
        return
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        yield caught
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def pretend():
    import torch

    from tests.pretend_cuda import pretend_cuda

    if torch.cuda.is_available():
        pytest.skip("there is a real GPU")
    with pretend_cuda() as device:
        yield device
