"""Finds the masks of each item's first frame, and writes them as mask files, as labels of its tracks, or both."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from segtui.data.images import IMAGE_SUFFIXES, opened
from segtui.data.instances import Instances
from segtui.data.video import VIDEO_SUFFIXES, first_frame
from segtui.errors import InputError
from segtui.inference.items.claim import Claim
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.pipeline import Pipeline, Plan, collector_paused, make_output
from segtui.inference.items.previews import Previews
from segtui.inference.items.provenance import OtherSettings, Provenance
from segtui.inference.overlays import PREVIEW_PIXELS, object_overlay
from segtui.inference.weights import find_weights, fingerprint, identity, tuned_for
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.segment.items import Clip, Clips
from segtui.workloads.segment.mask_files import MaskFiles
from segtui.workloads.segment.options import SegmentOptions, preflight
from segtui.workloads.segment.track_file import TrackFile

if TYPE_CHECKING:
    from segtui.workloads.segment.segmenter import Segmenter

SETTINGS = ("imgsz", "points_per_side", "conf", "stability", "iou", "min_area_frac", "max_masks")


def run(options: SegmentOptions, job: Job) -> dict[str, Any]:
    job.report.phase("listing items")
    preflight(options)
    with collector_paused():
        clips = Clips(options, job.shard, job.num_shards)
    if clips.repeated:
        job.report.warn("repeated", f"{clips.repeated:,} entries of the manifest repeat another, and count once.")
    if prompt := tuned_for(find_weights(options.model, options.weights_dir)):
        job.report.warn(
            "tuned-for-prompts",
            f"This checkpoint was tuned to be shown each object by a {prompt} prompt, so a grid of points may find "
            "little. Give it prompts with `segtui predict`, or use `segtui train` for a model that needs none.",
        )
    ledger = Ledger(job, len(clips.entries), "segmenting", lacking="no_tracks")
    with ExitStack() as until_the_end:
        work = Segmenting(options, job, clips, until_the_end)
        Pipeline(job, work, ledger).run(clips.entries)
    if work.segmenter:
        work.segmenter.conclude()
    if work.edited:
        message = f"Masks that were edited are kept as they are: {some_names(work.edited)}."
        job.report.warn("edited", f"{message} Delete an item's files to have it done again.")
    if 0 < ledger.counts["no_tracks"] == len(clips.entries):
        advice = "Check tracks_subdir and points_path, or set output to write mask files instead."
        job.report.warn("no-tracks", f"No item has a track file. {advice}")
    if ledger.counts["done"] and not ledger.masks:
        job.report.warn(
            "no-masks",
            f"The model found no masks in any of the {ledger.counts['done']:,} items that were done. Lower conf "
            f"({options.conf:g}) and stability ({options.stability:g}), and set overwrite=true to try again.",
        )
    return ledger.results()


def _settings(options: SegmentOptions) -> dict[str, Any]:
    """All that decides the masks, but for the precision."""
    weights = find_weights(options.model, options.weights_dir)
    return {
        "model": identity(options.model, weights),
        "model_digest": fingerprint(str(weights)) if weights else None,
        **{name: getattr(options, name) for name in SETTINGS},
        "max_masks": options.max_masks or None,
    }


class MaskProvenance(Provenance):
    """The precision is recorded, but counts as a difference only if it was asked for by name."""

    def __init__(self, settings: dict[str, Any], run: str, precision: str) -> None:
        super().__init__(settings | {"precision": precision}, run)
        self._asked = Provenance(settings if precision == "auto" else dict(self.settings))

    def difference(self, earlier: Provenance) -> str:
        # Older results record no precision, which was fp32, and know their model only by `model`.
        assumed = {"precision": "fp32", "model_digest": self.settings["model_digest"]}
        return self._asked.difference(Provenance(earlier.settings and assumed | earlier.settings))

    def other_model(self, earlier: Provenance) -> str:
        """How the model of an earlier result of ours differs, or ""."""
        ours = {name: self.settings[name] for name in earlier.settings if name in ("model", "model_digest")}
        return Provenance(ours).difference(earlier) if ours else ""


class Segmenting:
    def __init__(self, options: SegmentOptions, job: Job, clips: Clips, until_the_end: ExitStack) -> None:
        self._options, self._job, self._clips, self._until_the_end = options, job, clips, until_the_end
        self.segmenter: Segmenter | None = None
        self.edited: list[str] = []  # items whose masks somebody changed, which this run left alone
        self._previews = Previews(job)
        self._provenance = MaskProvenance(_settings(options), job.folder.id, options.precision)
        self._output = (options.output or job.artifacts / "masks") if options.writes_masks else None
        if self._output is not None:
            make_output(self._output, job)

    def plan(self, entry: Entry) -> Plan:
        clip = self._clips.locate(entry)
        targets: list[MaskFiles | TrackFile] = []
        if clip.tracks is not None:
            if not clip.tracks.exists():
                return Plan(outcome="no_tracks")
            targets.append(TrackFile(clip, self._provenance))
        if self._output is not None:
            targets.append(MaskFiles(clip, self._output, self._provenance, self._options.overlays, self.edited))
        earlier = {target: target.earlier(self._options.overwrite) for target in targets}
        kept = {target: provenance for target, provenance in earlier.items() if provenance is not None}
        for target, provenance in kept.items():
            other_model = self._provenance.other_model(provenance)
            if other_model and not (isinstance(target, MaskFiles) and target.edited()):
                raise OtherSettings(self._output or self._options.root, clip.name, other_model)
        difference = max(map(self._provenance.difference, kept.values()), default="")
        if not (pending := [target for target, provenance in earlier.items() if provenance is None]):
            return Plan(difference=difference)
        if clip.source.is_dir():
            raise InputError(f"{clip.source} is a folder.", "List the images or clips in it.")
        pixels = 0  # no clip's frames are large enough to matter
        if clip.source.suffix.lower() in IMAGE_SUFFIXES - VIDEO_SUFFIXES:
            with opened(clip.source) as picture:
                pixels = picture.width * picture.height
        return Plan(FirstFrame(entry.path, clip, pixels, pending, self._previews), difference=difference)

    def load(self) -> Callable[[np.ndarray], Instances]:
        for folder in filter(None, (self._output, self._clips.tracks_folder)):
            claim = Claim(folder, "segment", self._provenance, self._job.folder)
            self._until_the_end.callback(claim.release)
            claim.take()
        from segtui.workloads.segment.segmenter import Segmenter

        self.segmenter = segmenter = Segmenter(self._options, self._job, self._until_the_end)
        self._provenance.settings["precision"] = segmenter.precision
        self._job.report.results(decoder=segmenter.decoder, precision=segmenter.precision)
        return segmenter


@dataclass
class FirstFrame:
    name: str
    clip: Clip
    pixels: int
    targets: list[MaskFiles | TrackFile]
    previews: Previews
    _source: dict[str, Any] = field(default_factory=dict)

    def frames(self) -> Generator[np.ndarray, None, None]:
        if self.clip.source.is_file():  # or decoding says what is wrong
            self._source = self.clip.content.record()
        frame = first_frame(self.clip.source)
        for target in self.targets:
            target.prepare(frame)
        yield frame

    def write(self, frame: np.ndarray, masks: Instances) -> int:
        for target in self.targets:
            target.write(frame, masks, self._source)
        if self.previews.wanted:
            drawn = object_overlay(frame, masks.id_map(), PREVIEW_PIXELS)
            self.previews.add(drawn, f"{self.name}: {len(masks)} masks")
        return len(masks)

    def finish(self) -> None:
        """`write` has saved all there is."""

    def close(self) -> None:
        """It holds nothing."""
