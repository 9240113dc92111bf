"""`segtui.log`, for people's own scripts.

This module and those it loads (meter, tensors, writer, events) also run in the job's own Python, which may be as old
as 3.8.
"""

from __future__ import annotations

import os

RUN_DIR_VARIABLE = "SEGTUI_RUN_DIR"
ATTEMPT_DIR_VARIABLE = "SEGTUI_ATTEMPT_DIR"

TYPE_CHECKING = False  # importing typing would double this module's import time
if TYPE_CHECKING:
    from collections.abc import Mapping

    from segtui.record.log.meter import Meter

_meter: Meter | None = None
_connected = False


def log(*tables: Mapping[str, object], **values: object) -> None:
    """Record metrics in the segtui run that started this process. Outside a run it does nothing.

    Values are numbers or one-element tensors, under any names, as keywords or in a dict. Four names are special:
    `items` is the number of samples or frames handled since the last call, from which FPS is measured; `step` and
    `total` fill the progress bar; `phase` names what the job is doing. It never raises, and never waits for the disk
    or a CUDA device.
    """
    try:
        meter = _meter if _connected else process_meter()
        if meter is not None:
            for table in tables:
                if hasattr(table, "items"):
                    values.update(table)
                else:
                    meter.writer.dropped += 1
            meter.add(values)
    except Exception:
        return


def process_meter() -> Meter | None:
    """This process's one meter, or None outside a run."""
    global _meter, _connected
    if not _connected:
        _connected = True
        if run := os.environ.get(RUN_DIR_VARIABLE):
            from segtui.record.log.meter import open_meter

            _meter = open_meter(os.environ.get(ATTEMPT_DIR_VARIABLE) or f"{run}/ranks/0.0")
    return _meter


def _forget() -> None:
    """A forked child has none of its parent's threads, and needs a file of its own."""
    global _meter, _connected
    _meter, _connected = None, False


os.register_at_fork(after_in_child=_forget)
