import importlib.util
import json
import subprocess
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
from click.testing import CliRunner

import segtui
from segtui.cli.export import export
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError, SegtuiError
from segtui.inference import onnx_export
from segtui.models.semantic.loading import load_semantic
from tests.predictions import save_model, scene
from tests.tiny import save_tiny_sam2

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the [onnx] extra")


def run(*arguments):
    return CliRunner().invoke(export, list(map(str, arguments)), catch_exceptions=False)


def test_the_file_alone_gives_the_masks_of_predict_at_any_size(tmp_path):
    intensity = Intensity((2, 0), (100.0, 0.0), (900.0, 1020.0), 3, deep=True)
    checkpoint, path = save_model(tmp_path / "model", intensity=intensity, scale=0.5), tmp_path / "new/model.onnx"
    done = run(checkpoint, "-o", path)
    assert done.stdout.strip() == str(path) and "any size. onnxruntime's" in done.stderr, done.stderr
    assert list(path.parent.iterdir()) == [path] and str(tmp_path).encode() not in path.read_bytes()
    session, model = onnxruntime.InferenceSession(path), segtui.load_model(checkpoint, "cpu")
    assert [one["id"] for one in json.loads(session.get_modelmeta().custom_metadata_map["classes"])] == [0, 3, 7]
    for shape in [(97, 141), (200, 64)]:
        images = np.stack([scene(seed, shape) for seed in range(3)]).astype(np.uint16) * 4
        labels, probabilities = session.run(None, {"image": images.astype(np.float32)})
        assert len(np.unique(labels)) > 1 and probabilities.shape == (3, 3, *shape)
        assert (labels == np.stack([model(image) for image in images])).mean() > 0.999

    other = load_semantic(save_model(tmp_path / "other", intensity=intensity, scale=0.5, seed=1))
    with pytest.raises(ValueError, match="onnxruntime gives other masks than torch"):
        onnx_export._difference(other, session, images[0].astype(np.float32))


def test_a_file_that_fails_its_check_is_not_written(tmp_path, monkeypatch):
    def write_and_fail(model, path, shape):
        path.write_text("wrong")
        raise ValueError("other masks")

    def in_process(command, **_):
        with redirect_stdout(StringIO()) as printed:
            code = onnx_export.main(*command[4:])
        return subprocess.CompletedProcess(command, code, printed.getvalue(), "")

    model = save_model(tmp_path / "model")
    monkeypatch.setattr(onnx_export, "_write_and_check", write_and_fail)
    monkeypatch.setattr(subprocess, "run", in_process)
    with pytest.raises(SegtuiError, match="cannot be exported to ONNX: other masks"):
        run(model, "-o", tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_what_cannot_be_exported_is_refused_at_once(tmp_path, monkeypatch):
    model, path = save_model(tmp_path / "model"), tmp_path / "model.onnx"
    (tmp_path / "best.pt").touch()
    path.write_text("mine")
    for arguments, message in [
        ([model], "already exists"),
        ([model, model], "one model"),
        ([model, "--size", "5x9000"], "640x480"),
        ([model, "--review"], "--review is for"),
        ([save_tiny_sam2(tmp_path / "sam2")], "is a SAM model"),
        ([tmp_path / "best.pt"], "yolo export"),
        (["last"], "No run has trained"),
    ]:
        with pytest.raises(InputError, match=message):
            run(*arguments, "-o", path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(segtui.UnavailableError, match=r"\[onnx\] extra"):
        run(model, "-o", path, "--force")
    assert path.read_text() == "mine"
