"""The plan of a run, and the model and the cache that follow from it."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from pathlib import Path

import torch
import transformers

from segtui.data.dataset import Dataset
from segtui.models.embedding_cache import EmbeddingCache, fingerprint
from segtui.models.precision import choose_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, TransformersNetwork
from segtui.models.semantic.objective import Objective
from segtui.models.semantic.pretrained import BaseModel
from segtui.record.storage.files import read_json, write_json
from segtui.training.cache import open_cache
from segtui.training.checkpoints import ResumeFile
from segtui.training.ranks import Ranks
from segtui.training.semantic.plan import Plan, Wishes, make_plan
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.train.budget import Budget
from segtui.workloads.train.options import USUAL_TIME_S
from segtui.workloads.train.selection import Selection
from segtui.workloads.train.splits import Splits

STEP_GPU_SHARE, CACHE_GPU_SHARE = 1 / 2, 1 / 3  # of the GPU's memory

_PLAN_FILE = "plan.json"


def set_up_device(device: torch.device, precision: str, budget: Budget) -> str:
    """Gives the precision to train in."""
    if budget.epochs and device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    return choose_precision(precision, device)


def gpu_room(job: Job, free: bool) -> float:
    """This rank's part of its GPU's free or total bytes, within the run's limit."""
    if job.device.type != "cuda":
        return 0
    room = min(torch.cuda.mem_get_info(job.device)[0 if free else 1], job.limits.get("gpu_bytes") or math.inf)
    return room / math.ceil(job.num_shards / torch.cuda.device_count())


def read_plan(folder: Path, ranks: Ranks) -> tuple[Plan | None, Selection | None]:
    """What an earlier attempt chose, if it is to be resumed."""
    stored = ranks.gather(read_json(folder / _PLAN_FILE) if (folder / ResumeFile.NAME).exists() else None)[0]
    return (Plan(**stored["plan"]), Selection(**stored["selection"])) if stored else (None, None)


def record_plan(folder: Path, plan: Plan, selection: Selection, report: Reporter) -> None:
    write_json(folder / _PLAN_FILE, {"plan": asdict(plan), "selection": asdict(selection)}, sync=True)
    report.results(
        **{key: getattr(selection, key) for key in ("train_images", "val_images", "encode_s")},
        chosen={key: getattr(plan, key) for key in ("scale", "side", "tile", "crop", "batch_size", "lr")},
    )


def choose_plan(
    splits: Splits,
    base: BaseModel,
    objective: Objective,
    wishes: Wishes,
    budget: Budget,
    device: str,
    gpu_bytes: float,
    ranks: Ranks,
) -> Plan:
    if budget.epochs:  # the same plan on any number of cores, so that the run repeats
        seconds = USUAL_TIME_S * (2.0 if device == "cpu" else 1.0)
    else:
        seconds = budget.seconds * ranks.count * (torch.get_num_threads() if device == "cpu" else 1)
    wishes = replace(wishes, crop=wishes.crop or base.fixed_side)
    plan = make_plan(splits.train, len(splits.val), base.kind, device, seconds, wishes)
    if device == "cuda" and not wishes.batch_size:
        plan = plan.within(STEP_GPU_SHARE * gpu_bytes, len(objective.outputs))
    return ranks.gather(replace(plan, tile=plan.crop) if base.fixed_side else plan, Plan)[0]


def build_model(
    base: BaseModel,
    objective: Objective,
    plan: Plan,
    dataset: Dataset,
    seed: int,
    device: torch.device,
    report: Reporter,
) -> SemanticModel:
    torch.manual_seed(seed)
    bands = dataset.intensity.channels
    network = base.load(bands, objective.outputs, plan.stride, plan.widths)
    if bands > 3 and isinstance(network, TransformersNetwork):
        report.warn("bands", f"This model sees only the first 3 of the {bands} bands. Choose them with bands.")
    network.to(device, memory_format=torch.channels_last).eval()
    if base.kind != "head":
        base.try_out(network, bands, plan.crop)
    return SemanticModel(plan.preprocessing(dataset), network, objective)


def open_tile_cache(model: SemanticModel, stride: int, ram_bytes: int, disk_bytes: int, job: Job) -> EmbeddingCache:
    network, settings = model.network, ("tiles", stride, model.device.type, transformers.__version__)
    if isinstance(network, HeadNetwork):
        name = fingerprint(network.encoder.state_dict().values(), network.architecture["config"], *settings)
    else:  # its tiles hold no features
        name = fingerprint((), *settings)
    return open_cache(name, job, ram_bytes, disk_bytes, int(CACHE_GPU_SHARE * gpu_room(job, free=True)))
