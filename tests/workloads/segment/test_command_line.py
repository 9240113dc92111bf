import json
import os
import shutil
import signal

import numpy as np
import pytest

from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder
from tests.clip_datasets import counts, save_dataset
from tests.runs import ended, until


def settings(**options):
    return [f"--set={name}={value}" for name, value in options.items()]


def test_sigkill_leaves_every_file_whole_and_a_resume_does_only_the_rest(segtui, tiny, home, tmp_path):
    root, output, total = save_dataset(tmp_path / "data", 80), tmp_path / "out", 80
    (root / "clips/79.png").write_text("not a picture")
    options = settings(data=root, output=output, **tiny)
    run = segtui("--preset", "openvid-tracks", "--device", "cpu", "--detach", *options).out.strip()
    folder = RunFolder(home / "runs" / run)
    until((output / "3.png.masks.json").exists, 240, every=0.01)
    os.kill(read_run(folder).ranks[0].attempt.job.pid, signal.SIGKILL)
    ended(folder)

    for path in (root / "tracks").glob("*.npz"):
        assert set(dict(np.load(path))) in ({"tracks"}, {"tracks", "object_ids", "n_objects", "track_weights"})
    done = {path: path.stat().st_ino for path in output.glob("*.json") if "masks" in json.loads(path.read_text())}
    assert 4 <= len(done) < total - 1

    resumed = segtui("resume", run)
    assert resumed.code == 1
    assert counts(read_run(folder).results) == {"skipped": len(done), "done": total - len(done) - 1, "failed": 1}
    assert done == {path: path.stat().st_ino for path in done}


def test_a_run_with_nothing_to_do_never_imports_torch(segtui, segment, tiny, tmp_path):
    root = save_dataset(tmp_path / "data")
    segment(data=root, manifest="videos2caption.json", iou=0.9)
    result = segtui("--preset", "openvid-tracks", "--json", *settings(data=root, **tiny | {"iou": 0.9}))
    assert (result.code, counts(result.json["results"])) == (0, {"skipped": 3})
    versions = read_run(RunFolder(tmp_path / result.json["dir"])).info["versions"]
    assert "numpy" in versions
    assert "torch" not in versions


@pytest.mark.weights
def test_openvid_tracks_labels_a_real_clip_with_real_weights(segtui, test_data, tmp_path):
    root = shutil.copytree(test_data / "clips", tmp_path / "clips")
    (root / "tracks").chmod(0o755)
    result = segtui("--preset", "openvid-tracks", "--json", *settings(data=root, limit=1, points_per_side=8))
    assert (result.code, counts(result.json["results"])) == (0, {"done": 1})
    arrays = np.load(root / "tracks/bedroom.npz")
    assert 0 <= arrays["object_ids"].max() < arrays["n_objects"]
    np.testing.assert_allclose(arrays["track_weights"], np.load(root / "expected/bedroom.track_weights.npy"), atol=1e-4)
