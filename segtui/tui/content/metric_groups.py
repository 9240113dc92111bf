"""Which charts the Metrics tab has, and under which headings."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from segtui.record.names import held_out_twin, main_score, names_a_split, score_rank, words
from segtui.record.training_axes import follows_training
from segtui.tui.content.charts import TITLES

QUALITY, LOSSES, OTHER, MACHINE = "Quality", "Losses", "Other", "Speed and memory"


@lru_cache(maxsize=1024)
def _heading(name: str) -> str:
    if not follows_training(name):
        return MACHINE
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
    groups: dict[str, list[str]] = {QUALITY: [], LOSSES: []}
    for name in sorted(names, key=lambda name: name not in first and twins.get(name, "") not in first):
        text = f"{_heading(name)} {name} {TITLES.get(name, '')} {twins.get(name, '')}".lower()
        if name not in twins.values() and all(word in text for word in query.lower().split()):
            groups.setdefault(_heading(name), []).append(name)
    headings = sorted(groups, key=lambda heading: (heading == MACHINE, heading == OTHER))
    return {heading: groups[heading] for heading in headings if groups[heading]}
