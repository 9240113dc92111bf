"""Times the calls of a model in a script that has neither a loader nor an optimiser to count by.

A global hook waits for the next call of a module. While that runs, it is replaced by a hook of that module alone, so
the layers inside cost nothing, and between calls the model stays as it is. All this ends as soon as there is something
better to count.
"""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segtui.inject.hooks import Hooks


def compiling_test(torch: Any) -> Callable[[], bool]:
    """What tells whether torch.compile or torch.export is tracing its caller."""
    found = getattr(getattr(torch, "compiler", None), "is_compiling", None)
    return found or getattr(torch._utils, "is_compiling", bool)


class ModelCalls:
    def __init__(self, torch: Any, hooks: Hooks) -> None:
        self._torch, self._hooks, self._is_compiling = torch, hooks, compiling_test(torch)
        self.watching = False
        self._hook: Any = None
        self._compiled: tuple[type, Any] | None = None  # the class of compiled models, and its own `__call__`

    def start(self) -> None:
        self.watching = True
        self._wait()

    def _remove(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None

    def _wait(self) -> None:
        self._remove()
        if self.watching and not self._compiled:
            self._hook = self._torch.nn.modules.module.register_module_forward_pre_hook(self._called)

    def _called(self, module: Any, _: Any) -> None:
        if self._is_compiling() or self._torch.jit.is_tracing():
            return

        def returned(model: Any, arguments: Any, keywords: Any, result: Any) -> None:
            self._wait()
            self._hooks.tell("call_ended", (model, result, arguments, keywords))

        if multiprocessing.current_process().daemon:  # a loader's worker
            self._remove()
        elif next(module.parameters(), None) is not None and self._hooks.tell("call_began"):  # and so no transform
            self._remove()
            with contextlib.suppress(TypeError):  # before torch 2
                self._hook = self._torch.nn.Module.register_forward_hook(module, returned, with_kwargs=True)

    def compiling(self) -> None:
        """torch.compile must find no global hook, so from now on only the calls of a compiled model are timed."""
        self._remove()
        if self.watching and not self._compiled:
            kind = self._torch._dynamo.eval_frame.OptimizedModule
            self._compiled = kind, vars(kind).get("__call__")
            self._hooks.time(kind, "__call__", "call_began", "call_ended")

    def stop(self) -> None:
        self._remove()
        if self.watching and self._compiled:
            kind, own = self._compiled
            setattr(kind, "__call__", own) if own else delattr(kind, "__call__")
        self.watching = False
