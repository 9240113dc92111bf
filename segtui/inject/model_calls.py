"""Times the calls of a model in a script that has neither a loader nor an optimiser to count by.

The model shows itself by being put in `eval` mode or by being called. Its class is then wrapped, so that the model
itself stays as it is to `copy` and `pickle`. All this is undone as soon as there is something better to count.
"""

from __future__ import annotations

import multiprocessing
from typing import TYPE_CHECKING, Any

from segtui.inject.wrapping import overhear

if TYPE_CHECKING:
    from segtui.inject.hooks import Hooks


class ModelCalls:
    def __init__(self, torch: Any, hooks: Hooks) -> None:
        self._modules, self._hooks = torch.nn.modules.module, hooks
        self.watching = False
        self._hook: Any = None
        self._eval: tuple[Any, Any] = (None, None)  # torch's own, and ours
        self._wrapped: dict[type, Any] = {}  # by class, its own `__call__` if it had one

    def start(self) -> None:
        self.watching, original = True, self._modules.Module.eval
        self._hook = self._modules.register_module_forward_pre_hook(self._called)
        overhear(self._modules.Module, "eval", self._evaluated)
        self._eval = original, self._modules.Module.eval

    def remove_hook(self, *_: Any, **__: Any) -> None:
        """It is needed for one call, and torch.compile must not find it."""
        if self._hook:
            self._hook.remove()
        self._hook = None

    def _called(self, module: Any, _: Any) -> None:
        if self._hooks.compiling():
            return
        if multiprocessing.current_process().daemon:  # a loader's worker
            self.remove_hook()
        elif next(module.parameters(), None) is not None and type(module) not in self._wrapped:  # and so no transform
            self._watch(module)
            self._hooks.tell("call_passed", module)

    def _evaluated(self, _: Any, module: Any) -> None:
        if not self._hooks.compiling() and next(module.children(), None) is not None:  # and so no frozen batch norm
            self._watch(module)

    def _watch(self, module: Any) -> None:
        self.remove_hook()
        if (
            self.watching
            and (kind := type(module)) not in self._wrapped
            and not multiprocessing.current_process().daemon
        ):
            self._wrapped[kind] = vars(kind).get("__call__")
            self._hooks.time(kind, "__call__", "call_began", "call_ended")

    def stop(self) -> None:
        self.remove_hook()
        if self.watching and self._modules.Module.eval is self._eval[1]:
            self._modules.Module.eval = self._eval[0]
        self.watching = False
        while self._wrapped:
            kind, own = self._wrapped.popitem()
            setattr(kind, "__call__", own) if own else delattr(kind, "__call__")
