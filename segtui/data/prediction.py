"""What a model says of an image or a volume."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from segtui.data.instances import Instances

USUAL_CONF = 0.25  # an object that scores less is doubtful: it is not counted, shown or written
LEAST_CONF = 0.05  # mask AP rewards doubtful objects too, down to this score


@dataclass(frozen=True, eq=False)
class Prediction:
    labels: np.ndarray  # int16 [H, W] or [D, H, W] of class ids. It may be uint8 if there is no confidence.
    confidence: np.ndarray | None = None  # float16 [H, W], of the winning class. None if not asked for, or not known.
    uncertainty: float | None = None  # from 0 to 1, for ranking the images of one model
    # None from a model that does not tell objects apart. A slice of a volume has its cut through the volume's objects.
    instances: Instances | None = None

    @classmethod
    def of_instances(cls, instances: Instances) -> Prediction:
        """Class 0 is the background. The uncertainty is one less the mean score, and is unknown without objects."""
        doubt = 1 - float(instances.scores.mean().clip(0, 1)) if instances and instances.scores is not None else None
        return cls(instances.class_map(), None, doubt, instances)

    def above(self, conf: float) -> Prediction:
        """With only the objects that score at least `conf`. The pixels keep their classes."""
        found = self.instances
        if found is None or found.scores is None:
            return self
        return replace(self, instances=found.take(found.scores >= conf))
