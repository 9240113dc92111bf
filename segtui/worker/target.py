"""Load the function that a user names as `file.py:function`."""

from __future__ import annotations

import importlib.util
import inspect
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from segtui.errors import InputError, UnavailableError, did_you_mean


def load_function(target: str) -> Callable[..., Any]:
    """Import the file of `target`, which is the value of a `FunctionName` option, and return its function or class.

    The file's folder goes on `sys.path`, as it does for a script, so that the file can import its neighbours and
    spawned processes can unpickle its classes.
    """
    file, _, name = target.rpartition(":")
    path = Path(file)
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a Python file.", "Write it as file.py:function.")

    module = _import_file(path)
    if not hasattr(module, name):
        defined = _defined_in(module)
        listing = f"It defines: {', '.join(defined)}." if defined else "Define it at the top level of the file."
        raise InputError(f'{path} has no function "{name}".', did_you_mean(name, defined) or listing)
    found = getattr(module, name)
    if not callable(found):
        raise InputError(
            f'"{name}" in {path} is not a function but of type {type(found).__name__}.',
            "Name a function that returns it.",
        )
    return found


def check_signature(function: Callable[..., Any], arguments: Sequence[object], complaint: str, advice: str) -> None:
    """Refuse a function that can't take `arguments`. After the call, its TypeError would look like any other."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{complaint}: {error}.", advice) from None
    except ValueError:  # a built-in with no signature to check
        pass


def call_function(target: str) -> Any:
    """What the function named by `target` returns when it is called without arguments."""
    function = load_function(target)
    advice = "Name a function that takes none, and supplies them itself."
    check_signature(function, (), f"{target} can't be called without arguments", advice)
    return function()


def _defined_in(module: ModuleType) -> list[str]:
    return [
        name
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]


def _import_file(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    name = _module_name(path)
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, Exception | SystemExit):
            raise _explain(error, path) from error
        raise
    return module


def _module_name(path: Path) -> str:
    """The file's own name, which other processes can import, unless that would replace another module."""
    loaded = sys.modules.get(path.stem)
    if loaded is not None:
        origin = getattr(loaded, "__file__", None)
    else:
        spec = None if path.stem in sys.stdlib_module_names else PathFinder.find_spec(path.stem)
        origin = spec.origin if spec else None
    if origin and Path(origin) == path and "." not in path.stem:
        return path.stem
    return f"{re.sub(r'[^A-Za-z0-9]', '_', path.stem)}_{zlib.crc32(bytes(path)):08x}"


def _explain(error: Exception | SystemExit, path: Path) -> InputError | UnavailableError:
    if isinstance(error, SyntaxError):
        return InputError(f"{error.filename or path}, line {error.lineno}: {error.msg}.", "Mend the file.")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    if isinstance(error, ModuleNotFoundError):
        return UnavailableError(f"{where}: {error}.", "Install it in the environment that segtui runs in.")
    guard = 'Put what should run only as a script under `if __name__ == "__main__":`.'
    if isinstance(error, SystemExit):
        return InputError(f"{where}: the file exits while it is imported.", guard)
    return InputError(f"{where}: importing the file raised {type(error).__name__}: {error}.", guard)
