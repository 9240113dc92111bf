"""What we need of torch that it has no public way to do.

The compiler's modules take seconds to import, so only the functions that need them do.
"""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.data import DataLoader
from torch.utils.data._utils import worker
from torch.utils.data.dataloader import _BaseDataLoaderIter

DataLoaderIterator = _BaseDataLoaderIter  # its `__next__` is where a loop waits for any DataLoader


def map_tensors(function: Callable[[torch.Tensor], Any], nested: Any) -> Any:
    """`nested`, with `function` applied to each tensor in its tuples, lists and dicts."""
    return _pytree.tree_map_only(torch.Tensor, function, nested)


def leaves(nested: Any) -> list[Any]:
    return _pytree.tree_leaves(nested)


def each_of(operation: str, tensors: list[Any], *arguments: Any, **options: Any) -> None:
    """An operation such as `mul_` on all of some tensors in one call, as torch's optimisers do it."""
    getattr(torch, f"_foreach_{operation}")(tensors, *arguments, **options)


def cpu_computes_in(dtype: torch.dtype) -> bool:
    """Whether this CPU has instructions for bfloat16 or float16 that torch uses."""
    if dtype == torch.bfloat16 and platform.machine() == "x86_64":
        return torch.cpu._is_avx512_bf16_supported()  # oneDNN would emulate it on any AVX-512
    name = "bf16" if dtype == torch.bfloat16 else "fp16"
    return torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()


def cpu_has_int8() -> bool:
    """Whether `int8_product` works here, and is quicker than fp32."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def pack_int8(weights: torch.Tensor) -> torch.Tensor:
    """int8 [outputs, inputs], laid out for this processor."""
    return torch.ops.onednn.qlinear_prepack(weights, None)


def int8_product(values: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """float32 [..., outputs] for uint8 [..., inputs], in which 128 stands for 0. Each output has one of `scales`."""
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    return torch.ops.onednn.qlinear_pointwise(
        values, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def worker_numpy_seed(base_seed: int, worker_id: int) -> list[int]:
    """What DataLoader seeds NumPy with in that worker."""
    return worker._generate_state(base_seed, worker_id)


def set_worker_info(worker_id: int, num_workers: int, seed: int, dataset: Any) -> None:
    """Makes `get_worker_info()` answer in this process as it does in one of DataLoader's workers."""
    worker._worker_info = worker.WorkerInfo(id=worker_id, num_workers=num_workers, seed=seed, dataset=dataset)


def stop_persistent_workers(loader: DataLoader[Any]) -> None:
    """They would otherwise live until the loader is collected."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()
        loader._iterator = None


def mark_dynamic(tensor: torch.Tensor, dimension: int) -> None:
    """Tells the compiler that this size will vary, so that it need not compile again when it does."""
    from torch._dynamo import maybe_mark_dynamic

    maybe_mark_dynamic(tensor, dimension)


def default_compile_cache() -> str:
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    return default_cache_dir()


def compile_counters() -> dict[str, int]:
    """Totals for this process so far."""
    from torch._dynamo.utils import counters

    inductor = counters["inductor"]
    return {
        "graph_breaks": sum(counters["graph_break"].values()),
        "cache_hits": inductor["fxgraph_cache_hit"],
        "cache_misses": inductor["fxgraph_cache_miss"] + inductor["fxgraph_cache_bypass"],
        "cuda_graphs_skipped": inductor["cudagraph_skips"],
    }


def recompile_limits_hit() -> int:
    """How often torch has given up on compiling a piece of code, as it had been compiled too many times."""
    from torch._dynamo.utils import counters

    return sum(count for reason, count in counters["unimplemented"].items() if "recompile_limit" in reason)


@contextmanager
def compile_callbacks(on_start: Callable[[Any], None], on_end: Callable[[Any], None]) -> Iterator[None]:
    """Calls these around each compilation."""
    from torch._dynamo import callback_handler

    callback_handler.register_start_callback(on_start)
    callback_handler.register_end_callback(on_end)
    try:
        yield
    finally:
        callback_handler.remove_start_callback(on_start)
        callback_handler.remove_end_callback(on_end)


def build_error(error: BaseException) -> BaseException | None:
    """What the compiler's backend raised, if `error` says that it could not build a graph."""
    from torch._dynamo.exc import BackendCompilerFailed

    return error.inner_exception if isinstance(error, BackendCompilerFailed) else None
