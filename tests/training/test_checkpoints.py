import errno
import os
from pathlib import Path

import pytest

from segtui.training.checkpoints import whole_folder


def save(folder, text):
    with whole_folder(folder) as staging:
        staging.mkdir()
        (staging / "weights").write_text(text)


def models_in(parent):
    return {path.parent.name: path.read_text() for path in parent.glob("*/weights")}


def test_the_old_model_stays_if_the_new_one_cannot_take_its_place(tmp_path, monkeypatch):
    save(tmp_path / "checkpoint", "old")
    rename = Path.rename

    def fails_for_the_new(path, target):
        if (path / "weights").read_text() == "new":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fails_for_the_new)
    with pytest.raises(OSError, match="Input/output"):
        save(tmp_path / "checkpoint", "new")
    assert models_in(tmp_path) == {"checkpoint": "old"}


def test_a_model_that_a_kill_left_aside_is_kept_until_another_is_whole(tmp_path):
    save(tmp_path / "checkpoint.previous", "old")
    with pytest.raises(ZeroDivisionError), whole_folder(tmp_path / "checkpoint"):
        _ = 1 / 0
    assert list(models_in(tmp_path).values()) == ["old"]
    save(tmp_path / "checkpoint", "new")
    assert models_in(tmp_path) == {"checkpoint": "new"}
