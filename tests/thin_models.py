"""A model of each kind on cuda:0, with its twin on the CPU and a few samples."""

import copy
import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import torch
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

from segtui.config.labels import LabelOptions
from segtui.data.circles import Circles
from segtui.data.dataset import open_dataset
from segtui.data.dataset.loading import Report
from segtui.data.dataset.volumes import samples_of
from segtui.inference.tiling import Tiles
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, VolumeNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import CropSampler, PatchSampler
from segtui.training.semantic.means import Means
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.training.semantic.pool import TilePool
from segtui.training.semantic.steps import SemanticSteps
from segtui.training.semantic.tiles import TileStore
from segtui.training.semantic.volume_plan import choose_grid, plan_volumes
from tests.data.made import opened, slices
from tests.pretend_cuda import CUDA
from tests.tiny_volumes import write_scans

PHOTOS = ("classes", "objects")
KINDS = (*PHOTOS, "slices", "volumes", "3D objects")
MEANS = Means("cuda", 300)


class Setting:
    """A thin model of the usual depth, with a few samples. Width changes neither its operations nor its waits."""

    def __init__(self, kind, folder, side=64, count=4):
        self.folder, wishes = folder, Wishes(scale=1, crop=32, stride=16)
        if (in_3d := kind in ("volumes", "3D objects")) or kind == "slices":
            values = "objects" if kind == "3D objects" else "classes"
            dataset = opened(write_scans(folder / "scans", count), mask_values=values)
            grid = choose_grid(dataset.train, in_3d, "cuda", 300, 1)
            self.samples, objective = samples_of(dataset.train, grid), ClassObjective(dataset.classes)
            objective = ObjectObjective(dataset.classes, (1,), voxel=(1, 1, 1)) if values == "objects" else objective
            plan = plan_volumes(self.samples, 0, grid, "head", MEANS, wishes)
        else:
            dataset = self._circles(side, count, kind == "objects")
            self.samples, objective = slices(dataset), ClassObjective(dataset.classes)
            objective = ObjectObjective(dataset.classes, (1,)) if kind == "objects" else objective
            plan = replace(make_plan(self.samples, 0, "head", MEANS, wishes), context=True, uses_muon=True)
        torch.manual_seed(0)
        if in_3d:
            plan = replace(plan, grid=replace(plan.grid, window=(32, 32, 32)))
            network = VolumeNetwork(1, len(objective.outputs), [8] * 5, [(2, 2, 2)] * 5)
        else:
            backbone = Dinov2Model(Dinov2Config(hidden_size=8, num_attention_heads=1, mlp_ratio=1, image_size=56))
            preprocessing, outputs = plan.preprocessing(dataset), len(objective.outputs)
            network = HeadNetwork(
                backbone, preprocessing.channels, outputs, 16, (8, 8, 8), preprocessing.neighbours or 0, True
            )
        self.plan, self.on_cpu = plan, SemanticModel(plan.preprocessing(dataset), network.eval(), objective)
        self.on_cpu = replace(self.on_cpu, precision="fp32")
        network = copy.deepcopy(network).to(CUDA, memory_format=network.layout)
        self.model = replace(self.on_cpu, network=network, precision="auto")

    def _circles(self, side, count, numbered):
        for name in ("images", "masks"):
            (self.folder / name).mkdir()
        for seed in range(count):
            circles = Circles((side, side), 4, side // 9, 0, seed)
            Image.fromarray(circles.frame(0)).save(self.folder / f"images/{seed}.png", compress_level=1)
            mask = circles.truth(0) if numbered else circles.truth(0) > 0
            Image.fromarray(mask.astype(np.uint8)).save(self.folder / f"masks/{seed}.png")
        options = LabelOptions(data=self.folder, mask_values="objects" if numbered else "classes")
        return open_dataset(options, Mock(Report))

    def store(self, share_on_gpu=1.0, model=None):
        """The rest of its tiles go to the disk."""
        model = model or self.model
        cache = EmbeddingCache(str(model.device), 0, DiskCache(self.folder / "cache", 1 << 30), model.device)
        tiles = [one.pixels(place) for one in self.images() for place in one.places(999)]
        pixels = sum(math.prod(self.plan.kept_shape(one.shape[2:])) for one in tiles)
        pool = TilePool(model.device, self.plan.stride, int(share_on_gpu > 0) << 30, int(share_on_gpu * pixels))
        cache.adopts = False
        return TileStore(model, self.plan, cache, 0, pool=pool)

    def steps(self, store, precision="bf16"):
        if not store.tiles:
            assert store.add(store.cuts(self.samples)) is None
        sampler = (PatchSampler if self.plan.patch else CropSampler)(store, "all")
        return SemanticSteps(store.model, sampler, Ranks(), per_epoch=3, precision=precision, seed=0)

    def images(self, model=None):
        return [Tiles.of(model or self.model, one) for one in self.samples]
