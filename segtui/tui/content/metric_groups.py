"""Which charts the Metrics tab has, and under which headings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from segtui.record.events.names import (
    class_scores,
    held_out_twin,
    is_earlier,
    main_score,
    names_a_split,
    score_rank,
    words,
)
from segtui.record.state.training_axes import follows_training
from segtui.report.charts.metrics import TITLES

QUALITY, LOSSES, OTHER, CLASSES, MACHINE = "Quality", "Losses", "Other", "Each class", "Speed and memory"
MOST_CLASSES_IN_QUALITY = 6  # more would push the losses off the screen


@lru_cache(maxsize=1024)
def _heading(name: str) -> str:
    if not follows_training(name):
        return MACHINE
    if is_earlier(name):
        return name.partition("/")[0].capitalize()
    if "loss" in words(name):
        return LOSSES
    if score_rank(name) or score_rank("_".join(word for word in words(name) if not names_a_split(word))):
        return QUALITY
    folder, slash, _ = name.partition("/")  # as TensorBoard groups its tags
    return folder if slash and folder and not names_a_split(folder) else OTHER


def metric_groups(names: Sequence[str], query: str = "", *, paired: bool) -> dict[str, list[str]]:
    """The metrics that have every word of `query`. If `paired`, a validation metric is left to its training one."""
    twins = {name: twin for name in names if paired and (twin := held_out_twin(name, names))}
    first = (main_score(names), "loss")
    classes = class_scores(names) - {first[0]}
    apart = classes if len(classes) > MOST_CLASSES_IN_QUALITY else set()
    groups: dict[str, list[str]] = {QUALITY: [], LOSSES: []}
    for name in sorted(names, key=lambda name: name not in first and twins.get(name, "") not in first):
        heading = CLASSES if name in apart or twins.get(name) in apart else _heading(name)
        text = f"{heading} {name} {TITLES.get(name, '')} {twins.get(name, '')}".lower()
        if name not in twins.values() and all(word in text for word in query.lower().split()):
            groups.setdefault(heading, []).append(name)
    headings = sorted(groups, key=lambda heading: (heading == MACHINE, heading == CLASSES, heading == OTHER))
    return {heading: groups[heading] for heading in headings if groups[heading]}
