"""What `train` shows while it learns, and what it leaves: the best and the last checkpoint, overlays and a review."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from segtui.data.classes import IGNORE, background_ids
from segtui.data.dataset import Sample, Slice
from segtui.data.instances import Instances
from segtui.data.overlay import PREVIEW_SIDE, class_overlay, save_preview
from segtui.errors import SegtuiError
from segtui.models.semantic.checkpoint import save_checkpoint
from segtui.review.writer import ReviewWriter
from segtui.training.checkpoints import CHECKPOINT, whole_folder
from segtui.training.loop import Trainer
from segtui.training.progress import Progress, Schedule
from segtui.training.ranks import Ranks
from segtui.training.semantic.scoring import Scored, score
from segtui.training.semantic.steps import SemanticSteps
from segtui.worker.job import Job

LAST = "last"
# Of training tiles, on which thresholds are fitted. The last fit takes more, in proportion to the training.
FIT_PIXELS, FIT_PIXELS_A_STEP, MOST_FIT_PIXELS = 600_000, 2000, 6_000_000


class TrainTask:
    forward_changes_state = True

    def __init__(
        self, steps: SemanticSteps, held_out: Sequence[Sample], overlays: int, facts: dict[str, Any], job: Job
    ) -> None:
        self.steps_per_epoch, self.batches = steps.per_epoch, steps.batches
        self.backward, self.update = steps.backward, steps.update
        self._steps, self._model, self._objective = steps, steps.model, steps.model.objective
        self._held_out, self._overlays, self._facts = held_out, overlays, facts
        self._job, self._folder, self._report = job, job.artifacts, job.report

    def run(self, schedule: Schedule, data_digest: str, save_every_s: float, ranks: Ranks) -> dict[str, Any]:
        """Trains from the start or from the last save. Only rank 0 has results."""
        resume_file = self._steps.resume_file(self._folder)
        progress, results = resume_file.restore(data_digest), {}
        if len(set(ranks.gather(progress.steps))) > 1:  # rank 0 also waits here, before it can remove the file
            raise SegtuiError(f"The ranks do not all see the same {resume_file.path}.", "Resume again in a minute.")
        try:
            Trainer(self, schedule, progress, resume_file, self._job, save_every_s=save_every_s, ranks=ranks).run()
        except SegtuiError as error:
            if ranks.leads and error.kind != "disk-full":
                self._rescue_best(progress)
            raise
        if ranks.leads:
            if self._held_out:
                self._review(progress)
            resume_file.finish(results := self._results(progress))
        ranks.gather(None)  # no rank is done before the model is safe, since a resume starts only those that are not
        return results

    def validate(self, progress: Progress, last: bool) -> None:
        self._fit(progress, min(FIT_PIXELS + last * FIT_PIXELS_A_STEP * progress.steps, MOST_FIT_PIXELS))
        if not self._held_out:
            return

        background = background_ids(self._objective.classes)
        drawn = next((each for each in self._held_out if each.pixels.keys() - background), self._held_out[0])

        def draw_first(scored: Scored) -> None:
            if scored.sample is drawn and self._overlays:
                self._draw(scored, 0, "predicted", f"step {progress.steps}")

        scores, loss = score(self._model, self._held_out, draw_first)
        main, best = self._objective.leading[0], progress.scores.get("best")
        if scores[main] is not None:
            curves = {"loss": loss, **self._objective.curves(scores)}
            self._report.log(**{f"val_{name}": value for name, value in curves.items()})
        improved = not best or (scores[main] or 0) >= (best[main] or 0)
        with self._job.uninterrupted():
            progress.scores["last"] = {**scores, "steps": progress.steps}
            if improved:
                progress.scores |= {"best": progress.scores["last"], "best_fitted": self._objective.fitted}
                self._steps.keep_as_best()
        shown = "n/a" if scores[main] is None else f"{scores[main]:.3f}, loss {loss:.3f}{' (best)' * improved}"
        print(f"step {progress.steps}: held-out {self._objective.main_title} {shown}", flush=True)

    def save_model(self, progress: Progress) -> None:
        best, last = self._scores(progress)
        self._fit(progress, FIT_PIXELS)
        self._save(LAST, last)
        with contextlib.nullcontext() if best is last else self._best_model(progress):
            self._save(CHECKPOINT, best)
        self._report.results(**self._results(progress))

    def _fit(self, progress: Progress, pixels: int) -> None:
        """Once for each step's weights, so that a checkpoint has the very thresholds that were scored."""
        if progress.scores.get("fitted_at") != progress.steps:
            self._steps.fit(pixels)
            progress.scores |= {"fitted": self._objective.fitted, "fitted_at": progress.steps}
        self._objective.fitted = progress.scores["fitted"]

    @contextlib.contextmanager
    def _best_model(self, progress: Progress) -> Iterator[None]:
        latest, self._objective.fitted = self._objective.fitted, progress.scores.get("best_fitted", {})
        try:
            with self._steps.best_weights():
                yield
        finally:
            self._objective.fitted = latest

    def _rescue_best(self, progress: Progress) -> None:
        """For a run that fails. One that has diverged would do so again on a resume, and never leave a model."""
        if best := progress.scores.get("best"):
            with self._job.uninterrupted(), self._best_model(progress):
                self._save(CHECKPOINT, best)
            self._report.results(**self._of_best(best, progress))
            print(f"the best weights, of step {best['steps']}, are saved in {self._folder / CHECKPOINT}", flush=True)

    def _scores(self, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of the best weights and of the latest. After a stop, the latest may have no score, and none be best yet."""
        last = progress.scores.get("last")
        if not last or last["steps"] != progress.steps:
            last = {**self._objective.scores([]), "steps": progress.steps}
        return progress.scores.get("best", last), last

    def _of_best(self, best: dict[str, Any], progress: Progress) -> dict[str, Any]:
        main, folder = self._objective.leading[0], str(self._folder / CHECKPOINT)
        note = f"{main} chose the checkpoint, so it is a little optimistic. last_{main} chose nothing."
        facts = {"checkpoint": folder, "best_step": best["steps"], "note": None if best[main] is None else note}
        return {**best, **facts, "steps": progress.steps}

    def _results(self, progress: Progress) -> dict[str, Any]:
        best, last = self._scores(progress)
        of_last = {f"last_{key}": last[key] for key in (*self._objective.leading, "miou")}
        of_last["last_checkpoint"] = str(self._folder / LAST)
        return {**self._of_best(best, progress), **of_last, "samples_per_s": progress.samples_per_s}

    def _save(self, name: str, scores: dict[str, Any]) -> None:
        with whole_folder(self._folder / name) as staging:
            save_checkpoint(self._model, staging, self._facts | {"training": self._facts["training"] | scores})
        self._report.artifact(self._folder / name)

    def _review(self, progress: Progress) -> None:
        """Records the best checkpoint's masks, and draws some of them."""
        self._report.phase("review", len(self._held_out), "images")
        caption = f"step {progress.scores['best']['steps']}"
        intensity, count = self._model.preprocessing.intensity, min(self._overlays, len(self._held_out))
        drawn = {self._held_out[place * len(self._held_out) // count].name: place for place in range(count)}

        def record(scored: Scored) -> None:
            sample, sides = scored.sample, (scored.truth, scored.predicted)
            maps = [sample.by_slice(side.labels) for side in sides]
            objects = [_cuts(sample, side.instances) for side in sides if side.instances is not None]
            for at, one in enumerate(sample.slices):
                both = (objects[0][at], objects[1][at]) if objects else None
                review.add_slice(one, maps[0][at], maps[1][at], scored.score, both)
            if sample.name in drawn:
                self._draw(scored, drawn[sample.name], "labels", "labels")
                self._draw(scored, drawn[sample.name], "predicted", caption)
            self._report.step()

        name = "F1" if self._objective.task == "objects" else "mIoU"
        review = ReviewWriter(self._folder, self._objective.classes, intensity, score_name=name, caption=caption)
        with review, self._best_model(progress):
            score(self._model, self._held_out, record)

    def _draw(self, scored: Scored, place: int, kind: str, caption: str) -> None:
        sample, side = scored.sample, scored.truth if kind == "labels" else scored.predicted
        maps = [side.labels] if side.instances is None else [side.labels, side.instances.id_map()]
        if isinstance(sample, Slice):
            raw = sample.read_raw()
        else:  # the slice with the most labels, with the patient's right on the left and the front or the head on top
            unmarked = [IGNORE, *background_ids(self._objective.classes)]
            depth = int(np.argmax([np.isin(one, unmarked, invert=True).sum() for one in scored.truth.labels]))
            upright = np.s_[::-1, ::-1] if sample.volume.directions else np.s_[:]
            raw = sample.read_raw((depth, 0, 0, 1, *sample.shape[1:]))[0][upright]
            maps = [one[depth][upright] for one in maps]
        every = np.s_[:: max(max(maps[0].shape) // PREVIEW_SIDE, 1)]
        photo = self._model.preprocessing.intensity.for_raster(sample.raster).to_rgb(raw[every, every])
        labels, *numbers = (one[every, every] for one in maps)
        path = self._folder / "overlays" / f"{place + 1:02}.{kind}.jpg"
        save_preview(path, class_overlay(photo, labels, self._objective.classes, *numbers))
        if kind != "labels" and scored.score is not None:
            caption += f", {self._objective.main_title} {scored.score:.2f}"
        self._report.artifact(path.parent)
        self._report.preview(path, f"{sample.name}: {caption}")


def _cuts(sample: Sample, objects: Instances) -> list[Instances]:
    return [objects] if isinstance(sample, Slice) else objects.cuts(sample.by_slice)
