"""The plan of a run, and the model and the cache that follow from it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import msgspec
import torch
import transformers

from segtui.data.dataset import Dataset, Sample, Slice
from segtui.data.dataset.volumes import not_a_volume
from segtui.data.volume import Grid
from segtui.errors import InputError, UnavailableError
from segtui.models.embedding_cache import EmbeddingCache, fingerprint
from segtui.models.precision import choose_precision, encoder_precision, training_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, Network, TransformersNetwork, VolumeNetwork
from segtui.models.semantic.objective import ClassObjective, Objective
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.models.semantic.outputs import network_for
from segtui.models.semantic.pretrained import LARGER_ENCODER, UNET_3D, USUAL_ENCODER, BaseModel
from segtui.record.storage.files import read_json, write_json
from segtui.training.cache import open_cache, ram_room
from segtui.training.checkpoints import ResumeFile
from segtui.training.ranks import Ranks
from segtui.training.semantic.means import Means
from segtui.training.semantic.object_survey import ObjectSurvey
from segtui.training.semantic.plan import Plan, Wishes, make_plan
from segtui.training.semantic.pool import TilePool
from segtui.training.semantic.volume_plan import choose_grid, plan_volumes
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.train.budget import Budget
from segtui.workloads.train.earlier import Earlier
from segtui.workloads.train.options import AUTO, USUAL_TIME_S
from segtui.workloads.train.selection import Selection
from segtui.workloads.train.splits import Splits

STEP_GPU_SHARE, POOL_GPU_SHARE, HELD_OUT_GPU_SHARE = 1 / 2, 0.3, 0.08  # of the GPU's memory
LARGER_RAM_BYTES = 5e9  # a run with the larger encoder takes about 4 GB
THREAD_POWER = 0.8  # a guess: twice the cores are not twice as quick

_PLAN_FILE = "plan.json"


def set_up_device(device: torch.device, precision: str, budget: Budget, base: BaseModel) -> str:
    """Gives the precision to train in."""
    if budget.epochs and device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    return (training_precision if base.kind in ("head", "volume") else choose_precision)(precision, device)


def gpu_room(job: Job, ranks: Ranks, free: bool) -> float:
    """This rank's part of its GPU's free or total bytes, within the run's limit."""
    if job.device.type != "cuda":
        return 0
    room = min(torch.cuda.mem_get_info(job.device)[0 if free else 1], job.limits.get("gpu_bytes") or math.inf)
    return room / ranks.on_this_gpu


def cache_room(job: Job, budget: Budget, ram_bytes: int, disk_bytes: int) -> int:
    """What is free on this machine would not repeat."""
    return ram_bytes + disk_bytes if budget.epochs else open_cache("", job, ram_bytes, disk_bytes).capacity_bytes()


def has_ram_to_enlarge(job: Job, budget: Budget) -> bool:
    """What is free would not repeat, so a run with `epochs` goes by its limit alone."""
    return ((job.limits.get("ram_bytes") or math.inf) if budget.epochs else ram_room(job)) >= LARGER_RAM_BYTES


def means_of(
    budget: Budget, device: torch.device, ranks: Ranks, precision: str, cache_bytes: float, may_enlarge: bool
) -> Means:
    if budget.epochs:  # the same plan on any processor and any number of cores, so that the run repeats
        seconds = USUAL_TIME_S * (2.0 if device.type == "cpu" else 1.0)
        return Means(device.type, seconds, "fp32", cache_bytes, may_enlarge, is_timed=False)
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    seconds = budget.seconds * ranks.count * min(threads, 2 * (threads / 2) ** THREAD_POWER)
    return Means(device.type, seconds, encoder_precision(precision, device), cache_bytes, may_enlarge)


def read_plan(folder: Path, ranks: Ranks) -> tuple[Plan | None, Selection | None]:
    """What an earlier attempt chose, if it is to be resumed."""
    stored = ranks.gather(read_json(folder / _PLAN_FILE) if (folder / ResumeFile.NAME).exists() else None)[0]
    return (msgspec.convert(stored["plan"], Plan), Selection(**stored["selection"])) if stored else (None, None)


def record_plan(folder: Path, plan: Plan, selection: Selection, choices: dict[str, str], report: Reporter) -> None:
    write_json(folder / _PLAN_FILE, {"plan": asdict(plan), "selection": asdict(selection)}, sync=True)
    sizing = {"grid": plan.grid.describe()} if plan.grid else {"scale": plan.scale, "side": plan.side}
    report.results(
        **{key: getattr(selection, key) for key in ("train_images", "val_images", "encode_s")},
        chosen={**sizing, **{key: getattr(plan, key) for key in ("tile", "crop", "batch_size", "lr")}, **choices},
    )


def choose_objective(dataset: Dataset, objects: ObjectSurvey | None, grid: Grid | None) -> Objective:
    if objects is None:
        return ClassObjective(dataset.classes, by_case=grid is not None)
    voxel = tuple(round(side / min(grid.voxel), 3) for side in grid.voxel) if grid else (1.0, 1.0)
    return ObjectObjective(dataset.classes, objects.countable, objects.underlying, voxel)


def plan_grid(
    splits: Splits,
    objects: ObjectSurvey | None,
    model: str,
    wishes: Wishes,
    means: Means,
    ranks: Ranks,
    earlier: Earlier | None = None,
) -> Grid | None:
    """None unless the cases are volumes."""
    if earlier:
        if objects and earlier.preprocessing.neighbours is not None:
            message = "The labels number objects in 3D, but the model sees one slice at a time."
            raise InputError(message, "Leave model out, or set task=classes.")
        return earlier.preprocessing.grid
    train, val = splits.cases
    if (odd := not_a_volume([*train, *val])) is None:
        if objects and model not in (AUTO, UNET_3D):
            message = f"The labels number objects in 3D, but {model} sees one slice at a time."
            raise InputError(message, "Leave model out, or set task=classes.")
        in_3d = None if model == AUTO and not objects else model in (AUTO, UNET_3D)
        grid = choose_grid(train, in_3d, means.device, means.seconds, wishes.scale, val, objects)
        return ranks.gather(grid, Grid)[0]
    # Flat images are not turned, so a scan among them could have its sides swapped.
    if model == UNET_3D or any(case.raster.is_stack and case.geometry.orientation for case in (*train, *val)):
        why = f"{UNET_3D} learns from volumes" if model == UNET_3D else "Scans are learnt as volumes"
        message = f"{why}, but {odd.path} is a flat image, a series of them, or has over a billion voxels."
        raise InputError(message, "Leave model out." if model == UNET_3D else "Leave it out, or cut it into parts.")
    return None


def find_base(model: str, grid: Grid | None, pretrained: bool, is_larger: bool = False) -> BaseModel:
    if model == AUTO:
        model = UNET_3D if grid and grid.neighbours is None else LARGER_ENCODER if is_larger else USUAL_ENCODER
    return BaseModel.find(model, pretrained)


def can_enlarge(report: Reporter, ranks: Ranks) -> bool:
    """Downloads the larger encoder. A machine that is offline may have only the usual one, and goes on with that."""
    try:
        BaseModel.find(LARGER_ENCODER, pretrained=True).encoder(stride=16)
        reason = None
    except UnavailableError as error:
        reason = error.message
    if reason := next(filter(None, ranks.gather(reason)), None):
        report.warn("smaller-encoder", f"There is time for a better encoder, but {USUAL_ENCODER} is used. {reason}")
    return reason is None


def choose_plan(
    splits: Splits,
    objects: ObjectSurvey | None,
    grid: Grid | None,
    base: BaseModel,
    outputs: int,
    wishes: Wishes,
    means: Means,
    gpu_bytes: float,
    ranks: Ranks,
) -> Plan:
    wishes = replace(wishes, crop=wishes.crop or base.fixed_side)
    means = replace(means, has_larger=base.has_larger_encoder)
    if base.trained:
        wishes = _wishes_of(base.trained, splits, wishes)
    if grid:
        plan = plan_volumes(splits.train, len(splits.val), grid, base.kind, means, wishes)
    else:
        flat = cast("list[Slice]", splits.train)
        plan = make_plan(flat, len(splits.val), base.kind, means, wishes, objects)
    if base.trained:
        plan = _fitted_to(base.trained, plan)
    if means.device == "cuda" and not wishes.batch_size:
        plan = plan.within(STEP_GPU_SHARE * gpu_bytes, outputs)
    return ranks.gather(replace(plan, tile=plan.crop) if base.fixed_side else plan, Plan)[0]


def _wishes_of(trained: SemanticModel, splits: Splits, wishes: Wishes) -> Wishes:
    """So that crops and batches are chosen for the images as the trained model sees them."""
    kept, architecture = trained.preprocessing, cast("Network", trained.network).architecture
    usual = statistics.median(math.sqrt(math.prod(one.shape)) for one in splits.train)
    return replace(wishes, scale=kept.side / usual if kept.side else kept.scale, stride=architecture.get("stride"))


def _fitted_to(trained: SemanticModel, plan: Plan) -> Plan:
    kept, architecture = trained.preprocessing, cast("Network", trained.network).architecture
    return replace(
        plan,
        scale=kept.scale,
        side=kept.side,
        tile=kept.tile,
        grid=kept.grid,
        crop=max(kept.grid.window) if kept.grid and kept.grid.window else min(plan.crop, kept.tile),
        widths=tuple(architecture.get("widths", plan.widths)),
        strides=tuple(map(tuple, architecture.get("strides", ()))),
        context=architecture.get("context", False),
    )


def build_model(
    base: BaseModel,
    objective: Objective,
    plan: Plan,
    dataset: Dataset,
    seed: int,
    device: torch.device,
    precision: str,
    report: Reporter,
) -> SemanticModel:
    torch.manual_seed(seed)
    preprocessing, bands = plan.preprocessing(dataset), dataset.intensity.channels
    channels = preprocessing.channels
    if base.trained:
        network = network_for(base.trained, objective)
    elif plan.patch:
        network = VolumeNetwork(channels, len(objective.outputs), plan.widths, plan.strides)
    else:
        neighbours = preprocessing.neighbours or 0
        network = base.load(channels, objective.outputs, plan.stride, plan.widths, neighbours, plan.context)
    if bands > 3 and isinstance(network, TransformersNetwork):
        report.warn("bands", f"This model sees only the first 3 of the {bands} bands. Choose them with bands.")
    if isinstance(network, HeadNetwork):
        network.head.dropout.p = plan.dropout
    network.to(device, memory_format=network.layout).eval()
    if base.kind in ("smp", "transformers"):
        base.try_out(network, channels, plan.crop)
    return SemanticModel(preprocessing, network, objective, precision=precision)


def open_tile_cache(
    model: SemanticModel, stride: int, ram_bytes: int, disk_bytes: int, gpu_bytes: float, job: Job
) -> EmbeddingCache:
    network, settings = model.network, ("tiles", stride, model.device.type, transformers.__version__)
    if isinstance(network, HeadNetwork):
        weights, config = network.encoder.state_dict().values(), network.architecture["config"]
        name = fingerprint(weights, config, model.encoder_precision, *settings)
    else:  # its tiles hold no features
        name = fingerprint((), *settings)
    return open_cache(name, job, ram_bytes, disk_bytes, int(HELD_OUT_GPU_SHARE * gpu_bytes))


def open_pool(model: SemanticModel, plan: Plan, samples: Sequence[Sample], gpu_bytes: float) -> TilePool:
    """No larger than the tiles are likely to need, with their overlaps."""
    shapes = [model.preprocessing.scaled_shape(one.shape, one.spacing) for one in samples] if gpu_bytes else []
    flat = 0 if plan.patch else -2
    pixels = sum(math.prod((*shape[:flat], *plan.kept_shape(shape[flat:]))) for shape in shapes)
    return TilePool(model.device, plan.stride, int(POOL_GPU_SHARE * gpu_bytes), int(1.5 * pixels * (1 + plan.views)))
