"""Modules that have moved since a release still import by their old names.

One table and an import hook stand in for a file at each old place. Python asks the hook only about a module that it
has not found.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Both without "segtui.", from the name in release 0.1.0 to today's.
MOVED = {
    "data.blended_edges": "data.masks.blended_edges",
    "data.coco": "data.formats.coco",
    "data.layouts": "data.formats.layouts",
    "data.mask_folders": "data.formats.pairing",
    "data.survey": "data.dataset.survey",
    "models.everything": "models.sam2.automatic_masks",
    "models.factored_tokens": "models.sam2.factored_tokens",
    "models.first_mask": "models.sam2.first_mask",
    "models.grid_decoder": "models.sam2.grid_decoder",
    "models.hiera": "models.sam2.hiera",
    "models.memory_attention": "models.sam2.memory_attention",
    "models.prompt": "models.sam2.prompt",
    "models.sam2_training": "models.sam2.training",
    "models.sam2_video": "models.sam2.video",
    "models.sam3_mask_ops": "models.sam3.mask_ops",
    "models.yolo_masks": "models.yolo.masks",
    "report.comparison_caveats": "report.comparison.caveats",
    "report.comparison_statistics": "metrics.ratios",
    "report.comparison_table": "report.comparison.table",
    "report.comparison_text": "report.comparison.text",
    "report.comparison_variants": "report.comparison.variants",
    "supervise.availability": "launch.availability",
    "supervise.control": "launch.control",
    "supervise.doctor": "launch.doctor",
    "supervise.gpu": "system.gpu",
    "supervise.join": "launch.join",
    "supervise.launch": "launch.start",
    "supervise.listener": "supervise.output_metrics",
    "supervise.machine": "system.machine",
    "supervise.memory": "system.memory",
    "supervise.scrape.names": "record.names",
    "supervise.scribe": "supervise.log_writer",
    "supervise.sweep": "launch.sweep",
    "supervise.tree": "system.process_tree",
    "supervise.witness": "supervise.evidence",
    "tui.banner": "tui.content.banner",
    "tui.catalogue": "tui.state.catalogue",
    "tui.comparing": "tui.state.comparison",
    "tui.completion": "tui.widgets.path_completion",
    "tui.draft": "tui.state.form_values",
    "tui.feed": "tui.state.feed",
    "tui.grid": "tui.text.grid",
    "tui.history": "tui.state.history",
    "tui.lines": "tui.text.styled",
    "tui.look": "tui.terminal.capabilities",
    "tui.machine": "tui.content.machine",
    "tui.overview": "tui.content.overview",
    "tui.pages": "tui.content.pages",
    "tui.plot.axes": "report.axes",
    "tui.plots": "tui.content.charts",
    "tui.repaint": "tui.terminal.repaint",
    "tui.snapshot": "tui.state.snapshot",
    "worker.heap_trim": "profiling.loader_memory.heap_trim",
    "worker.loader_memory": "profiling.loader_memory.readings",
    "workloads.memory_check": "profiling.loader_memory.check",
    "workloads.memory_verdict": "profiling.loader_memory.verdict",
    "workloads.segment.ledger": "inference.items.ledger",
    "workloads.segment.manifest": "inference.items.manifest",
    "workloads.segment.weights": "inference.weights",
    "workloads.step_probe.data_wait": "profiling.data_wait",
    "workloads.step_probe.device_use": "profiling.device_use",
    "workloads.track.clip": "tracking.clip",
    "workloads.track.overlaps": "tracking.overlaps",
    "workloads.track.recorder": "tracking.recorder",
    "workloads.track.review": "tracking.compile_review",
    "workloads.track.score": "tracking.score",
    "workloads.track.setup": "tracking.loading",
}


class MovedModules:
    """A finder for `sys.meta_path`, and the loader of what it finds."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "segtui" and rest in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(f"segtui.{MOVED[name.partition('.')[2]]}")
