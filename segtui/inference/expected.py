"""`Preprocessing`, under the name by which `frames` and the `predict` workload call it."""

from __future__ import annotations

from segtui.inference.predictor import preprocessing_of
from segtui.models.preprocessing import Preprocessing, every_few

__all__ = ["Expected", "every_few"]


class Expected(Preprocessing):
    @classmethod
    def by(cls, model: str, allow_unlike: bool = False) -> Expected:
        return cls(**vars(preprocessing_of(model, allow_unlike)))
