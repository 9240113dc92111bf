"""The score by which a run's model is judged, such as a script's validation IoU."""

from __future__ import annotations

from segtui.record.events.names import earlier_prefix, higher_is_better, is_held_out, main_score
from segtui.record.schema.documents import Score
from segtui.record.state.run import RunState


def chosen_metric(text: str | None) -> tuple[str | None, bool | None]:
    """The name in a user's `NAME`, `NAME:higher` or `NAME:lower`, and whether higher is better, if that says."""
    name, colon, direction = (text or "").rpartition(":")
    if colon and (word := direction.strip().lower()) in ("higher", "lower"):
        return name.strip(), word == "higher"
    return text, None


def is_placeholder(name: str, lowest: float | None, highest: float | None) -> bool:
    """Scripts with no data to test on print a loss of 0 for it. A Dice that is always 0 is real, and must be seen."""
    return lowest == highest == 0 and not higher_is_better(name)


def score_of(state: RunState) -> Score | None:
    """A workload's own metrics count only if they are of held-out data: `track`'s IoU of each frame has no best."""
    names = [name for name in state.series_names if state.spec.is_scraped or is_held_out(name)]
    chosen, stated = chosen_metric(state.spec.options.get("metric") if state.spec.is_scraped else None)
    if chosen is not None and chosen in names:
        return _score(state, chosen, higher_is_better(chosen) if stated is None else stated)
    while (name := main_score(names)) and (series := state.series(name)):
        if not is_placeholder(name, series.total.min, series.total.max):
            return _score(state, name, higher_is_better(name))
        names.remove(name)
    return None


def earlier_scores(state: RunState, score: Score | None) -> list[Score | None]:
    """The same score in each of the command's trainings before the latest."""
    count = max((len(attempt.training.starts) for attempt in state.attempts), default=0)
    return [
        score and _score(state, score["name"], score["higher_is_better"], earlier_prefix(number))
        for number in range(1, count)
    ]


def _score(state: RunState, name: str, higher: bool, prefix: str = "") -> Score | None:
    if (series := state.series(prefix + name)) is None:
        return None
    total, histories = series.total, [attempt.training for attempt in state.attempts]
    noted = [{**best, "step": each.step_of(best)} for each in histories if (best := each.best.get(prefix + name))]
    if higher != higher_is_better(name):  # what was noted is then the worst
        noted = []
    if not noted and total.finite:  # no step was kept: by an older release, or for a name that is no known score
        noted = [{"value": total.max if higher else total.min, "step": None, "epoch": None}]
    finite = [best for best in noted if best["value"] is not None]
    best = max(finite, key=lambda best: best["value"] if higher else -best["value"], default={})
    step = best.get("step")
    return {
        "name": name,
        "higher_is_better": higher,
        "last": total.last,
        "best": best.get("value"),
        "best_step": None if step is None else round(step),
        "best_epoch": best.get("epoch"),
    }
