"""How each kind of data comes to be scaled, and which new images its model then refuses."""

import itertools
import json

import numpy as np
import pytest

from segtui.data.rasters import open_raster
from segtui.data.rasters.intensity import Intensity, sample_of
from segtui.models.preprocessing import Preprocessing
from segtui.workloads.evaluate.as_trained import open_as_trained
from segtui.workloads.evaluate.options import EvaluateOptions
from tests.data.made import Warnings, for_finetune, opened, refusal, write
from tests.predictions import save_model

ROWS, COLUMNS = np.ogrid[:64, :64]
RADIUS = np.broadcast_to(np.hypot(ROWS - 32, COLUMNS - 30), (6, 64, 64))
ORGAN = (RADIUS < 10).astype(np.uint8)


def rings(seed, *levels, noise=10):
    """An organ, muscle, fat, air and padding, from the inside out."""
    inside = np.array(levels)[np.digitize(RADIUS, (10, 18, 23, 31))]
    return inside + np.random.default_rng(seed).normal(0, noise, RADIUS.shape)


def ct(seed, padding=-3024, organ=100):
    return rings(seed, organ, 45, -100, -1000, padding).astype(np.int16)


def mri(seed, gain=1):
    return (rings(seed, 400, 300, 500, 0, 0) * gain).astype(np.float32)


def cells(seed, gain=1, dtype=np.uint16):
    return np.abs(rings(seed, 60, 3, 3, 3, 3, noise=1)[0] * gain).astype(dtype)


def bright_field(seed, gain):
    return (rings(seed, 300, 1000, 1000, 1000, 1000)[0] * gain).astype(np.uint16)


def depths(seed):
    wall = 2000 + 1500 * seed
    return rings(seed, (1200, 900, 4300)[seed], wall, wall, wall, wall)[0].astype(np.uint16)


def folder(root, draw, suffix="nii.gz", mask=ORGAN):
    for seed in range(3):
        pixels = draw(seed)
        labels = mask if len(pixels) == len(mask) else mask[0]
        write(root, {f"images/{seed}.{suffix}": pixels, f"masks/{seed}.{suffix}": labels})
    return root


def nnunet(root, channels):
    for seed in range(3):
        files = {f"imagesTr/c{seed}_000{band}.nii.gz": draw(seed) for band, draw in enumerate(channels.values())}
        write(root, files | {f"labelsTr/c{seed}.nii.gz": ORGAN})
    about = {"channel_names": dict(enumerate(channels)), "labels": {"background": 0, "organ": 1}}
    return write(root, {"dataset.json": about})


KINDS = {
    "padded CT": (ct, "nii.gz", "ct"),
    "CT clipped to soft tissue": (lambda seed: ct(seed).clip(-175, 250), "nii.gz", "ct"),
    "CT without air": (lambda seed: rings(seed, 100, 45, -100, -100, 45).astype(np.int16), "nii.gz", "ct"),
    "slices of CT": (lambda seed: ct(seed)[0], "tif", "ct"),
    "CT among MRI": (lambda seed: ct(seed) if seed else mri(seed), "nii.gz", "each"),
    "MRI": (mri, "nii.gz", "each"),
    "MRI with loud noise about zero": (lambda seed: mri(seed, 10), "nii.gz", "each"),
    "z-scores": (lambda seed: (mri(seed) - 200) / 190, "nii.gz", "each"),
    "8-bit MRI": (lambda seed: np.abs(mri(seed, 0.4)).astype(np.uint8), "nii.gz", "each"),
    "a TIFF volume": (mri, "tif", "each"),
    "fluorescence of one gain": (cells, "png", "dataset"),
    "fluorescence of unlike gain": (lambda seed: cells(seed, 4**seed), "png", "each"),
    "8-bit fluorescence of unlike gain": (lambda seed: cells(seed, 1 + seed, np.uint8), "png", "each"),
    "bright field of unlike gain": (lambda seed: bright_field(seed, 1 + seed), "tif", "each"),
    "depth maps": (depths, "png", "dataset"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_data_decide(tmp_path, kind):
    draw, suffix, way = KINDS[kind]
    assert opened(folder(tmp_path, draw, suffix)).intensity.ways == [way]


def test_an_empty_well_or_a_dim_class_is_not_another_gain(tmp_path):
    folder(tmp_path, lambda seed: cells(seed, 20), "png")
    write(tmp_path, {"images/dim{}.png": cells(5, 4), "masks/dim{}.png": ORGAN[0] * 2})
    write(tmp_path, {"images/empty{}.png": cells(6).clip(0, 6), "masks/empty{}.png": ORGAN[0] * 0})
    assert opened(tmp_path).intensity.ways == ["dataset"]


@pytest.mark.parametrize(
    ("channels", "ways"),
    [
        ({"CT": lambda seed: ct(seed) + 1024, "SUV": mri}, ["ct", "each"]),
        ({"zscore": ct, "noNorm": mri}, ["each", "dataset"]),
        ({"PET-CT 1": ct, "PET-CT 2": mri, "structural": mri}, ["ct", "each", "each"]),
    ],
)
def test_channel_names_decide_band_by_band(tmp_path, channels, ways):
    intensity = opened(nnunet(tmp_path, channels)).intensity
    assert intensity.ways == ways and Intensity.from_json(json.loads(json.dumps(intensity.to_json()))) == intensity
    assert opened(tmp_path, bands=[2]).intensity.ways == ways[1:2]


@pytest.mark.parametrize("way", ["dataset", "each", "ct"])
def test_the_option_overrides_the_choice(tmp_path, way):
    dataset = opened(nnunet(tmp_path, {"CT": ct, "T2": mri}), intensity=way)
    assert dataset.intensity.ways == [way] * 2 and f"intensity={way}" in dataset.scaling


def test_8_bits_get_no_ct_window(tmp_path):
    data = nnunet(tmp_path, {"CT": lambda seed: ct(seed).clip(0, 255).astype(np.uint8)})
    assert opened(data).intensity.ways == ["dataset"] and "have 8 bits" in refusal(data, intensity="ct")


@pytest.mark.parametrize("labelled", [slice(None), slice(2, 3)])
def test_the_window_holds_the_labelled_tissue_and_nothing_ignored(tmp_path, labelled):
    mask = np.full_like(ORGAN, 9)
    mask[labelled] = np.where(RADIUS > 28, 9, ORGAN)[labelled]
    dataset = opened(folder(tmp_path, ct, mask=mask), ignore=[9])
    assert [*dataset.intensity.low, *dataset.intensity.high] == pytest.approx([74, 126], abs=5)
    assert dataset.scaling.startswith("CT window 7")


def test_tissue_of_one_value_stands_apart_from_darker_and_brighter(tmp_path):
    volume = rings(0, 60, 50, 70, -1000, -2048, noise=0).astype(np.int16)
    intensity = opened(folder(tmp_path, lambda seed: volume)).intensity
    assert intensity.apply(np.int16([[50, 60, 70]])).ravel().tolist() == [0.25, 0.5, 0.75]


def test_volumes_of_any_gain_and_depth_come_out_alike(tmp_path):
    volumes = [np.abs(mri(0, 0.4)).astype(np.uint8), np.abs(mri(1)), np.abs(mri(2, 1000))]
    dataset = opened(folder(tmp_path, volumes.__getitem__))
    means = [dataset.intensity.for_raster(case.raster).apply(case.raster.read(2)).mean() for case in dataset.train]
    assert np.ptp(means) < 0.01 and min(means) > 0.2
    with pytest.raises(RuntimeError, match="for_raster"):
        dataset.intensity.apply(volumes[0][0])


def test_a_few_bright_objects_keep_their_contrast(tmp_path):
    spots = np.digitize(-RADIUS, (-1.5, -0.5)).astype(np.uint8)
    dataset = opened(folder(tmp_path, lambda seed: np.float32(rings(seed, *[100] * 5) + 400.0 * spots), mask=spots))
    raster = dataset.train[0].raster
    scaled = dataset.intensity.for_raster(raster).apply(raster.read(0))[..., 0]
    assert [scaled[spots[0] == number].mean() for number in range(3)] == pytest.approx([0, 0.5, 1], abs=0.08)


def test_finetune_sees_scans_as_prediction_will_show_them_to_it(tmp_path):
    deep = for_finetune(folder(tmp_path / "deep", lambda seed: mri(seed, 30**seed)))[0].train
    assert min(image.read_rgb().max() for image in deep) > 240
    photos = for_finetune(folder(tmp_path / "flat", lambda seed: cells(seed, 1 + seed, np.uint8), "png"))[0].train
    assert all(np.array_equal(image.read_rgb()[..., :1], image.slice.read_raw()) for image in photos)


NEW = {
    "MRI of another gain": (mri, mri(9, 1000), None),
    "MRI with an offset": (mri, mri(9) + 3000, None),
    "MRI of 8 bits": (mri, np.abs(mri(9, 0.4)).astype(np.uint8), None),
    "deep MRI for 8 bits": (KINDS["8-bit MRI"][0], mri(9), None),
    "CT for MRI": (mri, ct(9), "looks like CT"),
    "CT for a mix": (KINDS["CT among MRI"][0], ct(9), None),
    "MRI for CT": (ct, mri(9), "not in Hounsfield units"),
    "dim MRI for CT": (ct, np.abs(mri(9, 0.2)), "not in Hounsfield units"),
    "z-scores for CT": (ct, ct(9).astype(np.float32) / 500, "not in Hounsfield units"),
    "stored values for CT": (ct, ct(9, -1024) + 1024, "not in Hounsfield units"),
    "8 bits for CT": (ct, ct(9).clip(0, 255).astype(np.uint8), "not in Hounsfield units"),
    "other padding": (ct, ct(9, -1024), None),
    "padding of zeros": (ct, ct(9, 0), None),
    "a wide field of view": (ct, np.pad(ct(9, -1000), ((0, 0), (60, 60), (60, 60)), constant_values=-1000), None),
    "only the organ": (ct, ct(9)[:, 24:40, 22:38], None),
    "a lung": (ct, rings(9, 40, -850, -850, -850, -850).astype(np.int16), None),
    "a vertebra": (ct, rings(9, 300, 300, 700, 40, 40, noise=30).astype(np.int16), None),
    "metal": (ct, ct(9, organ=3000), None),
    "CT that was never in Hounsfield units": (lambda seed: ct(seed, -1024) + 1024, ct(9, -1024) + 1024, None),
}


@pytest.mark.parametrize("case", NEW)
def test_a_model_refuses_only_another_modality(tmp_path, case):
    draw, volume, reason = NEW[case]
    dataset = opened(folder(tmp_path / "set", draw), intensity="ct" if "never" in case else "auto")
    stored = json.loads(json.dumps(Preprocessing(dataset.intensity, dataset.familiar).to_json()))
    raster = open_raster(write(tmp_path, {"new.nii": volume}) / "new.nii")
    error = Preprocessing.from_json(stored).refusal("It", sample_of(raster, 256), deep=volume.dtype != np.uint8)
    assert reason in error.message if reason else error is None


def test_limits_and_samples_are_the_same_in_every_orientation(tmp_path):
    volume = np.random.default_rng(0).gamma(2, 100, (7, 61, 100)).astype(np.float32)
    each, found = Intensity((0,), (0,), (0,), 1, True, (True,)), set()
    for number, (order, flips) in enumerate(itertools.product(itertools.permutations(range(3)), range(8))):
        turned = np.flip(volume.transpose(order), [axis for axis in range(3) if flips >> axis & 1])
        raster = open_raster(write(tmp_path, {f"{number}.nii": turned}) / f"{number}.nii")
        sample = np.sort(sample_of(raster, 256), axis=None).tobytes()
        found |= {(each.for_raster(raster), sample), (each.for_pixels(turned[..., None]), sample)}
    ((own, _),), ordered, k = found, np.sort(volume, axis=None), volume.size // 200
    assert (*own.low, *own.high) == (ordered[k - 1], ordered[-k])


@pytest.mark.parametrize(
    ("values", "limits"),
    [
        ([*range(1, 1001), *[0] * 50_000], (0, 996)),
        ([*range(1, 1001), *[np.nan, -3e38, np.inf, -9999] * 500], (5, 996)),
        ([*[7] * 1000, 9], (7, 9)),
        ([7] * 10, (7, 14)),
        ([0] * 10, (0, 1)),
        ([np.nan] * 10, (0, 1)),
    ],
)
def test_stripped_unmeasured_and_blank_cases_have_usable_limits(values, limits):
    own = Intensity((0,), (0,), (0,), 1, True, (True,)).for_pixels(np.float32(values)[:, None], nodata=-9999)
    assert (*own.low, *own.high) == limits


def test_evaluate_takes_the_scaling_of_its_model(tmp_path):
    trained = opened(folder(tmp_path / "a", ct))
    model = save_model(tmp_path / "model", trained.classes, intensity=trained.intensity, familiar=trained.familiar)
    options = EvaluateOptions(model=str(model), data=folder(tmp_path / "b", lambda seed: ct(seed, organ=300)))
    assert open_as_trained(options, Warnings())[1].intensity == trained.intensity != opened(tmp_path / "b").intensity
