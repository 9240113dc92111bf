"""What each result records of how it was made, so that a later run can tell whether it is comparable."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from segtui.inference.weights import find_weights, identity
from segtui.workloads.segment.options import SegmentOptions

SETTINGS = ("imgsz", "points_per_side", "conf", "stability", "iou", "min_area_frac", "max_masks")


@dataclass(frozen=True)
class Provenance:
    """A result that another program made has an empty one."""

    settings: dict[str, Any] = field(default_factory=dict)
    run: str | None = None

    @classmethod
    def of(cls, options: SegmentOptions, run: str) -> Provenance:
        model = identity(options.model, find_weights(options.model, options.weights_dir))
        settings = {"model": model, **{name: getattr(options, name) for name in SETTINGS}}
        return cls(settings | {"max_masks": options.max_masks or None}, run)

    @classmethod
    def read(cls, stored: Any) -> Provenance:
        if isinstance(stored, dict) and isinstance(stored.get("settings"), dict):
            return cls(stored["settings"], stored.get("run"))
        return cls()

    def difference(self, earlier: Provenance) -> str:
        """How the earlier result's settings differ from these, or ""."""
        if not earlier.settings:
            return "another program made it, with settings that are not known"
        return ", ".join(
            f"{name} was {earlier.settings.get(name)}, now {value}"
            for name, value in self.settings.items()
            if earlier.settings.get(name) != value
        )
