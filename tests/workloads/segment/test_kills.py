import itertools
import shutil
from pathlib import Path

import pytest

from segtui.errors import Stopped
from tests.clip_datasets import counts, save_picture
from tests.predictions import files_in


@pytest.mark.parametrize("receipts", [True, False])
def test_an_overwrite_that_is_cut_short_at_any_file_is_finished_by_a_resume(segment, tmp_path, monkeypatch, receipts):
    data, redo = save_picture(tmp_path / "a.png"), {"overlays": True, "overwrite": True, "max_masks": 1}
    segment(data=data, output=tmp_path / "before", overlays=True)
    receipts or shutil.rmtree(tmp_path / "before/.segtui")
    segment(data=data, output=tmp_path / "after", **redo)
    wanted = {name: content for name, content in files_in(tmp_path / "after").items() if not name.endswith(".json")}

    def cut(call, output, changes, last):
        def changed(path, *targets, **options):
            call(path, *targets, **options)
            target = Path(targets[0] if targets else path)
            if target.parent == output and target.name.startswith("a.png") and next(changes) == last:
                raise Stopped

        return changed

    for last in range(6):  # three old files go, and three new ones arrive
        output, changes = shutil.copytree(tmp_path / "before", tmp_path / str(last)), itertools.count()
        with monkeypatch.context() as patch:
            for name in ("unlink", "replace"):
                patch.setattr(Path, name, cut(getattr(Path, name), output, changes, last))
            state = segment(data=data, output=output, **redo)
        resumed = segment(resume=state)
        assert (state.status, resumed.status, resumed.warnings) == ("stopped", "ok", [])
        assert counts(resumed.results) == ({"skipped": 1} if last == 5 else {"done": 1})
        assert files_in(output).items() > wanted.items()
