"""Which classes of a model are things, whose objects it tells apart. The others are stuff, such as sky.

One architecture is trained for semantic, instance or panoptic segmentation, and its config does not say for which.
"""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from segtui.errors import InputError

# The stuff of the panoptic datasets, by their number of classes: Cityscapes, Mapillary Vistas, COCO and ADE20K.
_STUFF = {
    19: {*range(11)},
    65: {*range(2, 8), *range(9, 19), *range(24, 32), 43, 58, 63, 64},
    133: {*range(80, 133)},
    150: {*range(7), 9, 11, 13, 16, 17, 21, 25, 26, 28, 29, 34, 40, 46, 48, 51, 52, 54, 59, 60, 61, 63, 68, 77, 79}
    | {84, 91, 94, 96, 99, 100, 101, 105, 106, 109, 113, 114, 117, 122, 128, 131, 140, 141, 145},
}
_SAY = 'In a copy of the model, list in config.json the classes whose objects it tells apart, as "thing_ids": [0, 2].'


def things_of(model: str, config: Any, processor: Any) -> set[int]:
    """By the model's own numbers. It is empty for a model of semantic segmentation."""
    every = set(range(config.num_labels))
    if getattr(processor, "do_split_image", False):  # EoMT's windows, across which objects can't be joined
        return set()
    metadata = getattr(processor, "metadata", None) or {}  # OneFormer's, which stays as it was when a model is tuned
    own = metadata.get("thing_ids") if len(metadata.get("class_names", ())) == len(every) else None
    if (listed := getattr(config, "thing_ids", own)) is not None:
        if not isinstance(listed, list) or not all(isinstance(one, int) and one in every for one in listed):
            raise InputError(f"The thing_ids of {model} are not a list of numbers below {len(every)}.", _SAY)
        return set(listed)
    path = Path(model)
    name = path.parent.parent.name if path.parent.name == "snapshots" else path.name  # in the Hugging Face cache
    task = (re.findall("semantic|instance|panoptic", name.lower()) or [None])[-1]  # a tuned model adds to the name
    of_scenes = any(re.match(r"sky\b", str(one).lower()) for one in config.id2label.values())
    if task is None and of_scenes:  # of these, only COCO's classes are never learnt by a semantic model
        is_panoptic = len(every) == 133 or (config.model_type == "oneformer" and len(every) in _STUFF)
        task = "panoptic" if is_panoptic else "semantic"
    if task == "panoptic" and len(every) not in _STUFF:
        raise InputError(f"{model} is a panoptic model, but does not say which of its classes are objects.", _SAY)
    if task is None:
        guess = '%s is taken to tell objects apart. If it does not, add "thing_ids": [] to its config.json.'
        logging.getLogger(__name__).warning(guess, model)
    return set() if task == "semantic" else every - _STUFF[len(every)] if task == "panoptic" else every
