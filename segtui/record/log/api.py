"""`segtui.log`, for people's own scripts.

This module and those it loads (meter, tensors, writer, events) also run in the job's own Python, which may be as old
as 3.8.
"""

from __future__ import annotations

import os

from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE

TYPE_CHECKING = False  # importing typing would double this module's import time
if TYPE_CHECKING:
    from collections.abc import Mapping

    from segtui.record.log.meter import BackgroundMeter

_meter: BackgroundMeter | None = None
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


def log_masks(image: object, prediction: object, truth: object = None, name: str | None = None) -> None:
    """Show an image with its predicted and true masks in the segtui run that started this process.

    Each is a tensor, an array or a Pillow image, flat or a volume, alone or in a batch whose first sample is taken.
    The prediction holds class ids, flags, or scores, and the truth class ids or one plane a class. `image` and `truth`
    may be None. `name` says what the sample is, such as "validation". Outside a run it does nothing. It never raises,
    and never waits for the disk or a CUDA device.
    """
    try:
        if (meter := process_meter()) is not None:
            meter.add_masks(image, prediction, truth, "masks" if name is None else str(name))
    except Exception:
        return


def process_meter() -> BackgroundMeter | None:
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
