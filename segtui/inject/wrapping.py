"""Lets the hooks see the calls of a function in a job, without the job noticing."""

from __future__ import annotations

import functools

TYPE_CHECKING = False  # this is loaded with argparse, and importing typing would slow every script that uses it
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def hide_frame(error: BaseException) -> None:
    """Take the catching frame out of a traceback. Before Python 3.11, a bare `raise` puts it back."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def overhear(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """After each call that succeeds, `listener` gets its result and then its arguments. What it raises is dropped."""
    # A module of the user's own may have a library's name, and `wandb.init` may return the same run again.
    if (original := getattr(owner, name, None)) is None or getattr(original, "overheard", False):
        return

    @functools.wraps(original)
    def overheard(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        try:  # noqa: SIM105 (contextlib would be one more import in the job)
            listener(result, *arguments, **keywords)
        except Exception:
            pass
        return result

    vars(overheard)["overheard"] = True
    setattr(owner, name, overheard)
