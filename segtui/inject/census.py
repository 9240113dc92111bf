"""Counts a process's tensors, to tell whether they are what makes its memory grow."""

from __future__ import annotations

import gc
from itertools import chain, compress, starmap, tee
from typing import Any


def count_tensors(torch: Any) -> dict[str, int]:
    kinds = {torch.Tensor, *torch.Tensor.__subclasses__()}
    # One call into C does it all, so no other thread runs while the list holds its half-built objects.
    objects, again = tee(chain.from_iterable(starmap(gc.get_objects, [()])))
    tensors = list(compress(objects, map(kinds.__contains__, map(type, again))))
    return {"tensors": len(tensors), "with_graph": sum(not tensor.is_leaf for tensor in tensors)}
