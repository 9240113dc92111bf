"""Lists the items, sends those that are left through the model, and then writes the files of the whole folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from segtui.errors import full_disk_explained
from segtui.inference.items.claim import writing
from segtui.inference.items.images import Images
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.pipeline import Pipeline, collector_paused
from segtui.inference.items.provenance import Provenance
from segtui.inference.items.receipts import Receipt
from segtui.inference.outputs.folder import OutputFolder
from segtui.inference.outputs.item import STYLE
from segtui.inference.outputs.ranking import Ranked
from segtui.inference.outputs.summary import MixedModels, folder_names, write_folder_files
from segtui.inference.predictor import preprocessing_of
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.predict.model import Model
from segtui.workloads.predict.options import PredictOptions, preflight
from segtui.workloads.predict.prompt_file import PromptFile
from segtui.workloads.predict.work import Predicting


def run(options: PredictOptions, job: Job) -> dict[str, Any]:
    job.report.phase("listing items")
    preflight(options)
    output, expected = options.output or job.artifacts / "masks", preprocessing_of(options.model, options.allow_unlike)
    with collector_paused():
        images = Images(options.data, expected.intensity.source_bands if expected.familiar else 1)
    entries = images.entries[: options.limit][options.shard :: options.num_shards][job.shard :: job.num_shards]
    job.report.results(items=len(entries))
    images.refuse_as_output(output)
    prompts = PromptFile(options.prompts, images.by_name) if options.prompts else None
    _warn_of_names(job, images, prompts)
    model = Model(options, prompts, job)
    provenance = Provenance(model.settings(), job.folder.id)
    Receipt.of_folder(output).refuse_strangers(folder_names(options.chosen_formats()))
    with OutputFolder(output, job, provenance, options.overwrite, format_settings=STYLE).claimed() as folder:
        ledger = Ledger(job, len(entries), "predicting", lacking="no_prompts")
        work = Predicting(options, folder, images, expected, prompts, model, ledger)
        Pipeline(job, ledger, work.plan, model.load).run(entries)
    # The last worker sums up. One on another host may have been killed, so it is not relied on.
    if (other := folder.other_writer) is None or not other.process.alive():
        edited, ranking = _sum_up(output, job, is_last=other is None and options.num_shards == 1)
        folder.edited += edited
        work.reviewer.write([row for row in ranking if row.image in images.by_name], output, job)
    elif other.name != job.folder.id:
        message = f"The run {other.name} is still writing to {output}, and will sum up the whole folder when it ends."
        job.report.warn("not-summed-up", message)
    folder.warn_of_edits()
    if ledger.frames and not ledger.masks:
        advice = "Check that they are like the images that it learnt from."
        job.report.warn(
            "no-masks", f"The model found only background in all {ledger.frames:,} images or slices. {advice}"
        )
    return ledger.results() | {"frames": ledger.frames}


def _warn_of_names(job: Job, images: Images, prompts: PromptFile | None) -> None:
    if images.repeated:
        job.report.warn("repeated", f"{images.repeated:,} entries of the manifest repeat another, and count once.")
    if names := sorted(images.sharing_a_stem):
        message = f"These differ only in their suffix, so their masks keep it in their names: {some_names(names)}."
        job.report.warn("same-stem", message)
    if prompts and prompts.strangers:
        job.report.warn("prompts", f"Some prompts are for images not in data: {some_names(list(prompts.strangers))}.")


def _sum_up(output: Path, job: Job, is_last: bool) -> tuple[list[str], list[Ranked]]:
    """Returns the names of the files that were edited, and the ranking."""
    try:
        with full_disk_explained(f"The summary of {output}", job.folder.id), writing(output, "/", job.folder.id):
            return write_folder_files(output, job)
    except MixedModels as mixed:
        if is_last:
            raise
        job.report.warn("not-summed-up", f"{mixed.message} It is summed up once the other workers have redone theirs.")
        return [], []
