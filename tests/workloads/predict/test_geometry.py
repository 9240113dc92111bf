"""Masks keep the series, axes and place on the map of their images, and `evaluate` reads them back."""

import numpy as np
import pytest
import tifffile
from pycocotools.coco import COCO

import segtui
from tests.predictions import outcomes, scene

CRS = "Réseau géodésique français|".encode()
GEO_TAGS = [
    (33550, "d", 3, (0.5, 0.5, 0)),
    (33922, "d", 6, (0, 0, 0, 650_000, 6_860_000, 0)),
    (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1026, 34737, len(CRS), 0, 3072, 0, 1, 2154)),
    (34737, "s", 0, CRS),
]


def scenes(*counts, shape=(32, 48), seed=0):
    return np.stack([scene(seed + index, shape) for index in range(np.prod(counts, dtype=int))]).reshape(
        *counts, *shape, 3
    )


FILES = {
    "positions": [("YX", scenes(seed=seed)) for seed in range(4)],
    "unlike series": [("ZYX", scenes(2)), ("YX", scenes(shape=(40, 32), seed=5)), ("TZYX", scenes(2, 3, seed=6))],
    "time and depth": [("TZYX", scenes(2, 3))],
}


def save_ome(path, series):
    path.parent.mkdir()
    with tifffile.TiffWriter(path, ome=True) as file:
        for axes, pixels in series:
            file.write(pixels, photometric="rgb", metadata={"axes": f"{axes}S"})
    return path


@pytest.mark.parametrize("name", FILES)
def test_every_series_is_predicted_keeps_its_axes_and_is_scored(predict, run_workload, checkpoint, output, name):
    source = save_ome(output.with_name("ome") / "a.ome.tif", FILES[name])
    state, model = predict(data=source, formats="png,coco,overlays"), segtui.load_model(checkpoint, "cpu")
    assert (state.status, outcomes(state)) == ("ok", {"done": 1})
    frames = 0
    with tifffile.TiffFile(output / "a.ome.tif") as file:
        for masks, (axes, pixels) in zip(file.series, FILES[name], strict=True):
            expected = [model.predict(frame) for frame in pixels.reshape(-1, *pixels.shape[-3:])]
            assert masks.axes == axes
            np.testing.assert_array_equal(masks.asarray(), np.reshape(expected, pixels.shape[:-1]))
            frames += len(expected)
    assert len(COCO(str(output / "coco.json")).imgs) == len([*output.glob("overlays/a.ome/*.jpg")]) == frames

    labelled = {"data": source.parent, "images": source.parent, "masks": output}
    for given in ({"predictions": output}, {"model": str(checkpoint)}):
        scored = run_workload("evaluate", **labelled, **given)
        assert (scored.status, scored.results["miou"], scored.results["images"]) == ("ok", 1, frames)


def test_masks_of_fewer_series_than_the_image_are_not_scored(predict, run_workload, output, tmp_path):
    whole, part = (save_ome(tmp_path / f"{count}/a.ome.tif", FILES["positions"][:count]).parent for count in (4, 1))
    predict(data=whole), predict(data=part, output=tmp_path / "first")
    state = run_workload("evaluate", data=whole, images=whole, masks=output, predictions=tmp_path / "first")
    assert state.status == "failed" and "has 1 series, but" in state.cause.message


def test_a_mask_keeps_its_place_on_the_map_and_is_scored_only_there(predict, run_workload, output, tmp_path):
    for name, east in [("here", 650_000), ("there", 651_000)]:
        (tmp_path / name).mkdir()
        tags = [tag if tag[0] != 33922 else (*tag[:3], (0, 0, 0, east, 6_860_000, 0)) for tag in GEO_TAGS]
        tifffile.imwrite(tmp_path / name / "a.tif", scene(0), extratags=tags)
        predict(data=tmp_path / name, output=output / name)
    with tifffile.TiffFile(tmp_path / "here/a.tif") as image, tifffile.TiffFile(output / "here/a.tif") as mask:
        assert mask.geotiff_metadata == image.geotiff_metadata and "géodésique" in str(mask.geotiff_metadata)
    labelled = {"data": tmp_path / "here", "images": tmp_path / "here", "masks": output / "here"}
    assert run_workload("evaluate", **labelled, predictions=output / "here").results["miou"] == 1
    assert "the origin" in run_workload("evaluate", **labelled, predictions=output / "there").cause.message
