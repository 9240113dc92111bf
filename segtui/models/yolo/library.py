"""The one door to ultralytics, which is optional (AGPL) and changes the process that imports it."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from PIL import Image

from segtui.errors import InputError, UnavailableError, first_line

INSTALL_COMMAND = "pip install 'ultralytics-opencv-headless>=8.4'"
# Left alone it sends analytics, looks up DNS on import, pip-installs what it misses, and logs to stdout.
QUIET = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_VERBOSE": "0"}
NANO_BACKBONE_PARAMETERS = 1_272_656
BACKBONE_LAYERS = 10


@functools.cache
def import_ultralytics() -> ModuleType:
    """Import ultralytics offline and quiet, leaving torch's threads, `torch.save` and `Image.open` as they were.

    Its weight downloads ignore the offline switch, so check that a weights file exists before naming it.
    """
    os.environ.update(QUIET)
    threads, thread_variable = torch.get_num_threads(), os.environ.get("OMP_NUM_THREADS")
    save, open_image = torch.save, Image.open
    try:
        ultralytics = importlib.import_module("ultralytics")
        # It resets torch to this count whenever it picks the CPU, which would halve a two-core machine.
        vars(importlib.import_module("ultralytics.utils.torch_utils"))["NUM_THREADS"] = threads
    except ImportError as error:
        raise _unavailable(error) from error
    finally:
        torch.save, Image.open = save, open_image
        if thread_variable is None:
            os.environ.pop("OMP_NUM_THREADS", None)
    return ultralytics


def _unavailable(error: ImportError) -> UnavailableError:
    if isinstance(error, ModuleNotFoundError) and error.name == "ultralytics":
        return UnavailableError(
            "This needs ultralytics, which is not installed: it is segtui's optional [yolo] extra (AGPL-3.0).",
            f"Install it with: {INSTALL_COMMAND}",
        )
    return UnavailableError(
        f"ultralytics is installed but does not import: {error}.",
        f"Servers need its headless build: pip uninstall ultralytics opencv-python && {INSTALL_COMMAND}",
    )


def is_sam(weights: Path) -> bool:
    """ultralytics picks SAM's architecture by file name. Any other name is a whole pickled network, as FastSAM's is."""
    known = importlib.import_module("ultralytics.models.sam.build").sam_model_map
    return weights.name.endswith(tuple(known)) or weights.name.lower().startswith("sam")


@contextmanager
def loading(weights: Path, kind: str, advice: str) -> Iterator[None]:
    """Blames the file for an error in the block: unpickling a wrong file can raise anything."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"{weights} does not load as {kind}: {first_line(error).rstrip('.:')}.", advice) from error


def load_segmentation_model(weights: Path) -> Any:
    """The `YOLO` in a `.pt` file that exists, if it gives masks: its task is "segment" or "semantic"."""
    ultralytics = import_ultralytics()
    with loading(weights, "a YOLO checkpoint", "Give a .pt file that ultralytics saved, such as weights/best.pt."):
        model = ultralytics.YOLO(str(weights))
    if model.task not in ("segment", "semantic"):
        raise InputError(
            f'{weights} is a YOLO model for the task "{model.task}", which gives no masks.',
            "Choose a segmentation model, such as yolo11n-seg.pt.",
        )
    return model


def load_nano_backbone(weights: Path | None = None) -> torch.nn.Sequential:
    """The first ten layers of YOLOv8n, from a `.pt` file or with random weights. Loading a `.pt` runs its code."""
    if weights is not None and not weights.is_file():
        raise InputError(f"{weights} is not a file.", "Download yolov8n.pt from ultralytics and give its path.")
    ultralytics = import_ultralytics()
    if weights is None:
        return ultralytics.YOLO("yolov8n.yaml").model.model[:BACKBONE_LAYERS]
    with loading(weights, "a YOLO checkpoint", "Give the path of a whole yolov8n.pt."):
        backbone = ultralytics.YOLO(str(weights)).model.model[:BACKBONE_LAYERS]
    parameters = sum(parameter.numel() for parameter in backbone.parameters())
    if parameters != NANO_BACKBONE_PARAMETERS:
        raise InputError(
            f"{weights} is not a YOLOv8n: its first ten layers have {parameters:,} parameters, "
            f"not {NANO_BACKBONE_PARAMETERS:,}.",
            "Give yolov8n.pt, or leave the weights out: timing does not depend on them.",
        )
    return backbone
