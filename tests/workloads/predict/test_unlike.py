"""Images that are unlike what the model trained on fail, and those that are like it do not."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import segtui
from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.errors import InputError
from tests.predictions import Silent, outcomes, save_model, scene


def grey(seed, bands=None):
    pixels = scene(seed)[..., 0]
    return pixels if bands is None else np.dstack([pixels] * bands)


def cells(seed, background=800, objects=3200):
    """12 bits in 16."""
    random = np.random.default_rng(seed)
    levels = np.where(scene(seed)[..., 0] > 170, objects, background)
    return (levels + random.normal(0, background / 10, levels.shape)).clip(0).astype(np.uint16)


def sparse(seed):
    return cells(seed, background=0)


def subtracted(seed, scene_of=cells):
    return (scene_of(seed).astype(int) - 800).clip(0).astype(np.uint16)


def hounsfield(seed):
    body = cells(seed)[::2, ::2].astype(np.int16) // 2 - 1400
    return np.pad(body, ((12, 12), (18, 18)), constant_values=-1000)


def with_fourth(band):
    return np.dstack([scene(9), np.broadcast_to(np.uint8(band), scene(9).shape[:2])])


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack")
    return path


def model_of(folder, images):
    for number, pixels in enumerate(images):
        save(folder / f"set/images/{number}.tif", pixels)
        save(folder / f"set/masks/{number}.tif", (grey(number) > 128).astype(np.uint8))
    dataset = open_dataset(LabelOptions(data=folder / "set"), Silent())
    return str(save_model(folder / "model", intensity=dataset.intensity, familiar=dataset.familiar))


UNLIKE = {
    "16 bits for 12": (cells, cells(9) * 16, "has a median of"),
    "8 bits' range for 12": (cells, cells(9) // 16, "has a median of"),
    "dim on black": (sparse, sparse(9) // 16, "has a median of"),
    "bright on black": (sparse, sparse(9) * 16, "has a median of"),
    "0 to 1 for 12 bits": (cells, cells(9).astype(np.float32) / 4095, "has a median of"),
    "an offset": (cells, cells(9).astype(np.int16) - 2500, "has a median of"),
    "z-scores for CT": (hounsfield, (hounsfield(9) - hounsfield(9).mean()).astype(np.float32) / 500, "Hounsfield"),
    "stored values for CT": (hounsfield, hounsfield(9) + 1024, "Hounsfield"),
    "dim without its background": (subtracted, subtracted(9) // 16, "has a median of"),
    "stretched 8 bits": (lambda seed: grey(seed) // 12, grey(9), "has a median of"),
    "8 bits for 12": (cells, (cells(9) >> 4).astype(np.uint8), "has 8 bits a pixel"),
    "16 bits for 8": (scene, scene(9).astype(np.uint16) * 257, "has more than 8 bits"),
    "grey for colour": (scene, grey(9), "is grey"),
    "grey in three bands": (scene, grey(9, 3), "is grey"),
    "colour for grey": (grey, scene(9), "is in colour"),
    "near infrared": (scene, with_fourth(grey(3)), "fourth band"),
}
LIKE = {
    "colour": (scene, scene(9)),
    "alpha": (scene, with_fourth(255)),
    "a blank page": (scene, np.full((48, 72), 255, np.uint8)),
    "grey for grey in three bands": (lambda seed: grey(seed, 3), grey(9)),
    "three bands for grey": (grey, grey(9, 3)),
    "grey for a mix": (lambda seed: scene(seed) if seed else grey(seed), grey(9)),
    "8 bits for a mix": (lambda seed: cells(seed) if seed else grey(seed), grey(9)),
    "a little brighter": (cells, cells(9, 1000, 4000)),
    "no cell in view": (cells, cells(9, objects=800)),
    "no cell on a dark ground": (lambda seed: cells(seed, 100), cells(9, 100, 100)),
    "an empty well": (subtracted, subtracted(9, lambda seed: cells(seed, objects=800))),
    "a padded tile": (cells, np.pad(cells(9), 60)),
    "a tile of zeros": (cells, cells(9) * 0),
}


@pytest.mark.parametrize("case", UNLIKE)
def test_an_unlike_image_fails_alone_with_the_reason_until_it_is_allowed(predict, tmp_path, output, case):
    draw, pixels, reason = UNLIKE[case]
    model = model_of(tmp_path, map(draw, range(4)))
    save(tmp_path / "new/like.tif", draw(8)), save(tmp_path / "new/unlike.tif", pixels)
    state = predict(model=model, data=tmp_path / "new")
    assert (state.status, outcomes(state)) == ("failed", {"done": 1, "failed": 1})
    assert reason in state.cause.message and "allow_unlike" in state.cause.message and not [*output.glob("unlike.*")]
    assert outcomes(predict(model=model, data=tmp_path / "new", allow_unlike=True)) == {"done": 1, "skipped": 1}


@pytest.mark.parametrize("case", LIKE)
def test_a_like_image_is_labelled(predict, tmp_path, case):
    draw, pixels = LIKE[case]
    state = predict(model=model_of(tmp_path, map(draw, range(4))), data=save(tmp_path / "new/a.tif", pixels))
    assert state.status == "ok", state.cause


@pytest.mark.parametrize("case", ["16 bits for 12", "8 bits' range for 12", "8 bits for 12", "grey for colour"])
def test_a_checkpoint_that_records_only_its_scaling_is_held_to_that(predict, tmp_path, case):
    draw, pixels, reason = UNLIKE[case]
    description = tmp_path / "model/segtui.json"
    model, stored = model_of(tmp_path, map(draw, range(4))), json.loads(description.read_text())
    del stored["preprocessing"]["familiar"]
    description.write_text(json.dumps(stored))
    save(tmp_path / "new/like.tif", draw(8)), save(tmp_path / "new/unlike.tif", pixels)
    state = predict(model=model, data=tmp_path / "new")
    assert outcomes(state) == {"done": 1, "failed": 1} and reason in state.cause.message


def test_a_stack_is_judged_whole_and_a_clip_by_any_of_its_frames(predict, tmp_path):
    model = model_of(tmp_path, map(cells, range(4)))
    slices = np.stack([cells(1) * 0 + 5, cells(2), cells(3), cells(4), cells(5)])
    tifffile.imwrite(tmp_path / "like.tif", slices), tifffile.imwrite(tmp_path / "unlike.tif", slices * 16)
    assert [predict(model=model, data=tmp_path / name).status for name in ("like.tif", "unlike.tif")] == [
        "ok",
        "failed",
    ]
    shutil.rmtree(tmp_path / "set"), shutil.rmtree(model)
    model = model_of(tmp_path, map(scene, range(4)))
    for name, last, status in (("titled.gif", scene(2), "ok"), ("grey.gif", grey(2, 3), "failed")):
        Image.fromarray(grey(1, 3)).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(last)])
        assert predict(model=model, data=tmp_path / name, output=tmp_path / "clips").status == status


def test_python_refuses_them_too(tmp_path):
    model = model_of(tmp_path, map(scene, range(4)))
    for image in (grey(9), Image.fromarray(grey(9)), save(tmp_path / "grey.tif", grey(9))):
        with pytest.raises(InputError, match="is grey"):
            segtui.load_model(model, "cpu").predict(image)
    assert segtui.load_model(model, "cpu", allow_unlike=True).predict(grey(9)).shape == grey(9).shape
