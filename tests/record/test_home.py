import os
import stat

import pytest

from segtui.record.storage.folder import cache_folder, create_run, runs_folder
from segtui.record.storage.spec import Spec


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("made_before", [False, True])
def test_the_default_home_is_private(tmp_path, monkeypatch, made_before):
    for name in ("SEGTUI_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    if made_before:
        runs_folder().mkdir(parents=True)
    create_run(Spec("command"))
    assert (mode(runs_folder().parent), mode(cache_folder())) == (0o700, 0o700)


def test_a_home_that_the_user_made_keeps_its_permissions_and_one_that_we_make_is_private(tmp_path, monkeypatch):
    (tmp_path / "team").mkdir(0o755)
    for name in ("team", "new"):
        monkeypatch.setenv("SEGTUI_HOME", str(tmp_path / name))
        folder = create_run(Spec("command"))
        assert (mode(folder.path), mode(folder.spec_file)) == (0o755, 0o644)
    assert (mode(tmp_path / "team"), mode(tmp_path / "new")) == (0o755, 0o700)
