"""The score by which a run's model is judged, such as a script's validation IoU."""

from __future__ import annotations

from segtui.record.events.names import higher_is_better, is_held_out, main_score
from segtui.record.schema.documents import Score
from segtui.record.state.run import RunState


def chosen_metric(text: str | None) -> tuple[str | None, bool | None]:
    """The name in a user's `NAME`, `NAME:higher` or `NAME:lower`, and whether higher is better, if that says."""
    name, colon, direction = (text or "").rpartition(":")
    if colon and (word := direction.strip().lower()) in ("higher", "lower"):
        return name.strip(), word == "higher"
    return text, None


def score_of(state: RunState) -> Score | None:
    """A workload's own metrics count only if they are of held-out data: `track`'s IoU of each frame has no best."""
    names = [name for name in state.series_names if state.spec.is_scraped or is_held_out(name)]
    chosen, stated = chosen_metric(state.spec.options.get("metric") if state.spec.is_scraped else None)
    if (name := chosen if chosen in names else main_score(names)) is None or (series := state.series(name)) is None:
        return None
    higher, total = stated if stated is not None and name == chosen else higher_is_better(name), series.total
    noted = [best for attempt in state.attempts if (best := attempt.training.best.get(name))]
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
