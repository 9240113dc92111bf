import importlib.util
import json
import subprocess
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import segtui
from segtui.cli.export import export
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError, SegtuiError
from segtui.inference import onnx_export
from segtui.inference.tiling import predict
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import ClassObjective
from tests.predictions import CLASSES, save_model, scene
from tests.tiny import save_tiny_sam2

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the [onnx] extra")


def run(*arguments):
    return CliRunner().invoke(export, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    """The exporter's own process would spend most of its time importing torch."""
    real = subprocess.run

    def run(command, **options):
        if onnx_export.__name__ not in command:
            return real(command, **options)
        with redirect_stdout(StringIO()) as printed:
            code = onnx_export.main(*command[command.index(onnx_export.__name__) + 1 :])
        return subprocess.CompletedProcess(command, code, printed.getvalue(), "")

    monkeypatch.setattr(subprocess, "run", run)


def one_convolution(seed, scale=0.5, **sizing):
    """To trace even a tiny transformer for any size takes many times as long."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = torch.nn.Conv2d(2, 3, 3, padding=1, bias=False).eval()
    network.weight.data *= 10
    intensity = Intensity((2, 0), (100.0, 0.0), (900.0, 1020.0), 3, deep=True)
    return SemanticModel(Preprocessing(intensity, scale=scale, **sizing), network, ClassObjective(CLASSES))


def test_the_file_alone_gives_the_masks_of_predict_at_any_size(tmp_path):
    model, path = one_convolution(0), tmp_path / "model.onnx"
    assert onnx_export.export_onnx(model, path).shape is None
    session = onnxruntime.InferenceSession(path)
    for shape in [(97, 141), (200, 64)]:
        images = np.stack([scene(seed, shape) for seed in range(3)]).astype(np.uint16) * 4
        labels, probabilities = session.run(None, {"image": images.astype(np.float32)})
        assert len(np.unique(labels)) > 1 and probabilities.shape == (3, 3, *shape)
        assert (labels == np.stack([predict(model, image).labels for image in images])).mean() > 0.999

    with pytest.raises(ValueError, match="onnxruntime gives other masks than torch"):
        onnx_export._difference(one_convolution(1), session, images[0].astype(np.float32))


def test_a_checkpoint_is_exported_whole_with_its_classes(tmp_path):
    checkpoint, path = save_model(tmp_path / "model"), tmp_path / "new/model.onnx"
    done = run(checkpoint, "-o", path, "--size", "72x48")
    assert done.stdout.strip() == str(path) and "72x48 pixels. onnxruntime's" in done.stderr, done.stderr
    assert list(path.parent.iterdir()) == [path] and str(tmp_path).encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    assert [one["id"] for one in json.loads(session.get_modelmeta().custom_metadata_map["classes"])] == [0, 3, 7]
    labels, _ = session.run(None, {"image": scene(0)[None]})
    assert len(np.unique(labels)) > 1 and (labels == segtui.load_model(checkpoint, "cpu")(scene(0))).mean() > 0.999


def test_a_file_that_fails_its_check_is_not_written(tmp_path, monkeypatch):
    def write_and_fail(model, path, shape):
        path.write_text("wrong")
        raise ValueError("other masks")

    model = save_model(tmp_path / "model")
    monkeypatch.setattr(onnx_export, "_write_and_check", write_and_fail)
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


@pytest.mark.parametrize(
    "sizing",
    [{"side": 700}, {"side": 90}, {"size": (64, 96), "cubic": True}, {"shortest": 400}],
    ids=["enlarged", "shrunk", "stretched", "by its shorter side"],
)
def test_a_model_that_brings_images_to_its_own_size_takes_any(tmp_path, sizing):
    exported = onnx_export.export_onnx(one_convolution(0, scale=1, **sizing), tmp_path / "model.onnx")
    assert exported.shape is None and exported.difference < 0.002, exported.why_fixed
