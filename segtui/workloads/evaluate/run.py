"""Everything that can be checked without a model is checked before torch is imported."""

from __future__ import annotations

import time
from collections.abc import Collection, Set
from pathlib import Path
from typing import Any

from segtui.data.dataset import Dataset, Slice, open_dataset
from segtui.errors import InputError
from segtui.inference.predictor import check_model, open_predictor, preprocessing_of
from segtui.metrics.suspects import rank_suspects
from segtui.review.writer import ReviewWriter
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.evaluate.as_trained import open_as_trained
from segtui.workloads.evaluate.class_match import match_model
from segtui.workloads.evaluate.coco_file import CocoFile
from segtui.workloads.evaluate.faults import Faults, warn_of_other_ids
from segtui.workloads.evaluate.mask_files import MaskFiles, own_classes
from segtui.workloads.evaluate.model import LEAST_SCORE, ModelSource
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.results import describe_suspect, results_of, verdict
from segtui.workloads.evaluate.scores import Scores
from segtui.workloads.evaluate.source import Source
from segtui.workloads.evaluate.splits import choose_split, seen_cases, trained_on_by_receipts
from segtui.workloads.evaluate.tables import write_tables


def run(options: EvaluateOptions, job: Job) -> dict[str, Any]:
    report = job.report
    report.results(miou=None, miou_low=None, miou_high=None)
    report.info(fps_unit="images/s")
    if (path := options.predictions) is None:
        check_model(str(options.model))
        options, dataset = open_as_trained(options, report)
    else:
        dataset = open_dataset(options, report, known=() if _is_coco(path) else own_classes(path))
    report.warn("untrainable", "")  # one image, or one class, can still be scored
    split, samples, source, trained_on = _open_source(dataset, options, job)
    seen = seen_cases(dataset, samples, trained_on)
    report.results(split=split)
    print(f"Scoring {len(samples):,} images: split={split}", flush=True)

    faults = Faults(source, options)
    in_3d = all(sample.index is not None and sample.case.geometry.voxel_size for sample in samples)
    # Images that the model trained on would flatter the scores, so they count only where there are no others.
    apart = seen if any(sample.pixels and sample.case.name not in seen for sample in samples) else ()
    scores = Scores(source.classes, options.boundary_tolerance if options.boundaries else None, in_3d, apart)
    scores.most_objects = options.max_objects
    with ReviewWriter(job.artifacts, source.classes, dataset.intensity) as review:
        report.phase("score", len(samples), "images")
        started = time.perf_counter()
        for sample in samples:
            truth = sample.read_labels()
            if predicted := faults.predict(sample, truth):
                score = scores.add(sample, truth, predicted).miou
                review.add_slice(sample, truth, predicted.labels, score)
                if score is not None and sample.case.name not in apart:
                    report.log(miou_so_far=scores.confusion.miou)
            report.step(items=1)
        speed = len(samples) / (time.perf_counter() - started)
        faults.settle(report)
        if scores.confusion.miou is None:
            raise InputError("No pixel is left to score.", "Check ignore, and that the predictions are of this split.")

        report.phase("sum up")
        suspects = rank_suspects(scores.disputes)
        for suspect in suspects[: options.listed]:
            review.note(suspect.image, *describe_suspect(suspect, source.classes))
    _warn_of_gaps(scores, seen, job)
    if options.predictions:
        warn_of_other_ids(scores.confusion, report)
    files = write_tables(job.artifacts, scores, samples, suspects, seen)
    for path in files.values():
        report.artifact(path)
    results = results_of(scores, suspects, seen, options, with_objects=source.has_objects)
    paths = {name: str(path) for name, path in files.items()}
    return results | {"images_per_s": speed} | paths | {"verdict": verdict(results)}


def _is_coco(predictions: Path) -> bool:
    return predictions.suffix.lower() == ".json"


def _open_source(dataset: Dataset, options: EvaluateOptions, job: Job) -> tuple[str, list[Slice], Source, Set[str]]:
    """The split's name and samples, their predictions, and the digests of the images that the model trained on."""
    if (path := options.predictions) is not None:
        trained_on = trained_on_by_receipts(path)
        split, samples = choose_split(dataset, options.split, trained_on)
        kind = CocoFile if _is_coco(path) else MaskFiles
        return split, samples, kind(path, dataset, samples, options, job.report), trained_on
    job.report.phase("load model")
    predictor = open_predictor(str(options.model), job.device, conf=min(options.min_score, LEAST_SCORE))
    split, samples = choose_split(dataset, options.split, predictor.trained_on)
    match = match_model(predictor.classes, dataset, samples, options, job.report)
    source = ModelSource(predictor, preprocessing_of(str(options.model)).intensity, match, options.min_score)
    return split, samples, source, predictor.trained_on


def _warn_of_gaps(scores: Scores, seen: Collection[str], job: Job) -> None:
    if trained := [image.image for image in scores.images if image.case in seen]:
        effect = "They are listed, and left out of the scores." if scores.apart else "That flatters the scores."
        count = f"{len(trained):,} of these {len(scores.images):,} images ({some_names(trained)})"
        job.report.warn("trained-on", f"The model was trained on {count}, or on others of their group. {effect}")
    if unmeasured := [name for name, own in scores.boundaries.items() if own is None]:
        job.report.warn("outlines", f"Boundary scores leave out {some_names(unmeasured)}: the outlines are too long.")
