import json

import numpy as np
import pytest
import torch

from segtui.data.rasters.familiar import Familiar, Look
from segtui.data.rasters.intensity import fit_intensity
from segtui.inference.tiling import predict
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import ClassObjective
from segtui.training.semantic.means import Means
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.training.semantic.tiles import TileStore
from segtui.workloads.self_test.train import circles_dataset


@pytest.mark.parametrize(
    ("sizing", "shape"),
    [
        ({"scale": 0.5}, (50, 200)),
        ({"scale": 0.001}, (1, 1)),
        ({"side": 100}, (50, 200)),
        ({"shortest": 30}, (30, 120)),
        ({"size": (64, 96)}, (64, 96)),
    ],
)
def test_each_way_to_size_an_image(sizing, shape):
    assert Preprocessing(**sizing).scaled_shape((100, 400)) == shape


def test_it_still_knows_unlike_images_after_it_is_stored():
    pixels = np.random.default_rng(0).uniform(1000, 2000, (500, 4)).astype(np.float32)
    intensity = fit_intensity(4, [pixels], bands=[4, 2])
    chosen = Preprocessing(intensity, Familiar.of([Look.of(pixels, True)], intensity), tile=96, side=300)
    stored = Preprocessing.from_json(json.loads(json.dumps(chosen.to_json())))
    assert (stored.intensity, stored.tile, stored.side) == (intensity, 96, 300)
    assert stored.refusal("a.tif", pixels, deep=True) is None
    assert "a.tif has a median of" in stored.refusal("a.tif", pixels * 50, deep=True).message


@pytest.mark.parametrize("sizing", [{"scale": 1}, {"scale": 1.7}, {"side": 75}])
def test_training_and_prediction_give_the_network_the_same_tiles(tmp_path, sizing):
    dataset, network, given = circles_dataset(tmp_path, 100), torch.nn.Conv2d(3, 2, 1), []
    sample = dataset.train[0].slices[0]
    model = SemanticModel(Preprocessing(tile=80, **sizing), network, ClassObjective(dataset.classes))
    network.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    predict(model, sample.read_raw())

    plan = make_plan([sample], 0, "smp", Means("cpu", 300), Wishes(scale=1, crop=32))
    store = TileStore(model, plan, EmbeddingCache("", 1 << 30, DiskCache(tmp_path, 0), model.device), seed=0)
    assert store.add(store.cuts([sample])) is None and len(store.tiles) == len(given)
    for number, pixels in enumerate(given):
        trained_on = store.tensors(number)[0].permute(0, 3, 1, 2)[:, :, : pixels.shape[2], : pixels.shape[3]]
        assert torch.equal(trained_on, pixels.half())
