"""How long a script means to train, read from its stack as a probe ends it: from a known trainer, or from its loops."""

from __future__ import annotations

import ast
import contextlib
import linecache
import math
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from segtui.inject.frames import LIBRARY, owner

# By library: what its trainer counts, and where.
TRAINERS = {
    "transformers": ("steps", "state.max_steps"),
    "lightning": ("steps", "estimated_stepping_batches"),
    "pytorch_lightning": ("steps", "estimated_stepping_batches"),
    "ultralytics": ("epochs", "epochs"),
    "ignite": ("epochs", "state.max_epochs"),
}


class Loop(NamedTuple):
    length: int
    position: int
    where: str


def _from_trainer(frames: list[Any]) -> dict[str, Any] | None:
    for frame in frames:
        trainer = frame.f_locals.get("self")
        for library in {kind.__module__.partition(".")[0] for kind in type(trainer).__mro__} & TRAINERS.keys():
            unit, attribute = TRAINERS[library]
            with contextlib.suppress(Exception):
                if 0 < (count := attrgetter(attribute)(trainer)) < math.inf:
                    return {unit: math.ceil(count), "source": f"the {library} trainer's {attribute}"}
    return None


def _range_of(source: ast.expr, names: dict[str, Any]) -> range | None:
    if isinstance(source, ast.Name):  # bar = tqdm(range(epochs))
        values = getattr(names[source.id], "iterable", names[source.id])
        return values if isinstance(values, range) else None
    calls = [each for each in ast.walk(source) if isinstance(each, ast.Call)]
    call = next((each for each in calls if getattr(each.func, "id", "") in ("range", "trange")), None)
    if call is None:
        return None
    inner = [each for bound in call.args for each in ast.walk(bound) if isinstance(each, ast.Call)]
    if any(getattr(each.func, "id", "") not in ("len", "int", "min", "max") for each in inner):
        return None
    return range(*(eval(compile(ast.Expression(bound), "<plan>", "eval"), names) for bound in call.args))


def _counted(node: ast.For, frame: Any) -> Loop | None:
    """A loop over a `range`, perhaps in a progress bar, whose bounds can be worked out again without side effects."""
    names = {**frame.f_globals, **frame.f_locals}
    with contextlib.suppress(Exception):
        if isinstance(node.target, ast.Name) and (values := _range_of(node.iter, names)):
            where = f"{Path(frame.f_code.co_filename).name}:{node.lineno}"
            return Loop(len(values), values.index(names[node.target.id]), where)
    return None


def _enclosing(frames: list[Any]) -> Iterator[Loop | None]:
    """Each `for` that the stack is inside, the outermost first. None is one over something else, such as a loader."""
    for frame in frames:
        if owner(frame.f_code.co_filename) >= LIBRARY:
            with contextlib.suppress(SyntaxError, ValueError):
                for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
                    if isinstance(node, ast.For) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
                        yield _counted(node, frame)


def _from_loops(frames: list[Any], steps: int) -> dict[str, Any] | None:
    found = list(_enclosing(frames))
    over_data = max((index for index, loop in enumerate(found) if loop is None), default=len(found))
    loops = [loop for loop in found[:over_data] if loop]
    whole, done = 1, 0
    for index, loop in enumerate(loops):
        whole, done = whole * loop.length, done * loop.length + loop.position
        if done and done + 2 >= steps:  # it has turned with every step, so it is the loop of the steps
            turns = max(round((done + 1) / steps), 1)
            source = " and ".join(f"the loop at {each.where}" for each in loops[: index + 1])
            epoch = {"epoch_steps": loop.length // turns} if index else {}
            return {"steps": whole // turns, "source": source, **epoch}
    return {"epochs": whole, "source": " and ".join(f"the loop at {loop.where}" for loop in loops)} if loops else None


def find_plan(frame: Any, steps: int) -> dict[str, Any]:
    """`steps` or `epochs`, and their `source`. Empty if neither can be told. It knows nothing of early stopping."""
    frames = [each for each, _ in walk_stack(frame)][::-1]
    return _from_trainer(frames) or _from_loops(frames, steps) or {}
