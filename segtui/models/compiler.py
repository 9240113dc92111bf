"""torch.compile for the parts of a model, with an account of what it did.

torch recompiles, and even gives up and runs a part uncompiled, without failing. Either makes a timing meaningless.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import time
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from segtui.errors import UnavailableError
from segtui.internals.torch import (
    build_error,
    compile_callbacks,
    compile_counters,
    default_compile_cache,
    map_tensors,
    recompile_limits_hit,
)
from segtui.models.toolchain import require_cpp_compiler

BACKEND = "inductor"
_WITHOUT_CUDA_GRAPHS = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def _require_toolchain(device: torch.device) -> None:
    """Fail now, and not minutes into a run."""
    require_cpp_compiler()
    if device.type == "cuda" and importlib.util.find_spec("triton") is None:
        raise UnavailableError(
            "torch.compile needs Triton on CUDA, and it is not installed.",
            "Install torch's own CUDA build, which includes it, or set compile=false.",
        )


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
    # The flag is a constant True in a compiled graph, and False whenever torch runs this Python instead.
    return function(*args, **kwargs), torch.compiler.is_compiling()


class Compiler:
    """Compiles parts, and watches for compilation while it is entered. With `mode` None it only watches.

    The mode "auto" is max-autotune on CUDA, and torch's default elsewhere.
    """

    def __init__(self, mode: str | None, device: torch.device, cache: Path | None = None) -> None:
        if mode == "auto":
            mode = "max-autotune" if device.type == "cuda" else "default"
        self.mode = mode
        self.cuda_graphs = device.type == "cuda" and mode in _WITHOUT_CUDA_GRAPHS
        self._tunes_when_run = device.type == "cuda"
        self._cache = cache
        self._running: str | None = None
        self._timing = False
        self._started = 0.0
        self._seconds = 0.0
        self._ran: dict[str, bool] = {}  # for each part called so far, whether it always ran compiled
        self._recompiled: list[str] = []
        self._callbacks = ExitStack()
        self._before = compile_counters()
        if mode is not None:
            _require_toolchain(device)

    def __enter__(self) -> Compiler:
        # torch writes its own default into the variable. Its build commands break on a path with a space.
        ours = self._cache and os.environ.get(_CACHE_VARIABLE, default_compile_cache()) == default_compile_cache()
        if self.mode is not None and ours and " " not in str(self._cache):
            os.environ[_CACHE_VARIABLE] = str(self._cache)
        self._callbacks.enter_context(compile_callbacks(self._on_start, self._on_end))
        return self

    def __exit__(self, *_: object) -> None:
        self._callbacks.close()

    def compile(
        self, name: str, owner: object, method: str = "forward", *, varies: bool = False, dynamic: bool | None = None
    ) -> None:
        """Replace `owner.method` with its compiled form. Compiling a whole model would reach only its `forward`.

        A part whose size `varies` from frame to frame gets no CUDA graph, because each size would record its own.
        `dynamic` is torch's: one graph for all sizes from the start.
        """
        if self.mode is None:
            return
        function = getattr(owner, method)
        # torch counts recompiles, and learns which sizes vary, for each code object. So each part gets its own.
        label = f"{name}_{method}".replace(" ", "_")
        entry = types.FunctionType(_call.__code__.replace(co_name=label, co_qualname=label), globals())
        mode = _WITHOUT_CUDA_GRAPHS.get(self.mode, self.mode) if varies else self.mode
        compiled = torch.compile(entry, backend=BACKEND, mode=None if mode == "default" else mode, dynamic=dynamic)

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            self._running, limits_hit = name, recompile_limits_hit()
            began, seconds_before = time.perf_counter(), self._seconds
            if self.cuda_graphs:
                torch.compiler.cudagraph_mark_step_begin()
            try:
                outputs, was_compiled = compiled(function, *args, **kwargs)
            except Exception as error:
                if (cause := build_error(error)) is None:
                    raise
                if isinstance(cause, (MemoryError, torch.OutOfMemoryError)):
                    raise cause from None
                raise _failure(name, cause) from error
            finally:
                self._running = None
            if self._tunes_when_run and self._seconds > seconds_before:
                # Triton kernels are tuned as they first run, after torch has said that compiling is over.
                self._seconds = seconds_before + time.perf_counter() - began
            # After a graph break torch may give up on only a piece of a part, which the flag does not show.
            self._ran[name] = self._ran.get(name, True) and was_compiled and recompile_limits_hit() == limits_hit
            # A CUDA graph writes its next outputs over these.
            return map_tensors(torch.clone, outputs) if self.cuda_graphs else outputs

        setattr(owner, method, run)

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Any compilation inside this block, or recording of a CUDA graph, counts as a recompile."""
        self._timing = True
        try:
            yield
        finally:
            self._timing = False

    def account(self) -> dict[str, Any]:
        """What happened so far, for a result. What does not apply to an uncompiled run is None."""
        since = {name: count - self._before[name] for name, count in compile_counters().items()}
        enabled = self.mode is not None
        cache = None
        if since["cache_hits"] or since["cache_misses"]:
            cache = "warm" if not since["cache_misses"] else "partly warm" if since["cache_hits"] else "cold"
        return {
            "enabled": enabled,
            "mode": self.mode,
            "seconds": self._seconds if enabled else None,
            "cache": cache,
            "graph_breaks": since["graph_breaks"] if enabled else None,
            "cuda_graphs_skipped": since["cuda_graphs_skipped"] if self.cuda_graphs else None,
            "recompiles": len(self._recompiled),
            "recompiled": sorted(set(self._recompiled)),
            "compiled": sorted(name for name, compiled in self._ran.items() if compiled),
            "fell_back": sorted(name for name, compiled in self._ran.items() if not compiled),
        }

    def _on_start(self, _: object) -> None:
        self._started = time.perf_counter()
        if self._timing:
            self._recompiled.append(self._running or "other code")

    def _on_end(self, _: object) -> None:
        self._seconds += time.perf_counter() - self._started


def _failure(name: str, error: BaseException) -> UnavailableError:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    reason = next((line for line in lines if "error:" in line), lines[0]).strip()[:300]
    advice = (
        "Install Python's headers (`apt install python3-dev`)" if "Python.h" in reason else "Try another compile_mode"
    )
    return UnavailableError(f"torch.compile could not build the {name}: {reason}", f"{advice}, or set compile=false.")
