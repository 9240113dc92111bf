"""All that decides `segment`'s masks, as each result records it."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Self

from segtui.inference.items.provenance import Provenance
from segtui.inference.weights import find_weights, model_digest, reading_weights
from segtui.workloads.segment.options import SegmentOptions

SETTINGS = {"imgsz", "points_per_side", "conf", "stability", "iou", "min_area_frac", "precision"}
SAMPLE_BYTES, SAMPLE_EVERY_BYTES = 4096, 1 << 20


class MaskProvenance(Provenance):
    @classmethod
    def of(cls, options: SegmentOptions, run: str) -> Self:
        weights = find_weights(options.model, options.weights_dir)
        if (digest := model_digest(str(weights or options.model))) is None:
            from transformers import AutoConfig

            from segtui.models.hub import load_pretrained

            load_pretrained(AutoConfig, options.model, trust_remote_code=False)  # which settles the revision
            digest = model_digest(options.model)
        name = options.model if weights is None else f"{Path(options.model).name}@{_sampled(weights)}"
        settings = options.model_dump(include=SETTINGS) | {"max_masks": options.max_masks or None}
        return cls({"model": name, "model_digest": digest, **settings}, run)

    def difference(self, earlier: Provenance, ignored: Collection[str] = ()) -> str:
        """The precision counts only if it is asked for by name. Older results have none, and were made in fp32."""
        ignored = {*ignored, "model" if earlier.settings.get("model_digest") else "model_digest"}
        if self.settings["precision"] == "auto":
            ignored.add("precision")
        return super().difference(Provenance({"precision": "fp32"} | earlier.settings), ignored)


def _sampled(weights: Path) -> str:
    """A digest of samples of the weights, which is all that results with no `model_digest` know of their model."""
    digest = hashlib.sha256()
    for path in [weights] if weights.is_file() else sorted([*weights.glob("*.safetensors"), *weights.glob("*.bin")]):
        with reading_weights(path) as file:
            for offset in range(path.stat().st_size - SAMPLE_BYTES, -SAMPLE_EVERY_BYTES, -SAMPLE_EVERY_BYTES):
                file.seek(max(offset, 0))
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:12]
