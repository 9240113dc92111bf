"""Calls back once the job has itself imported a module. Until then, this is all of segtui that it loads."""

from __future__ import annotations

import atexit
import os
import sys
from time import monotonic

IMPORT_NOTE_S = 2.0
# By the job's module: ours, and its function that listens to that one. These need no torch.
LISTENERS = {
    "argparse": ("settings", "watch_argparse"),
    "hydra.core.hydra_config": ("settings", "watch_hydra"),
    "wandb": ("loggers", "watch_wandb"),
    "torch.utils.tensorboard.writer": ("loggers", "watch_writer"),
    "tensorboardX.writer": ("loggers", "watch_writer"),
}

TYPE_CHECKING = False  # importing typing would slow the start of every Python in the job
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


class ImportWatcher:
    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[Any], None]] = {}
        self._noted, self._modules = monotonic(), 0

    def _note_import(self) -> None:
        """On a slow file system imports last for minutes, and must not be taken for a leak or a stall."""
        if monotonic() - self._noted > IMPORT_NOTE_S and len(sys.modules) > self._modules:
            self._noted, self._modules = monotonic(), len(sys.modules)
            try:  # noqa: SIM105 (contextlib would be one more import in the job)
                os.utime(os.environ["SEGTUI_HOOKS"] + "/import")
            except (OSError, KeyError):
                pass

    def after(self, name: str, callback: Callable[[Any], None]) -> None:
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._waiting[name] = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        self._note_import()
        if name not in self._waiting:
            return None
        callback = self._waiting.pop(name)  # so that a finder which asks all the others does not come back here
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._waiting[name] = callback
        if spec and hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
            self._follow(spec.loader, name)
        return spec

    def _follow(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            try:
                execute(module)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if module.__name__ == name and name in self._waiting:
                loader.exec_module = execute
                self._waiting.pop(name)(module)

        loader.exec_module = exec_module


def note_ending(path: str) -> None:
    """A shell may hide Python's exit code. So it adds a line as it starts and, unless it is killed, as it ends."""
    pid = os.getpid()

    def note(moment: str) -> None:
        error = getattr(sys, "last_value", None)  # the exception that is ending the process, if one is
        try:
            if os.getpid() == pid:
                said = f"{type(error).__name__}: {error}"[:500] if error else ""
                scripts = [
                    word for place, word in enumerate(getattr(sys, "argv", ())) if not place or word[-3:] == ".py"
                ]
                with open(path, "a", encoding="utf-8") as file:  # noqa: PTH123
                    file.write(f"{(moment, said, scripts)!r}\n")
        except Exception:
            pass

    def noting(leave: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **keywords: Any) -> Any:
            note("ended")
            return leave(*arguments, **keywords)

        return noted

    note("started")
    atexit.register(note, "ended")
    for name in ("_exit", "execv", "execve"):  # these skip atexit
        setattr(os, name, noting(getattr(os, name)))


def listen(module: Any) -> None:
    ours, function = LISTENERS[module.__name__]
    try:
        if function != "watch_writer" or not os.access(os.environ["SEGTUI_HOOKS"] + "/tensorboard", os.F_OK):
            getattr(__import__(f"segtui.inject.{ours}", fromlist=[function]), function)(module)
    except Exception:  # the run then lacks what that module would have told it
        pass


def wait_for_torch() -> None:
    watcher, folder = ImportWatcher(), os.environ["SEGTUI_HOOKS"]

    def sign_in() -> None:
        os.close(os.open(f"{folder}/{os.getpid()}.started", os.O_CREAT, 0o600))

    if probed := os.access(f"{folder}/order", os.F_OK):  # the names are those of segtui.inject, which is not loaded yet
        sign_in()
        os.register_at_fork(after_in_child=sign_in)

    def hook(torch: Any) -> None:
        try:
            from segtui.inject.hooks import install

            install(torch, watcher.after)
        except Exception as error:
            print(f"segtui: the hooks are off in this process: {type(error).__name__}: {error}", file=sys.stderr)
            if probed:  # nothing would halt it
                sys.stderr.flush()
                os._exit(1)

    if "SEGTUI_IN_PYTHON" not in os.environ:  # a child's failure is for the Python that started it to handle
        os.environ["SEGTUI_IN_PYTHON"] = "1"
        note_ending(f"{folder}/pythons")
    sys.meta_path.insert(0, watcher)
    watcher.after("torch", hook)
    for name in () if probed else LISTENERS:
        watcher.after(name, listen)
    if probed:  # a script may open its log before it imports torch
        from segtui.inject.stand_ins import for_probe

        for_probe(folder)
