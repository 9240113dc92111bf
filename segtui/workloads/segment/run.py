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
from segtui.inference.items.pipeline import Pipeline, Plan, collector_paused
from segtui.inference.items.previews import Previews
from segtui.inference.items.provenance import OtherSettings, Provenance
from segtui.inference.outputs.folder import Draft, OutputFolder
from segtui.inference.overlays import PREVIEW_PIXELS, object_overlay
from segtui.inference.weights import find_weights, tuned_for
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.segment.items import Clip, Clips
from segtui.workloads.segment.mask_files import MaskReceipt, write_mask_files
from segtui.workloads.segment.options import SegmentOptions, preflight
from segtui.workloads.segment.settings import MaskProvenance
from segtui.workloads.segment.track_file import TrackFile

if TYPE_CHECKING:
    from segtui.workloads.segment.segmenter import Segmenter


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
        provenance, folder = MaskProvenance.of(options, job.folder.id), None
        if options.writes_masks:
            output = options.output or job.artifacts / "masks"
            folder = until_the_end.enter_context(OutputFolder(output, job, provenance, options.overwrite, MaskReceipt))
        work = Segmenting(options, job, clips, provenance, folder, ledger, until_the_end)
        Pipeline(job, work, ledger).run(clips.entries)
    if work.segmenter:
        work.segmenter.conclude()
    if folder:
        folder.warn_of_edits()
    if ledger.foreign:
        message = (
            f"{len(ledger.foreign):,} track files keep the labels of another program: {some_names(ledger.foreign)}."
        )
        job.report.warn("other-settings", f"{message} Set overwrite=true to label them all with these settings.")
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


@dataclass
class Segmenting:
    options: SegmentOptions
    job: Job
    clips: Clips
    provenance: Provenance
    folder: OutputFolder | None  # None if the run only labels tracks
    ledger: Ledger
    until_the_end: ExitStack
    segmenter: Segmenter | None = None

    def __post_init__(self) -> None:
        self.previews = Previews(self.job)

    def plan(self, entry: Entry) -> Plan:
        clip = self.clips.locate(entry)
        if clip.tracks is not None and not clip.tracks.exists():
            return Plan(outcome="no_tracks")
        tracks = self._unlabelled(clip) if clip.tracks else None
        formats = ["masks", "overlays"] if self.options.overlays else ["masks"]
        draft = self.folder.draft(clip.name, clip.content, formats) if self.folder else None
        if not (tracks or draft):
            return Plan()
        if clip.source.is_dir():
            raise InputError(f"{clip.source} is a folder.", "List the images or clips in it.")
        pixels = 0  # no clip's frames are large enough to matter
        if clip.source.suffix.lower() in IMAGE_SUFFIXES - VIDEO_SUFFIXES:
            with opened(clip.source) as picture:
                pixels = picture.width * picture.height
        return Plan(FirstFrame(self, entry.path, clip, pixels, tracks, draft))

    def _unlabelled(self, clip: Clip) -> TrackFile | None:
        """The clip's track file, unless it is done."""
        tracks = TrackFile(clip)
        record = tracks.record()
        earlier = Provenance.read(record)
        if record is None or (self.options.overwrite and earlier.run != self.provenance.run):
            return tracks
        if not earlier.settings:
            self.ledger.foreign.append(clip.name)
        elif "source_bytes" in record and not clip.content.matches(record):
            message = f"{clip.tracks} was labelled from another clip of the same name, or an older one."
            raise InputError(message, "Set overwrite=true to label it again.")
        elif difference := self.provenance.difference(earlier):
            raise OtherSettings(self.options.root, clip.name, difference)
        return None

    def load(self) -> Callable[[np.ndarray], Instances]:
        from segtui.workloads.segment.segmenter import Segmenter

        if tracks := self.clips.tracks_folder:
            self.until_the_end.callback(Claim(tracks, "segment", self.provenance, self.job.folder).take().release)
        self.segmenter = segmenter = Segmenter(self.options, self.job, self.until_the_end)
        self.job.report.results(decoder=segmenter.decoder, precision=segmenter.precision)
        return segmenter


@dataclass
class FirstFrame:
    work: Segmenting
    name: str
    clip: Clip
    pixels: int
    tracks: TrackFile | None
    draft: Draft | None
    _source: dict[str, Any] = field(default_factory=dict)

    def frames(self) -> Generator[np.ndarray, None, None]:
        if self.clip.source.is_file():  # or decoding says what is wrong
            self._source = self.clip.content.record()
        frame = first_frame(self.clip.source)
        if self.tracks:
            self.tracks.prepare(frame)
        yield frame

    def write(self, frame: np.ndarray, masks: Instances) -> int:
        work = self.work
        assert work.segmenter is not None
        settings = work.provenance.settings | {"precision": work.segmenter.precision}
        facts = self._source | {"settings": settings, "run": work.provenance.run}
        if self.tracks:
            self.tracks.write(masks, facts)
        if self.draft:
            write_mask_files(self.draft, frame, masks, facts)
        if work.previews.wanted:
            work.previews.add(object_overlay(frame, masks.id_map(), PREVIEW_PIXELS), f"{self.name}: {len(masks)} masks")
        return len(masks)

    def finish(self) -> None:
        """`write` has saved all there is."""

    def close(self) -> None:
        if self.draft:
            self.draft.staging.close()
