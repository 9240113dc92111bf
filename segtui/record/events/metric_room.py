"""How many metrics a run keeps. `segtui.log` loads this module, so it must run on Python 3.8."""

from __future__ import annotations

from segtui.record.events.names import is_essential, is_training_loss

MOST_METRICS = 4096  # three scores for each of LVIS's 1,203 classes
DETAILED = 128  # later ones have a coarser history, or thousands would take a gigabyte
RESERVED = 128  # beyond any cap, for losses and main scores
WARNING = "metric-cap"


def has_room(name: str, held: int, most: int = MOST_METRICS) -> bool:
    """Whether a new name may join the `held` that came before it."""
    if held < most or name == "loss":
        return True
    if is_essential(name):
        return held < most + RESERVED
    return held < most + RESERVED // 2 and is_training_loss(name)  # half, as there may be one for each class


def no_room(name: str) -> str:
    return (
        f'A run keeps {MOST_METRICS:,} metrics, so "{name[:80]}" and the new names after it were dropped. '
        "Losses and scores over all classes are still kept."
    )
