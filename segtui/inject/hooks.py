"""Attaches an observer to torch, at the few places that every training loop passes through.

A training's modules are left alone: a global module hook would slow every layer, and change what torch.compile sees.
"""

from __future__ import annotations

import atexit
import functools
import multiprocessing.queues
import multiprocessing.util
import os
import queue
import sys
from collections.abc import Callable
from pathlib import Path
from threading import get_ident
from typing import Any

from segtui.inject import FOLDER_VARIABLE, ORDER_FILE
from segtui.inject.model_calls import ModelCalls, compiling_test
from segtui.inject.observer import TIMING, Observer
from segtui.inject.wrapping import hide_frame, overhear


class Hooks:
    def __init__(self, torch: Any, new_observer: Callable[[], Observer]) -> None:
        self._torch, self._new_observer = torch, new_observer
        self.observer: Observer | None = None
        # torch.compile traces through a hook, and must find nothing in it but the setting of one of these flags. It
        # repeats that after each run of the graph, so the next hook outside the graph learns what happened inside.
        self.compiled_step = self.compiled_scale = False
        # Until a script uses the compiler, and most never do, a hook need neither ask it nor switch it off.
        self.compiling: Callable[[], bool] = bool
        self._set_compiler: Callable[[Any], Any] | None = None
        self._entries: list[Any] = [self.tell, self._before_step, self._after_step]
        self._model_calls = ModelCalls(torch, self)

    def begin(self) -> None:
        """In this process, and again in each that multiprocessing forks from it."""
        if self.observer is None:
            self.observer = self._new_observer()
            self.observer.reporter.start()
        multiprocessing.util.Finalize(None, self._end, exitpriority=0)  # its children skip atexit

    def _end(self) -> None:
        if self.compiled_step:
            self.tell("asking")
        if self.observer:
            self.observer.close()

    def _begin_in_child(self) -> None:
        try:
            self.begin()
        except Exception:
            self.observer = None

    def _forget(self) -> None:
        if self.observer:
            self.observer.reporter.abandon()
        self.observer = None

    def tell(self, moment: str, subject: Any = None) -> bool:
        """Call a method of the observer, if this is the thread that trains. Nothing is ever raised into the job."""
        observer = self.observer
        if observer is None or observer.busy or TIMING in observer.reporter.off:
            return False
        set_compiler = self._set_compiler
        compiler = set_compiler and set_compiler(None)  # or, after a graph break, it would take up the observer too
        try:
            ours = observer.reporter.thread == get_ident()
            if not ours and not (moment in ("backward_began", "step_began") and observer.adopt_thread()):
                return False
            if self.compiled_scale:
                self.compiled_scale = False
                observer.scaling(None)
            if self.compiled_step:
                self.compiled_step = False
                observer.step_passed(moment != "backward_began")
            if self._model_calls.watching and moment in ("fetched", "backward_began"):
                self._model_calls.stop()
            getattr(observer, moment)(subject)
        except Exception as error:
            observer.reporter.fail(TIMING, error)
            return False
        finally:
            if set_compiler:
                set_compiler(compiler)
        return True

    def time(
        self,
        owner: Any,
        name: str,
        before: str,
        after: str,
        *,
        raised: dict[type[BaseException], str] | None = None,
        exclusive: bool = True,
    ) -> None:
        """Replace a function with one that tells the observer of its first argument, its result and all the others.

        `raised` has the moments that exceptions stand for. Nothing else is timed during an `exclusive` call.
        """
        original = getattr(owner, name)

        @functools.wraps(original)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            subject = arguments[0] if arguments else None
            observer = self.observer if not self.compiling() and self.tell(before, subject) else None
            if observer:
                observer.busy = exclusive
            try:
                result = original(*arguments, **keywords)
            except BaseException as error:
                if observer:
                    observer.busy = False
                    for kind, moment in (raised or {}).items():
                        if isinstance(error, kind):
                            self.tell(moment, subject)
                hide_frame(error)
                raise
            if observer:
                observer.busy = False
                self.tell(after, (subject, result, arguments, keywords))
            return result

        self._entries.append(timed)
        setattr(owner, name, timed)

    def time_loader(self, loader: type, iterator: type) -> None:
        """`__iter__` counts too, since it may start the workers."""
        self.time(loader, "__iter__", "asking", "opened")
        self.time(iterator, "__next__", "asking", "fetched", raised={StopIteration: "exhausted"})

    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not self.compiling():
            self.tell("step_began", optimizer)

    def _after_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if self.compiling():
            self.compiled_step = True
        else:
            self.tell("step_ended", optimizer)

    def _watch_scale(self, scaler: Any) -> None:
        original_scale = scaler.scale

        @functools.wraps(original_scale)
        def scale(own: Any, outputs: Any) -> Any:
            if self.compiling():
                self.compiled_scale = True
            else:
                self.tell("scaling", outputs)
            return original_scale(own, outputs)

        self._entries.append(scale)
        scaler.scale = scale

    def _watch_scaler(self, scaler: Any) -> None:
        self._watch_scale(scaler)
        original_step = scaler.step

        @functools.wraps(original_step)
        def step(own: Any, optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
            watched = not self.compiling() and self.tell("scaler_began")
            try:
                result = original_step(own, optimizer, *arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise
            if watched:
                self.tell("scaler_ended", optimizer)
            return result

        self._entries.append(step)
        scaler.step = step

    def _optimizer_made(self, _: None, optimizer: Any, *__: Any, **___: Any) -> None:
        if not self.compiling():
            self._model_calls.stop()
            self.tell("optimizer_made", optimizer)

    def _layer_reset(self, _: None, layer: Any) -> None:
        if not self.compiling():
            self.tell("layer_reset", layer)

    def _tensors_packed(self, *_: Any) -> None:
        if self.observer:
            self.observer.masks.packs_tensors = True

    def _compiler_used(self, switch: Callable[[Any], Any], *_: Any, **__: Any) -> None:
        self.compiling, self._set_compiler = compiling_test(self._torch), switch
        self._model_calls.compiling()

    def _hide_from_compiler(self, dynamo: Any) -> None:
        """Where a hook is called between two graphs, it is to run as it is and not be compiled by itself."""
        try:
            used = functools.partial(self._compiler_used, self._torch._C._dynamo.eval_frame.set_eval_frame)
            overhear(dynamo, "optimize", used)  # which torch.compile calls
            for entry in [*self._entries, hide_frame]:
                dynamo.eval_frame.skip_code(entry.__code__)
        except Exception as error:
            if self.observer:
                self.observer.reporter.fail(TIMING, error)

    def attach(self, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
        torch = self._torch
        self.begin()
        atexit.register(self._end)
        os.register_at_fork(after_in_child=self._forget)
        multiprocessing.util.register_after_fork(self, Hooks._begin_in_child)
        loaders = torch.utils.data.dataloader
        self.time_loader(loaders.DataLoader, loaders._BaseDataLoaderIter)
        # A loop takes its own workers' batches from a queue. Or it waits at one while another thread trains.
        for kind in (queue.Queue, multiprocessing.queues.Queue):
            self.time(
                kind, "get", "queue_asked", "queue_answered", raised={queue.Empty: "queue_answered"}, exclusive=False
            )
        self.time(torch.autograd, "backward", "backward_began", "backward_ended")
        self._watch_scaler(getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler)
        optimizers = sys.modules["torch.optim.optimizer"]
        if hasattr(optimizers, "register_optimizer_step_pre_hook"):  # before torch 2, backward passes are the steps
            optimizers.register_optimizer_step_pre_hook(self._before_step)
            optimizers.register_optimizer_step_post_hook(self._after_step)
        overhear(optimizers.Optimizer, "__init__", self._optimizer_made)
        for layer in (torch.nn.modules.conv._ConvNd, torch.nn.Linear):
            overhear(layer, "reset_parameters", self._layer_reset)
        if not hasattr(getattr(torch._C._autograd, "SavedTensor", None), "unpack_hook"):
            overhear(torch._C._autograd, "_push_saved_tensors_default_hooks", self._tensors_packed)
        after_import(
            "torch.distributed.fsdp.sharded_grad_scaler", lambda each: self._watch_scale(each.ShardedGradScaler)
        )
        self._model_calls.start()
        after_import("torch._dynamo", self._hide_from_compiler)


def install(torch: Any, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    folder = Path(os.environ[FOLDER_VARIABLE])
    new_observer: Callable[[], Observer] = functools.partial(Observer, torch, folder)
    if (folder / ORDER_FILE).exists():
        from segtui.inject.probe import prepare

        new_observer = prepare(torch, folder, after_import)
    Hooks(torch, new_observer).attach(after_import)
