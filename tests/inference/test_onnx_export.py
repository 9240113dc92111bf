import importlib.util
import json
import re
import subprocess
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from click.testing import CliRunner

import segtui
from segtui.cli.export import export
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import UPRIGHT, Grid
from segtui.errors import InputError, SegtuiError
from segtui.inference import onnx_export
from segtui.inference.onnx_graph import Whole, to_shares
from segtui.inference.tiling import predict
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import VolumeNetwork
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


EACH = Intensity((0,), (0.0,), (0.0,), 1, each=(True,))


def blotches(seed, shape, bands=1):
    coarse = torch.rand(1, bands, 3, 4, 5, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, shape, mode="trilinear")[0].movedim(0, -1).numpy() * 900


def awkward_cases():
    """With unlike gains, padding, a few spots on one value, no data, one value alone, and nothing known."""
    plain = blotches(0, (1, 40, 50), 3)[0]
    padded, spots, holed = plain.copy(), np.full_like(plain, 7), plain.copy()
    padded[:30], spots[3, 4:6], holed[:5], holed[5:9] = 0, 90, np.nan, -3e38
    return np.stack([plain, plain * 30 - 500, padded, spots, holed, plain * 0 - 4, plain * np.nan])


def test_each_item_of_a_batch_is_scaled_by_its_own_values(tmp_path):
    intensity = Intensity((2, 0), (0.0, 100.0), (0.0, 800.0), 3, deep=True, each=(True, False))
    cases, plain = awkward_cases(), one_convolution(0)
    expected = np.stack([intensity.for_pixels(case).apply(case) for case in cases])
    assert np.allclose(to_shares(torch.from_numpy(cases), intensity).movedim(1, -1), expected, atol=1e-6)

    model = SemanticModel(Preprocessing(intensity), plain.network, plain.objective)
    exported = onnx_export.export_onnx(model, tmp_path / "model.onnx")
    assert exported.shape is None, exported.why_fixed
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for images in (cases, cases[:, :3, :5]):
        in_torch = Whole(model)(torch.from_numpy(images))[1].detach()
        assert np.allclose(session.run(None, {"image": images})[1], in_torch, atol=1e-4)


def test_slices_are_shown_their_neighbours_at_any_depth(tmp_path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = torch.nn.Conv2d(6, 3, 3, padding=1).eval()
    network.weight.data *= 10
    grid = Grid(None, None, scales=(1.0, 1.6, 0.98), neighbours=1)
    steps = Preprocessing(Intensity((0, 1), (0.0, 0.0), (255.0, 255.0), 2), grid=grid)
    model, path = SemanticModel(steps, network, ClassObjective(CLASSES)), tmp_path / "model.onnx"
    exported = onnx_export.export_onnx(model, path)
    assert exported.shape is None and exported.difference < 0.002, exported.why_fixed
    session = onnxruntime.InferenceSession(path)
    for shape in [(1, 30, 51), (7, 44, 20)]:
        volumes = np.stack([blotches(seed, shape, 2) / 4 for seed in range(3)]).astype(np.uint8)
        labels, _ = session.run(None, {"image": volumes})
        assert len(np.unique(labels)) > 1
        assert (labels == np.stack([predict(model, volume).labels for volume in volumes])).mean() > 0.999


def save_volume_model(folder):
    """A random 3D U-Net that gives the same output to each voxel of a cell, so that its masks are blobs."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = VolumeNetwork(1, 3, (4, 4), ((1, 2, 2), (2, 2, 2))).eval()
    last = network.unet.up[0]
    last.weight.data[:] = 100 * last.weight.data[..., :1, :1].clone()
    last.bias.data -= network(torch.from_numpy(blotches(0, (12, 16, 16)) / 900).movedim(-1, 0)[None]).mean((0, 2, 3, 4))
    steps = Preprocessing(EACH, grid=Grid((2.0, 1.0, 1.0), UPRIGHT, scales=(0.8, 0.5, 1.0), window=(8, 12, 16)))
    save_checkpoint(SemanticModel(steps, network, ClassObjective(CLASSES)), folder, {})
    return folder


def test_the_manual_takes_a_scan_to_its_mask_through_an_exported_3d_model(tmp_path, monkeypatch):
    checkpoint = save_volume_model(tmp_path / "model")
    said = run(checkpoint, "-o", tmp_path / "model.onnx").stderr
    assert "volumes of any size" in said, said
    assert "towards the head, the front and the right, in steps of 2, 1 and 1 mm" in said
    manual = (Path(__file__).parents[2] / "docs/exports.md").read_text()
    snippet = re.search(r"### Volumes in ONNX.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    for shape, spacing, agreement in [((21, 46, 37), (1, 1, 2), 0.999), ((30, 60, 31), (1.2, 0.8, 1.5), 0.9)]:
        scan = nibabel.Nifti1Image(blotches(1, shape)[..., 0].T.astype(np.int16), np.diag([*spacing, 1]))
        scan.header.set_xyzt_units("mm")
        nibabel.save(scan := scan.as_reoriented([[2, -1], [0, 1], [1, -1]]), "scan.nii.gz")
        exec(snippet, {})
        mask, expected = nibabel.load("mask.nii.gz"), segtui.load_model(checkpoint, "cpu")("scan.nii.gz")
        assert np.allclose(mask.affine, scan.affine) and np.bincount(expected.ravel()).max() < 0.7 * expected.size
        assert (expected == mask.get_fdata().T).mean() > agreement


def test_a_model_of_volumes_takes_a_size_of_three_sides(tmp_path):
    checkpoint, path = save_volume_model(tmp_path / "model"), tmp_path / "model.onnx"
    for model, size, message in [
        (checkpoint, "64x64", "three sides"),
        (checkpoint, "4000x4000x4000", "a billion voxels"),
        (save_model(tmp_path / "flat"), "64x64x8", "two sides"),
    ]:
        with pytest.raises(InputError, match=message):
            run(model, "-o", path, "--size", size)
    assert "volumes of 30x20x9 voxels" in run(checkpoint, "-o", path, "--size", "30x20x9").stderr
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == ["batch", 9, 20, 30, 1]


@pytest.mark.parametrize("shape", [(1, 3, 16), (9, 13, 17), (13, 31, 27), (30, 12, 53)])
def test_the_graph_blends_windows_as_predict_does(shape):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = VolumeNetwork(1, 3, (4, 4), ((1, 2, 2), (2, 2, 2))).eval()
    steps = Preprocessing(EACH, grid=Grid(None, None, window=(8, 12, 16)))
    model, volume, expected = (
        SemanticModel(steps, network, ClassObjective(CLASSES)),
        blotches(0, shape),
        torch.zeros(3, *shape),
    )

    def keep(place, outputs):
        expected[:, *place] = outputs.softmax(0)

    predict(model, volume, on_outputs=keep)
    assert torch.allclose(Whole(model)(torch.from_numpy(volume)[None])[1][0], expected, atol=1e-5)
