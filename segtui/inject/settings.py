"""Hands the settings that a script gets from argparse or Hydra to its supervisor.

They may hold secrets, so only their owner can read the file, and the supervisor deletes it as soon as it has.
"""

from __future__ import annotations

import os
import sys

from segtui.inject import FOLDER_VARIABLE, SETTINGS_SUFFIX
from segtui.inject.wrapping import overhear

MOST_SETTINGS, MOST_ITEMS, LONGEST_TEXT, DEEPEST, MOST_FILES = 1000, 64, 4096, 8, 100
# These parse the arguments of a launcher or of a library's helper, and not the script's.
NOT_THE_SCRIPTS = ("torch", "hydra", "wandb", "accelerate", "deepspeed", "multiprocessing", "pip", "debugpy", "absl")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_written = 0


def _plain(value: Any) -> Any:
    """Raises TypeError for an object whose text could differ between equal runs, such as a function."""
    if isinstance(value, sys.modules["enum"].Enum):
        return _plain(value.value)
    if value is None or isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value[:MOST_ITEMS]]
    if isinstance(value, (str, os.PathLike)) or type(value).__module__ == "torch":  # a device or a dtype
        return str(value)[:LONGEST_TEXT]
    raise TypeError


def _leaves(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if type(value).__name__ == "Namespace":
        value = vars(value)
    if isinstance(value, (list, tuple)) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items() if depth < DEEPEST else ():
            yield from _leaves(f"{name}.{key}" if name else str(key), item, depth + 1)
    else:
        try:
            yield name, _plain(value)
        except TypeError:
            return


def _send(settings: Any, own: bool) -> None:
    import json
    import time

    global _written
    _written += 1
    if _written > MOST_FILES:
        return
    values = dict(list(_leaves("", settings))[:MOST_SETTINGS])
    draft = f"{os.environ[FOLDER_VARIABLE]}/{time.time():.6f}-{os.getpid()}"
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump({"pid": os.getpid(), "own": own, "values": values}, file)
    os.replace(draft, draft + SETTINGS_SUFFIX)  # noqa: PTH105


def _parsed(result: tuple[Any, Any], *_: Any, **__: Any) -> None:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") == "argparse":
        if frame.f_code.co_name == "__call__":  # a subcommand, whose values its parent will have too
            return
        frame = frame.f_back
    module = getattr(frame.f_globals.get("__spec__"), "name", None) or frame.f_globals.get("__name__", "")
    file = frame.f_code.co_filename
    installed = "-packages/" in file
    standard = not installed and file.startswith(os.__file__[: -len("os.py")])
    if not standard and module.partition(".")[0] not in NOT_THE_SCRIPTS:
        _send(result[0], own=not installed)


def _composed(_: None, __: Any, config: Any) -> None:
    """Interpolations stay as they are written, since resolving one can run code or read a secret."""
    values = sys.modules["omegaconf"].OmegaConf.to_container(config, resolve=False)
    _send({name: value for name, value in values.items() if name != "hydra"}, own=True)


def watch_argparse(module: Any) -> None:
    overhear(getattr(module, "ArgumentParser", None), "parse_known_args", _parsed)


def watch_hydra(module: Any) -> None:
    overhear(module.HydraConfig, "set_config", _composed)
