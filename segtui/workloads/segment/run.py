"""Finds the masks of each item's first frame, and writes them as mask files, as labels of its tracks, or both."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segtui.data.images import IMAGE_SUFFIXES, opened
from segtui.data.instances import Instances
from segtui.data.overlay import PREVIEW_PIXELS, object_overlay
from segtui.data.video import VIDEO_SUFFIXES, first_frame
from segtui.errors import InputError
from segtui.inference.items.claim import holding
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.listing import locate
from segtui.inference.items.manifest import Entry
from segtui.inference.items.pipeline import Pipeline, collector_paused
from segtui.inference.items.provenance import Content, OtherSettings, Provenance
from segtui.inference.outputs.folder import Draft, OutputFolder
from segtui.inference.weights import find_weights, tuned_for
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.segment.items import Clips
from segtui.workloads.segment.mask_files import MaskReceipt, write_mask_files
from segtui.workloads.segment.options import SegmentOptions, preflight
from segtui.workloads.segment.settings import MaskProvenance
from segtui.workloads.segment.track_file import TrackFile

if TYPE_CHECKING:
    from segtui.workloads.segment.segmenter import Segmenter

# Only a clip's first frame is used, so reading all of it to know it again would cost more than decoding does.
CLIP_BYTES = 4 << 20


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
            folder = OutputFolder(output, job, provenance, options.overwrite, MaskReceipt)
            until_the_end.enter_context(folder.claimed())
        if not options.overwrite:
            clips.refuse_other_labels(provenance)
        work = Segmenting(options, job, clips, provenance, folder, ledger, until_the_end)
        Pipeline(job, ledger, work.plan, work.load).run(clips.entries)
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

    def plan(self, entry: Entry) -> FirstFrame | str:
        (name, source), tracks = locate(entry, self.clips.folder), self.clips.track_file(entry)
        if tracks and not tracks.path.exists():
            return "no_tracks"
        suffix = source.suffix.lower()
        content = Content([source], CLIP_BYTES if suffix in VIDEO_SUFFIXES else None)
        if tracks and self._is_labelled(tracks, name, content):
            tracks = None
        formats = ["masks", "overlays"] if self.options.overlays else ["masks"]
        draft = self.folder.draft(name, content, formats) if self.folder else None
        if not (tracks or draft):
            return "skipped"
        if source.is_dir():
            raise InputError(f"{source} is a folder.", "List the images or clips in it.")
        pixels = 0  # no clip's frames are large enough to matter
        if suffix in IMAGE_SUFFIXES - VIDEO_SUFFIXES:
            with opened(source) as picture:
                pixels = picture.width * picture.height
        facts = content.record() if source.is_file() else {}  # or decoding says what is wrong
        return FirstFrame(self, entry.path, source, pixels, facts, tracks, draft)

    def _is_labelled(self, tracks: TrackFile, name: str, content: Content) -> bool:
        record = tracks.record()
        earlier = Provenance.read(record)
        if record is None or (self.options.overwrite and earlier.run != self.provenance.run):
            return False
        if not earlier.settings:
            self.ledger.foreign.append(name)
        elif "source_bytes" in record and not content.matches(record):
            message = f"{tracks.path} was labelled from another clip of the same name, or an older one."
            raise InputError(message, "Set overwrite=true to label it again.")
        elif difference := self.provenance.difference(earlier):
            raise OtherSettings(self.options.root, name, difference)
        return True

    def load(self) -> None:
        from segtui.workloads.segment.segmenter import Segmenter

        if tracks := self.clips.tracks_folder:
            self.until_the_end.enter_context(holding(tracks, "segment", self.provenance, self.job.folder))
        self.segmenter = segmenter = Segmenter(self.options, self.job, self.until_the_end)
        self.job.report.results(decoder=segmenter.decoder, precision=segmenter.precision)


@dataclass
class FirstFrame:
    work: Segmenting
    name: str
    source: Path
    pixels: int
    source_facts: dict[str, Any]
    tracks: TrackFile | None
    draft: Draft | None

    def frames(self) -> Generator[np.ndarray, None, None]:
        frame = first_frame(self.source)
        if self.tracks:
            self.tracks.prepare(frame)
        yield frame

    def predict(self, frame: np.ndarray) -> Instances:
        assert self.work.segmenter is not None
        return self.work.segmenter(frame)

    def write(self, frame: np.ndarray, masks: Instances) -> int:
        work = self.work
        assert work.segmenter is not None
        settings = work.provenance.settings | {"precision": work.segmenter.precision}
        facts = self.source_facts | {"settings": settings, "run": work.provenance.run}
        if self.tracks:
            self.tracks.write(masks, facts)
        if self.draft:
            write_mask_files(self.draft, frame, masks, facts)
        if work.ledger.previews_wanted:
            drawn = object_overlay(frame, masks.id_map(), PREVIEW_PIXELS)
            work.ledger.preview(drawn, f"{self.name}: {len(masks)} masks")
        return len(masks)

    def finish(self) -> None:
        """`write` has saved all there is."""

    def close(self) -> None:
        if self.draft:
            self.draft.staging.close()
