import json
import shutil
import zipfile

import numpy as np
import pytest

from segtui.data.masks import read_mask
from segtui.workloads.segment import segmenter
from tests.clip_datasets import HEIGHT, WIDTH, counts, grid_tracks, save_dataset, save_picture


@pytest.fixture
def root(tmp_path):
    return save_dataset(tmp_path / "dataset")


@pytest.fixture
def label(segment, root):
    return lambda **options: segment(data=root, manifest="videos2caption.json", **options)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {member.filename: (member.compress_type, archive.read(member)) for member in archive.infolist()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_labels_are_added_and_every_other_array_keeps_its_bytes_and_compression(label, root, save):
    path = root / "tracks/0.npz"
    save(path, tracks=grid_tracks(), notes=np.array({"pickled": 1}), object_ids=np.zeros(2))
    path.chmod(0o640)
    before = members(path)

    assert counts(label().results) == {"done": 3}

    after, arrays = members(path), np.load(path)
    assert sorted(arrays.files) == ["n_objects", "notes", "object_ids", "track_weights", "tracks"]
    assert [after[name] for name in ("tracks.npy", "notes.npy")] == [before["tracks.npy"], before["notes.npy"]]
    assert {kind for kind, _ in after.values()} == {before["tracks.npy"][0]}
    assert [(arrays[name].dtype, arrays[name].shape) for name in ("object_ids", "n_objects", "track_weights")] == [
        (np.int64, (64,)),
        (np.int64, ()),
        (np.float32, (64,)),
    ]
    assert path.stat().st_mode & 0o777 == 0o640
    assert len(list(path.parent.iterdir())) == 3


def test_with_an_output_the_ids_agree_with_the_mask_files(label, root, tmp_path):
    state = label(output=tmp_path / "out", label_tracks=True, limit=1)
    arrays = np.load(root / "tracks/0.npz")
    x, y = np.rint(arrays["tracks"][0]).astype(int).T
    assert np.array_equal(arrays["object_ids"], read_mask(tmp_path / "out/0.png.ids.png")[y, x] - 1)
    assert arrays["n_objects"] == state.results["masks"] > 0


def test_a_file_is_done_whoever_wrote_it_and_then_the_model_is_not_loaded(label, root, monkeypatch):
    label()
    np.savez(root / "tracks/1.npz", object_ids=np.zeros(1), track_weights=np.zeros(1))
    monkeypatch.setattr(segmenter, "Segmenter", None)
    state = label()
    assert (state.status, counts(state.results), state.results["other_settings"]) == ("ok", {"skipped": 3}, 1)
    assert "another program" in state.warnings[0]


def test_other_settings_are_refused_and_overwrite_relabels_once(label, root):
    label()
    assert "max_masks was None, now 1" in label(max_masks=1).cause.message
    state = label(max_masks=1, overwrite=True)
    assert np.load(root / "tracks/0.npz")["n_objects"] == 1
    assert len(np.load(root / "tracks/0.npz").files) == 4
    assert counts(label(resume=state).results) == {"skipped": 3}


@pytest.mark.parametrize("later", [{}, {"shard": 0, "num_shards": 2}], ids=["all", "the other shard"])
def test_no_track_file_is_labelled_beside_a_shard_of_other_settings(label, root, later):
    label(shard=1, num_shards=2)
    assert "1.png: max_masks was None, now 1" in label(max_masks=1, **later).cause.message
    assert "object_ids" not in np.load(root / "tracks/0.npz")


def test_no_mask_files_are_written_beside_labels_of_other_settings(label, tmp_path):
    label(limit=1)
    state = label(output=tmp_path / "out", label_tracks=True, max_masks=1)
    assert "0.png: max_masks was None, now 1" in state.cause.message and not list((tmp_path / "out").iterdir())


def test_points_path_and_links_are_followed_and_missing_tracks_are_only_counted(label, root, tmp_path):
    (root / "tracks/0.npz").rename(tmp_path / "real.npz")
    (root / "link.npz").symlink_to(tmp_path / "real.npz")
    (root / "tracks/1.npz").unlink()
    (root / "videos2caption.json").write_text(json.dumps([{"path": "0.png", "points_path": "link.npz"}, "1.png"]))
    state = label()
    assert (state.status, counts(state.results)) == ("ok", {"done": 1, "no_tracks": 1})
    assert (root / "link.npz").is_symlink()
    assert "object_ids" in np.load(tmp_path / "real.npz")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"tracks": grid_tracks(HEIGHT, WIDTH)}, "turned by 90 degrees"),
        ({"tracks": grid_tracks() * 2}, "another resolution"),
        ({"tracks": grid_tracks()[0]}, "not numbers of shape [T, N, 2]"),
        ({"tracks": grid_tracks() * np.nan}, "NaN"),
        ({"points": grid_tracks()}, 'no array "tracks". It holds points'),
        (None, "is damaged"),
    ],
)
def test_bad_tracks_are_a_named_failure_and_stay_as_they_were(label, root, arrays, cause):
    path = root / "tracks/1.npz"
    if arrays:
        np.savez(path, **arrays)
    else:
        path.write_bytes(path.read_bytes()[:200])
    before = path.read_bytes()
    state = label()
    assert (state.status, counts(state.results)) == ("failed", {"done": 2, "failed": 1})
    assert cause in state.results["failures"][0]["cause"]
    assert path.read_bytes() == before


def test_clips_and_tracks_may_be_under_the_home_folder(label, root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("clips", "tracks"):
        (root / name).rename(tmp_path / name)
    assert counts(label(videos_subdir="~/clips", tracks_subdir="~/tracks").results) == {"done": 3}


def test_two_clips_with_one_track_file_both_fail(label, root):
    save_picture(root / "clips/other/0.png")
    (root / "videos2caption.json").write_text(json.dumps(["0.png", "other/0.png", "1.png"]))
    state = label()
    assert counts(state.results) == {"done": 1, "failed": 2}
    assert "more than one entry" in state.cause.message


def test_the_preset_labels_real_clips_with_the_expected_weights(run_workload, tiny, test_data, tmp_path):
    root = tmp_path / "clips"
    shutil.copytree(test_data / "clips", root)
    (root / "tracks").chmod(0o755)
    assert counts(run_workload("openvid-tracks", preset=True, data=root, **tiny).results) == {"done": 3}
    for clip in ("bedroom", "coffee", "cups"):
        weights = np.load(root / f"tracks/{clip}.npz")["track_weights"]
        np.testing.assert_allclose(weights, np.load(root / f"expected/{clip}.track_weights.npy"), atol=1e-4)


def test_a_second_run_with_other_settings_is_refused_while_the_first_labels(label, monkeypatch):
    call, others = segmenter.Segmenter.__call__, []

    def meanwhile(self, frame):
        monkeypatch.setattr(segmenter.Segmenter, "__call__", call)
        others.append(label(max_masks=1))
        return call(self, frame)

    monkeypatch.setattr(segmenter.Segmenter, "__call__", meanwhile)
    first = label()
    assert (first.status, others[0].status) == ("ok", "failed")
    assert f"The run {first.id} is writing" in others[0].cause.message
