import tomllib
from pathlib import Path

import pytest

from segtui.config import install
from segtui.config.presets import load_preset
from segtui.launch.availability import why_not

ROOT = Path(__file__).parents[2]


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_the_monitor_only_install_asks_for_the_same_versions():
    monitor, complete = project(ROOT / "monitor"), project(ROOT)
    assert set(monitor["dependencies"]) < set(complete["dependencies"])
    assert all(monitor[key] == complete[key] for key in ("requires-python", "scripts", "license"))


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(install, "_ONE_OF_EACH", ("a_library_that_is_not_here",))


def test_model_workloads_name_what_to_install(without_torch):
    assert "needs a_library_that_is_not_here" in why_not(load_preset("train"))[0]
    assert "pipx install ." in install.not_installed(ModuleNotFoundError(name="av")).advice
