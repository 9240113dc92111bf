"""segtui: a terminal dashboard for segmentation runs. Importing it loads the standard library only."""

from __future__ import annotations

from segtui.record.log.api import log, log_masks

TYPE_CHECKING = False  # importing typing would double the time that `import segtui` takes
if TYPE_CHECKING:
    from typing import Any

    from segtui.config.options import AnyPath, Bytes, ExistingPath, FunctionName, ModelName, Options, Seconds
    from segtui.config.workload import Review, Variant, Verdict, Workload
    from segtui.data.ring.loader import RingLoader
    from segtui.errors import InputError, SegtuiError, Stopped, UnavailableError
    from segtui.inference.api import load_model
    from segtui.record.state.attempt import Check
    from segtui.worker.job import Job

__version__ = "0.2.0"
__all__ = [
    "AnyPath",
    "Bytes",
    "Check",
    "ExistingPath",
    "FunctionName",
    "InputError",
    "Job",
    "ModelName",
    "Options",
    "Review",
    "RingLoader",
    "Seconds",
    "SegtuiError",
    "Stopped",
    "UnavailableError",
    "Variant",
    "Verdict",
    "Workload",
    "__version__",
    "load_model",
    "log",
    "log_masks",
]

# Each is imported at first use, so that `segtui.log` costs a script neither torch nor pydantic.
_LAZY = {
    "segtui.config.options": ("AnyPath", "Bytes", "ExistingPath", "FunctionName", "ModelName", "Options", "Seconds"),
    "segtui.config.workload": ("Review", "Variant", "Verdict", "Workload"),
    "segtui.data.ring.loader": ("RingLoader",),
    "segtui.errors": ("InputError", "SegtuiError", "Stopped", "UnavailableError"),
    "segtui.inference.api": ("load_model",),
    "segtui.record.state.attempt": ("Check",),
    "segtui.worker.job": ("Job",),
}


def __getattr__(name: str) -> Any:
    import importlib

    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
