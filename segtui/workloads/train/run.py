"""The way from labelled files to a checkpoint. No other part of `train` sees its options whole."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import Any

from segtui.training.semantic.plan import Wishes, choose_flips
from segtui.worker.job import Job
from segtui.workloads.train.budget import Budget
from segtui.workloads.train.earlier import Earlier
from segtui.workloads.train.options import AUTO, TrainOptions
from segtui.workloads.train.reading import read_data
from segtui.workloads.train.splits import split


def run(options: TrainOptions, job: Job) -> dict[str, Any]:
    report, folder, seed = job.report, job.artifacts, options.seed
    budget = Budget(options.train_time, options.epochs)
    wishes = Wishes(options.scale, options.crop, options.batch_size, options.lr)
    if not job.attempt and not job.shard:  # so that a run which ends early still has these, as null
        report.results(miou=None, per_class=None, checkpoint=None, steps=None)
    report.info(fps_unit="crops/s")
    for warning in options.warnings():
        report.warn(*warning)

    # Read, before torch is imported, so that what is wrong with the data is named at once.
    if earlier := Earlier.at(options.model):
        earlier.check_options(options)
    dataset, options = read_data(options, earlier, job)
    splits = split(dataset, options.val_fraction, seed, report, earlier)
    objects = splits.objects(options.task)
    report.phase("import torch")
    from segtui.training.checkpoints import finished_results
    from segtui.training.ranks import join_ranks
    from segtui.training.semantic import crops, scoring, steps, tiles
    from segtui.workloads.train import planning, selection, task

    if finished := finished_results(folder):
        return {} if job.shard else finished
    device = job.device
    report.phase("load model")
    with join_ranks(job) as ranks:
        # Plan. A resume keeps what the first attempt chose, whatever its own device or speed.
        plan, resumed = planning.read_plan(folder, ranks)
        pretrained = options.weights == "pretrained"
        room = planning.gpu_room(job, ranks, free=not budget.epochs)  # what is free would not repeat
        cache_bytes: float = planning.cache_room(job, budget, options.cache_ram, options.cache_disk)
        cache_bytes += planning.POOL_GPU_SHARE * room * ranks.count
        may_enlarge = all(
            ranks.gather(options.model == AUTO and pretrained and planning.has_ram_to_enlarge(job, budget))
        )
        means = planning.means_of(budget, device, ranks, options.precision, cache_bytes, may_enlarge)
        grid = plan.grid if plan else planning.plan_grid(splits, objects, options.model, wishes, means, ranks, earlier)
        splits, objective = splits.on(grid, report), planning.choose_objective(dataset, objects, grid)
        base = planning.find_base(options.model, grid, pretrained, bool(plan and plan.is_larger))
        if plan is None:
            choose = partial(planning.choose_plan, splits, objects, grid, base, len(objective.outputs), wishes)
            plan = choose(means, room, ranks)
            if plan.is_larger and may_enlarge:
                is_at_hand = planning.can_enlarge(report, ranks)
                base = planning.find_base(options.model, grid, pretrained, is_larger=is_at_hand)
                plan = plan if is_at_hand else choose(replace(means, may_enlarge=False), room, ranks)
        precision = planning.set_up_device(device, options.precision, budget, base)
        flips = choose_flips(options.flips, dataset.classes, grid, plan.is_upright or bool(objects and plan.context))
        print(f"intensity: {dataset.scaling}", flush=True)
        print(f"chosen: {objective.task}, {base.name}, {plan.describe()}, flips {flips}, {precision}", flush=True)
        model = planning.build_model(base, objective, plan, dataset, seed, device, options.precision, report)

        # Preprocess. In a timed sweep, features that one run left would give the later ones more time to train.
        began, room = time.monotonic(), planning.gpu_room(job, ranks, free=True)
        cache = planning.open_tile_cache(model, plan.stride, options.cache_ram, options.cache_disk, room, job)
        cache.adopts = device.type != "cuda" and bool(budget.epochs or resumed or not job.spec.parent)
        model = replace(model, gpu_bytes=planning.gpu_room(job, ranks, free=False))
        model = replace(model, cached_encoder=scoring.CachedEncoder(model.encode, cache))
        pool = planning.open_pool(model, plan, splits.train, room)
        store = tiles.TileStore(model, plan, cache, seed, bool(budget.epochs) and base.kind != "head", pool)
        chosen, held_out, digests = selection.select_and_encode(
            store, splits, budget, began, resumed, flips != "none", ranks, report
        )
        if ranks.leads:
            planning.record_plan(folder, plan, chosen, {"model": base.name, "flips": flips}, report)
            report.results(
                task=objective.task,
                groups=splits.groups,
                scaling=dataset.scaling,
                precision=precision,
                encoder_precision=model.encoder_precision,
                cache=cache.counts() | {"on_gpu": len(pool)},
            )

        # Learn, score the held-out images now and then, and save the best weights and the last.
        trained_on = digests | (earlier.trained_on if earlier else frozenset())
        model = replace(model, trained_on=trained_on, held_out=frozenset(one.case.digest for one in splits.val))
        facts = options.checkpoint_facts(base.name, earlier.training if earlier else None)
        per_epoch = plan.steps_per_epoch(chosen.pixels, ranks.count)
        sampler = (crops.PatchSampler if plan.patch else crops.CropSampler)(store, flips)
        learner = steps.SemanticSteps(model, sampler, ranks, per_epoch, precision, seed)
        training = task.TrainTask(learner, held_out, options.overlays, facts, job)
        schedule = budget.schedule(per_epoch, chosen.encode_s, chosen.scoring_s, report, fits=objects is not None)
        return training.run(schedule, splits.digest(objects is not None), options.checkpoint_every, ranks)
