"""Loss, speed and progress from what a command prints, or writes for TensorBoard. Standard library only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from segtui.record.events.names import LossName
from segtui.supervise.scrape.parser import OutputParser, Reading

if TYPE_CHECKING:
    from segtui.supervise.scrape.tensorboard import TensorBoardTail

__all__ = ["LossName", "OutputParser", "Reading", "TensorBoardTail"]


def __getattr__(name: str) -> Any:
    if name != "TensorBoardTail":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from segtui.supervise.scrape.tensorboard import TensorBoardTail

    return TensorBoardTail
