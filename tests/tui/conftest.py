import contextlib
import time
import types

import pytest

from segtui.errors import SegtuiError
from segtui.launch import control
from segtui.record.storage.folder import list_runs
from segtui.system.machine import Device
from tests.fake_nvml import GB, Card, install
from tests.shared_server import host
from tests.tui.recorded import NOW

PRESETS = {
    "quickstart": 'description = "Count to three"\nworkload = "command"\n[options]\ncommand = "seq 3"',
    "on-a-mac": 'description = "The same on an Apple GPU"\nextends = "quickstart"\ndevice = "mps"',
    "unfinished": 'description = "Lacks its command"\nworkload = "command"',
}


@pytest.fixture
def frozen(monkeypatch, home):
    """A fixed clock, time zone, machine and set of presets."""
    monkeypatch.setattr("segtui.record.state.reader.time", types.SimpleNamespace(time=lambda: NOW))
    monkeypatch.setattr(
        "segtui.tui.screens.home.time", types.SimpleNamespace(localtime=time.gmtime, strftime=time.strftime)
    )
    devices = [
        Device("cpu", "Test CPU, 8 cores", True, None, 20_000_000_000, 32_000_000_000),
        Device("cuda:0", "Test GPU", True, None, 5_000_000_000, 12_000_000_000),
        Device("mps", "Apple GPU", False, "MPS needs a Mac with Apple silicon"),
    ]
    for module in ("system.machine", "launch.availability"):
        monkeypatch.setattr(f"segtui.{module}.devices", lambda: devices)
    host(monkeypatch)
    install(monkeypatch, Card("GPU-1234", "Test GPU", used=7 * GB, total=12 * GB))
    (presets := home / "built-in").mkdir()
    for name, text in PRESETS.items():
        (presets / f"{name}.toml").write_text(text)
    monkeypatch.setattr("segtui.config.presets.built_in_folder", lambda: presets)
    monkeypatch.chdir(home)


@pytest.fixture
def real_runs(monkeypatch, tmp_path):
    """For tests that start processes: they work in a folder of their own, and none is left running."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("segtui.tui.state.feed.INTERVAL_S", 0.2)
    yield
    for folder in list_runs():
        with contextlib.suppress(SegtuiError):
            control.stop(folder)
