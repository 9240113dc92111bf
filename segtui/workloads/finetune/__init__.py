"""Fine-tunes SAM2 on labelled images."""

from __future__ import annotations

from segtui.config.workload import KEEP_FREED_MEMORY, Workload
from segtui.workloads.finetune.options import FinetuneOptions


def _environment(options: FinetuneOptions) -> dict[str, str]:
    return {} if options.check_memory else KEEP_FREED_MEMORY


WORKLOAD = Workload(
    name="finetune",
    summary="Fine-tune SAM2 on your images and masks",
    options=FinetuneOptions,
    run="segtui.workloads.finetune.run:run",
    speed="samples_per_s",
    quality="iou_after",
    headline=("iou_before", "iou_after", "samples_per_s"),
    environment=_environment,
    own_model=True,
)
