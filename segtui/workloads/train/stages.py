"""Plans, loads the model, fills the cache and trains."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, replace
from typing import Any

import torch
import transformers

from segtui.errors import SegtuiError
from segtui.models.embedding_cache import EmbeddingCache, fingerprint
from segtui.models.precision import choose_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, TransformersNetwork
from segtui.models.semantic.pretrained import BaseModel
from segtui.record.storage.files import read_json, write_json
from segtui.training.cache import open_cache
from segtui.training.checkpoints import ResumeFile, finished_results
from segtui.training.loop import Trainer
from segtui.training.progress import Schedule, StepSchedule, TimeSchedule
from segtui.training.ranks import Ranks, join_ranks
from segtui.training.semantic.crops import CropSampler
from segtui.training.semantic.plan import Plan, Wishes, make_plan
from segtui.training.semantic.tiles import TileStore
from segtui.worker.job import Job
from segtui.workloads.train.options import USUAL_TIME_S, TrainOptions
from segtui.workloads.train.selection import Selection, select_and_encode
from segtui.workloads.train.splits import Splits
from segtui.workloads.train.task import TrainTask

VALIDATIONS = 12  # at most, in one run
VALIDATION_SHARE = 0.06  # of the time
SAVING_S = 1.5
NOTABLE_OVERRUN = 0.1  # of the time
LEAST_STEPS = 10
STEP_GPU_SHARE, CACHE_GPU_SHARE = 1 / 2, 1 / 3  # of the GPU's memory


def train(splits: Splits, options: TrainOptions, job: Job) -> dict[str, Any]:
    if finished := finished_results(job.artifacts):
        return {} if job.shard else finished
    precision = choose_precision(options.precision, job.device)
    if options.epochs and job.device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    job.report.phase("load model")
    base = BaseModel.find(options.model, options.weights == "pretrained")
    with join_ranks(job) as ranks:
        # A resume keeps what the first attempt chose, whatever its own device or speed.
        plan_file, resume_path = job.artifacts / "plan.json", job.artifacts / ResumeFile.NAME
        earlier = ranks.gather(read_json(plan_file) if resume_path.exists() else None)[0]
        plan = Plan(**earlier["plan"]) if earlier else ranks.gather(_plan(splits, base, options, job), Plan)[0]
        print(f"chosen: {plan.describe()}, {precision}", flush=True)
        model = _load(base, plan, splits, options, job)

        began, cache = time.monotonic(), _open_cache(model, plan, options, job)
        # In a sweep against the clock, features that an earlier run left would give the later ones more time to train.
        cache.adopts = bool(options.epochs or earlier or not job.spec.parent)
        store = TileStore(model, plan, cache, options.seed, rereads=bool(options.epochs) and base.kind != "head")
        chosen = Selection(**earlier["selection"]) if earlier else None
        chosen, held_out, trained_on = select_and_encode(model, store, cache, splits, plan, options, job, ranks, chosen)
        chosen = chosen if earlier else replace(chosen, encode_s=ranks.gather(time.monotonic() - began)[0])
        if ranks.leads:
            write_json(plan_file, {"plan": asdict(plan), "selection": asdict(chosen)}, sync=True)
            job.report.results(
                train_images=chosen.train_images,
                val_images=chosen.val_images,
                encode_s=chosen.encode_s,
                chosen={key: getattr(plan, key) for key in ("scale", "side", "tile", "crop", "batch_size", "lr")},
                precision=precision,
                cache=cache.counts(),
            )

        task = TrainTask(
            replace(model, trained_on=trained_on),
            CropSampler(store, plan, options.flips, job.device),
            held_out,
            options,
            job,
            ranks,
            steps_per_epoch=plan.steps_per_epoch(chosen.pixels, ranks.count),
            lr=plan.lr,
            precision=precision,
        )
        return _run(task, _schedule(task.steps_per_epoch, chosen, options, job), splits, options, job, ranks)


def _run(
    task: TrainTask, schedule: Schedule, splits: Splits, options: TrainOptions, job: Job, ranks: Ranks
) -> dict[str, Any]:
    resume_file = ResumeFile(job.artifacts, task.network, task.tensors, task.optimizer, task.scaler)
    progress = resume_file.restore(splits.digest())
    if len(set(ranks.gather(progress.steps))) > 1:  # rank 0 also waits here, before it can remove the file
        raise SegtuiError(f"The ranks do not all see the same {resume_file.path}.", "Resume again in a minute.")
    try:
        Trainer(task, schedule, progress, resume_file, job, save_every_s=options.checkpoint_every, ranks=ranks).run()
    except SegtuiError as error:
        if ranks.leads and error.kind != "disk-full":
            task.rescue_best(progress)
        raise
    results = task.conclude(progress) if ranks.leads else {}
    if ranks.leads:
        resume_file.finish(results)
    ranks.gather(None)  # no rank is done before the model is safe, since a resume starts only those that are not
    return results


def _plan(splits: Splits, base: BaseModel, options: TrainOptions, job: Job) -> Plan:
    on_cpu = job.device.type == "cpu"
    if options.epochs:  # the same plan on any number of cores, so that the run repeats
        seconds = USUAL_TIME_S * (2.0 if on_cpu else 1.0)
    else:
        seconds = options.train_time * job.num_shards * (torch.get_num_threads() if on_cpu else 1)
    wishes = Wishes(options.scale, options.crop or base.fixed_side, options.batch_size, options.lr)
    plan = make_plan(splits.train, len(splits.val), base.kind, job.device.type, seconds, wishes)
    if job.device.type == "cuda" and not options.batch_size:
        room = STEP_GPU_SHARE * _gpu_bytes(job, free=not options.epochs)  # what is free would not repeat
        plan = plan.within(room, len(splits.dataset.classes))
    return replace(plan, tile=plan.crop) if base.fixed_side else plan


def _load(base: BaseModel, plan: Plan, splits: Splits, options: TrainOptions, job: Job) -> SemanticModel:
    classes, intensity = splits.dataset.classes, splits.dataset.intensity
    torch.manual_seed(options.seed)
    network = base.load(intensity.channels, classes, plan.stride, plan.widths)
    if intensity.channels > 3 and isinstance(network, TransformersNetwork):
        message = f"This model sees only the first 3 of the {intensity.channels} bands. Choose them with bands."
        job.report.warn("bands", message)
    network.to(job.device, memory_format=torch.channels_last).eval()
    if base.kind != "head":
        base.try_out(network, intensity.channels, plan.crop)
    return SemanticModel(
        network, classes, intensity, plan.scale, plan.side, plan.tile, familiar=splits.dataset.familiar
    )


def _open_cache(model: SemanticModel, plan: Plan, options: TrainOptions, job: Job) -> EmbeddingCache:
    network, settings = model.network, ("tiles", plan.stride, job.device.type, transformers.__version__)
    if isinstance(network, HeadNetwork):
        name = fingerprint(network.encoder.state_dict().values(), network.architecture["config"], *settings)
    else:  # its tiles hold no features
        name = fingerprint((), *settings)
    gpu_bytes = int(CACHE_GPU_SHARE * _gpu_bytes(job, free=True)) if job.device.type == "cuda" else 0
    return open_cache(name, job, options.cache_ram, options.cache_disk, gpu_bytes)


def _gpu_bytes(job: Job, free: bool) -> float:
    """This rank's part of its GPU's free or total memory, within the run's limit."""
    room = min(torch.cuda.mem_get_info(job.device)[0 if free else 1], job.limits.get("gpu_bytes") or math.inf)
    return room / math.ceil(job.num_shards / torch.cuda.device_count())


def _schedule(steps_per_epoch: int, chosen: Selection, options: TrainOptions, job: Job) -> Schedule:
    if options.epochs:
        return StepSchedule(options.epochs * steps_per_epoch, math.ceil(options.epochs / VALIDATIONS) * steps_per_epoch)
    # The last weights are scored after the loop's time is up, and then the best ones for the review.
    left_s = options.train_time - chosen.encode_s - 2.2 * chosen.scoring_s - SAVING_S
    validations = VALIDATION_SHARE * options.train_time / max(chosen.scoring_s, 1e-3)
    seconds = max(left_s, options.train_time / 4)
    if (over_s := seconds - left_s) > max(NOTABLE_OVERRUN * options.train_time, SAVING_S):
        message = f"Encoding and scoring leave too little of train_time, so the run takes about {over_s:.0f} s longer."
        job.report.warn("overrun", f"{message} Raise train_time, or lower scale.")
    return TimeSchedule(seconds, int(min(max(validations, 2), VALIDATIONS)), LEAST_STEPS)
