"""Everything that can be checked without a model is checked before torch is imported."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence, Set
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from segtui.config.labels import LabelOptions
from segtui.data.dataset import Dataset, Slice, open_dataset
from segtui.data.dataset.sources import SOURCES_FILE
from segtui.data.prediction import LEAST_CONF, Prediction
from segtui.errors import InputError
from segtui.inference.predictor import check_model, open_predictor, preprocessing_of
from segtui.metrics.overlap import Overlap
from segtui.metrics.suspects import rank_suspects
from segtui.record.storage.files import write_json
from segtui.review.writer import ReviewWriter
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.as_trained import open_as_trained
from segtui.workloads.evaluate.coco_file import CocoFile
from segtui.workloads.evaluate.faults import Faults, warn_of_other_ids
from segtui.workloads.evaluate.label_images import LabelImages, numbers_objects
from segtui.workloads.evaluate.mask_files import MaskFiles, own_classes
from segtui.workloads.evaluate.mask_folder import MaskFolder
from segtui.workloads.evaluate.model import ModelSource
from segtui.workloads.evaluate.model_classes import match_model
from segtui.workloads.evaluate.objects import ObjectTally
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.predict_output import Output, PredictedObjects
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
        output = Output.at(path)
        known = () if _is_coco(path) else own_classes(output.root if output else path)
        dataset = open_dataset(options, report, known=known)
    read_with = options.model_dump(mode="json", include=set(LabelOptions.model_fields))
    write_json(job.artifacts / SOURCES_FILE, {"datasets": [read_with]})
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
    report.phase("score", len(samples), "images")
    started, tally = time.perf_counter(), ObjectTally(source, samples, options)
    predictions = _predictions(samples, source, faults)
    with_objects = source.has_objects and _has_objects(samples)
    score_name, so_far = "object F1" if with_objects else "mIoU", np.zeros(3)
    with ReviewWriter(job.artifacts, source.classes, dataset.intensity, score_name=score_name) as review:
        for sample, truth, predicted in predictions:
            if predicted:
                miou, objects = scores.add(sample, truth, predicted).miou, tally.add(sample, truth, predicted)
                counts = tally.counts.get(sample.name)
                score = (counts.f1 if counts else None) if with_objects else miou
                review.add_slice(sample, truth, predicted.labels, score, objects)
                if score is not None and sample.case.name not in apart:
                    if with_objects and counts:
                        so_far += counts.matched, counts.true, counts.found
                        report.log(object_f1_so_far=float(Overlap(*so_far).dice))
                    else:
                        report.log(miou_so_far=scores.confusion.miou)
            report.step(items=1)
        speed = len(samples) / (time.perf_counter() - started)
        faults.settle(report)
        if scores.confusion.miou is None:
            raise InputError("No pixel is left to score.", "Check ignore, and that the predictions are of this split.")

        report.phase("sum up")
        scores.add_objects(tally.counts)
        suspects = rank_suspects(scores.disputes)
        for suspect in suspects[: options.listed]:
            review.note(suspect.image, *describe_suspect(suspect, source.classes))
    _warn_of_gaps(scores, seen, job)
    if tally.by_slice:
        report.warn("by-slice", "The predictions do not join objects across slices, so each slice is counted alone.")
    if options.predictions:
        warn_of_other_ids(scores.confusion, report)
    files = write_tables(job.artifacts, scores, samples, suspects, seen, tally.volumes)
    for path in files.values():
        report.artifact(path)
    results = results_of(scores, suspects, seen, options, with_objects=with_objects)
    paths = {name: str(path) for name, path in files.items()}
    return results | {"images_per_s": speed} | paths | {"verdict": verdict(results)}


def _predictions(
    samples: Sequence[Slice], source: Source, faults: Faults
) -> Iterator[tuple[Slice, np.ndarray, Prediction | None]]:
    """With the true labels. The first is made at once, as only that says whether a model tells objects apart."""
    truths = ((sample, source.true_labels(sample)) for sample in samples)
    predictions = ((sample, truth, faults.predict(sample, truth)) for sample, truth in truths)
    return chain(iter([next(predictions)]), predictions)


def _has_objects(samples: Sequence[Slice]) -> bool:
    return any(sample.read_instances() is not None for sample in samples)


def _is_coco(predictions: Path) -> bool:
    return predictions.suffix.lower() == ".json"


def _open_source(dataset: Dataset, options: EvaluateOptions, job: Job) -> tuple[str, list[Slice], Source, Set[str]]:
    """The split's name and samples, their predictions, and the digests of the images that the model trained on."""
    if (path := options.predictions) is not None:
        trained_on = trained_on_by_receipts(path)
        split, samples = choose_split(dataset, options.split, trained_on)
        return split, samples, _open_files(path, dataset, samples, options, job.report), trained_on
    job.report.phase("load model")
    conf, limit = min(options.min_score, LEAST_CONF), job.limits.get("gpu_bytes")
    predictor = open_predictor(str(options.model), job.device, conf=conf, gpu_bytes=limit)
    split, samples = choose_split(dataset, options.split, predictor.trained_on)
    match = match_model(predictor.classes, dataset, samples, options, job.report)
    source = ModelSource(predictor, preprocessing_of(str(options.model)).intensity, match, options.min_score)
    return split, samples, source, predictor.trained_on


def _open_files(
    path: Path, dataset: Dataset, samples: Sequence[Slice], options: EvaluateOptions, report: Reporter
) -> Source:
    if _is_coco(path):
        return CocoFile(path, dataset, samples, options, report)
    report.phase("check predictions")
    output, values = Output.at(path), options.predicted_values
    masks = output.class_masks() if output else []
    if output and not (masks and (values == "classes" or not _has_objects(samples))):
        return PredictedObjects(output, dataset, samples, options, report)
    path, own = output.root / output.part if output else path, own_classes(output.root if output else path)
    files = MaskFolder(path, dataset, samples, options.name_suffix, report, masks)
    is_open = values == "auto" and not own and not options.class_map
    if values == "objects" or (is_open and numbers_objects(files, dataset)):
        return LabelImages(files, dataset, report)
    return MaskFiles(files, own, dataset, samples, options, report)


def _warn_of_gaps(scores: Scores, seen: Collection[str], job: Job) -> None:
    if trained := [image.image for image in scores.images if image.case in seen]:
        effect = "They are listed, and left out of the scores." if scores.apart else "That flatters the scores."
        count = f"{len(trained):,} of these {len(scores.images):,} images ({some_names(trained)})"
        job.report.warn("trained-on", f"The model was trained on {count}, or on others of their group. {effect}")
    if unmeasured := [name for name, own in scores.boundaries.items() if own is None]:
        job.report.warn("outlines", f"Boundary scores leave out {some_names(unmeasured)}: the outlines are too long.")
