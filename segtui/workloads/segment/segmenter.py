"""The model that the options name. Importing this loads torch, so a run with nothing to do never does."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict

import numpy as np
import torch

from segtui.data.instances import Instances
from segtui.errors import UnavailableError
from segtui.inference.items.pipeline import LARGE_PIXELS
from segtui.inference.weights import find_weights, is_ultralytics
from segtui.metrics.agreement import agreement
from segtui.models.compiler import Compiler
from segtui.models.mask_filter import Grid
from segtui.models.precision import choose_precision, is_native
from segtui.worker.job import Job
from segtui.workloads.segment.options import SegmentOptions

LEAST_AGREEMENT = 0.75


class Segmenter:
    """A frame's masks. It keeps the first few frames, to segment them in fp32 once the timed work is over."""

    def __init__(self, options: SegmentOptions, job: Job, until_the_end: ExitStack) -> None:
        self._options, self._job = options, job
        self._compiler: Compiler | None = None
        self._in_fp32: Callable[[np.ndarray], Instances] | None = None
        self._kept: list[tuple[np.ndarray, Instances]] = []
        self._model: Callable[[np.ndarray], Instances]
        grid = Grid(options.points_per_side, options.conf, options.stability, options.iou)
        weights = find_weights(options.model, options.weights_dir)
        if weights is not None and is_ultralytics(weights):
            from segtui.models.yolo.masks import UltralyticsSegmenter

            self._model = yolo = UltralyticsSegmenter(weights, grid, job.device, options.imgsz)
            self.precision, self.decoder = "fp32", yolo.decoder
            return
        from segtui.models.sam2.automatic_masks import load_segmenter

        self.precision = choose_precision(options.precision, job.device)
        if not is_native(self.precision, job.device):
            raise UnavailableError(
                f"This CPU has no {self.precision} instructions, so that would be slower than fp32.",
                "Leave precision out.",
            )
        fast = options.decoder == "fast"
        self._model = sam = load_segmenter(
            weights or options.model, grid, job.device, options.imgsz, fast, self.precision
        )
        self.decoder = sam.decoder
        if options.compile:
            job.report.phase("compiling")
            self._compiler = until_the_end.enter_context(
                Compiler(options.compile_mode, job.device, job.cache / "inductor")
            )
            sam.compile(self._compiler)
            until_the_end.enter_context(self._compiler.timing())
        if options.compile or self.precision != "fp32":
            self._in_fp32 = sam.in_fp32()

    def __call__(self, frame: np.ndarray) -> Instances:
        masks = _largest(self._model(frame), self._options)
        if self._in_fp32 and len(self._kept) < self._options.compare_fp32 and frame[..., 0].size <= LARGE_PIXELS:
            self._kept.append((frame, masks))
        return masks

    def conclude(self) -> None:
        if self._compiler:
            self._job.report.results(compile=(account := self._compiler.account()))
            if parts := account["fell_back"]:
                self._job.report.warn(
                    "fell-back", f"torch gave up compiling the {', '.join(parts)}, which ran as it is."
                )
        if self._in_fp32 and self._kept:
            try:
                self._compare(self._in_fp32)
            except torch.OutOfMemoryError:
                self._job.report.warn("fp32-agreement", "The GPU had no room to compare the masks with those of fp32.")

    def _compare(self, in_fp32: Callable[[np.ndarray], Instances]) -> None:
        report, pairs = self._job.report, []
        report.phase("comparing with fp32", len(self._kept), "items")
        for frame, masks in self._kept:
            pairs.append((masks, _largest(in_fp32(frame), self._options)))
            report.step()
        found = agreement(pairs)
        report.results(fp32_agreement=found.share, fp32_comparison=asdict(found))
        if found.share is not None and found.share < LEAST_AGREEMENT:
            report.warn(
                "fp32-agreement",
                f"On the first {found.images} items, only {found.same} of the {found.masks} masks are among the "
                f"{found.reference_masks} that plain fp32 finds. To have those, set precision=fp32, compile=false and "
                "overwrite=true.",
            )


def _largest(masks: Instances, options: SegmentOptions) -> Instances:
    """Those that `min_area_frac` and `max_masks` leave, still in order of score."""
    large = masks.take(masks.areas >= options.min_area_frac * masks.shape[0] * masks.shape[1])
    return large.take(np.sort(np.argsort(-large.areas, kind="stable")[: options.max_masks or None]))
