"""Every so often, takes one sample's masks from the loss that a script is about to differentiate."""

from __future__ import annotations

import time
from typing import Any

from segtui.inject.graph import Head, LossGraph
from segtui.record.events import steady_time
from segtui.record.log.samples import OUTBOX, Sample, thinned

NAME = "training"
SHORTEST_GAP_S, LONGEST_GAP_S = 0.9, 60.0
COST_SHARE = 0.0005  # of the training's time
FIRST_SAMPLES = 3  # these come whatever they cost, which at first includes loading kernels
TRIES = 4  # backward passes in a row, since a step may have other losses too
SOFTNESS = 0.11  # labels that are smoothed this much are still labels


class MaskTaker:
    def __init__(self, torch: Any, wanted: bool) -> None:
        self._torch = torch
        self.tries = TRIES if wanted else 0  # at most so many of the next backward passes are looked at
        self.packs_tensors = False
        self._began = self._tried = self._taking_s = self._earlier_cost_s = 0.0
        self.largest = self._taken = 0  # the pixels of the finest masks so far, and how many have been taken

    def remind(self) -> None:
        """For the reporter's thread, so that a step need not even read the clock."""
        if self._tried:
            latest_s = self._taking_s + OUTBOX.writing_s
            # One sample may be slow by chance, as when garbage is collected in it, and must not hold up the next.
            cost_s = min(latest_s, self._earlier_cost_s) * (self._taken >= FIRST_SAMPLES)
            gap_s = max(min((self._tried - self._began) / 10, LONGEST_GAP_S), SHORTEST_GAP_S, cost_s / COST_SHARE)
            if time.monotonic() >= self._tried + gap_s:
                self.tries, self._tried, self._earlier_cost_s = TRIES, 0.0, latest_s

    def take(self, loss: Any) -> None:
        self.tries -= 1
        began, spent = time.monotonic(), time.thread_time()
        self._began = self._began or began
        if getattr(loss, "grad_fn", None) is not None and self._is_free(loss):
            with self._torch.no_grad():
                graph = LossGraph(self._torch, loss, self.packs_tensors)
                # A discriminator's loss has a grid too, but a far coarser one.
                if (head := graph.main_head()) and 8 * (pixels := head.scores[0, 0].numel()) > self.largest:
                    self.tries, self.largest, self._taken = 0, max(pixels, self.largest), self._taken + 1
                    OUTBOX.put(self._sample(head, graph.images(head)))
        if not self.tries:
            self._tried, self._taking_s = began, time.thread_time() - spent

    def _is_free(self, loss: Any) -> bool:
        """Other devices would have to be waited for, and a copy would become part of a CUDA graph."""
        return loss.device.type == "cpu" or (loss.is_cuda and not self._torch.cuda.is_current_stream_capturing())

    def _sample(self, head: Head, images: list[Any]) -> Sample:
        grid = tuple(head.scores.shape[2:])
        truth = None if head.truth is None else thinned(head.truth, grid)
        chosen = self._torch.zeros(1, dtype=self._torch.long, device=head.scores.device)
        if truth is not None and len(truth) > 1:  # the first whose labels are not all alike, found on the device
            glance = truth[..., ::2, ::2]
            chosen = (glance != glance[:, :, :1, :1, :1]).flatten(1).any(1).byte().argmax()[None]

        def one(batch: Any) -> Any:
            return batch.index_select(0, chosen.to(batch.device, non_blocking=True))[0]

        scores, unsure = one(thinned(head.scores, grid)), None
        prediction = scores.max(0, keepdim=True)[1] if head.threshold is None else scores > head.threshold
        if truth is not None and head.ignored is not None:
            truth = (ids := one(truth)).masked_fill(ids == head.ignored, -1)
        elif truth is not None:
            planes = one(truth).float()
            planes = head.probabilities(scores.float()) - planes if head.probabilities else planes
            unsure = ((planes.abs() > SOFTNESS) & ((planes - 1).abs() > SOFTNESS)).any(0)
            if head.threshold is None:
                unsure |= planes.sum(0) > 1 + SOFTNESS
            truth = planes.max(0, keepdim=True)[1] if head.threshold is None else planes > 0.5
        aligned = all(image.shape[2:] == grid for image in images)
        shown = [image[:, : 3 if image.shape[1] == 3 else 1] for image in images if aligned or len(grid) == 2]
        pictures = tuple(one(thinned(image, tuple(image.shape[2:]))) for image in shown)
        return Sample(NAME, steady_time.now(), grid, prediction, truth, unsure, pictures, aligned, in_step=True)
