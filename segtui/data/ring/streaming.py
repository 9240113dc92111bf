"""Copy a large sample into the ring with stores that go around the processor's cache.

An ordinary store first reads the line that it is about to replace. A slot has long left the cache by the time it is
reused, so that read is a third of a copy's memory traffic. glibc streams its stores only above a threshold near the
size of the L3 cache, which one sample seldom reaches, and torch, NumPy and their BLAS libraries did no better.
The loop is kept as machine code so that installing needs no compiler. Where it cannot run, the caller copies as usual.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import platform
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

STREAM_FROM_BYTES = 2**20  # a ring of smaller samples may well stay in the cache
LINE = 64

# copy(target: rdi, source: rsi, lines: rdx), for at least one line and an aligned target. Every x86-64 has SSE2.
_X86_64 = bytes.fromhex(
    "f3 0f 1e fa"  # endbr64
    "0f 18 96 00 10 00 00"  # line: prefetcht1 [rsi+4096]
    "f3 0f 6f 06"  # movdqu xmm0, [rsi]
    "f3 0f 6f 4e 10"  # movdqu xmm1, [rsi+16]
    "f3 0f 6f 56 20"  # movdqu xmm2, [rsi+32]
    "f3 0f 6f 5e 30"  # movdqu xmm3, [rsi+48]
    "66 0f e7 07"  # movntdq [rdi], xmm0
    "66 0f e7 4f 10"  # movntdq [rdi+16], xmm1
    "66 0f e7 57 20"  # movntdq [rdi+32], xmm2
    "66 0f e7 5f 30"  # movntdq [rdi+48], xmm3
    "48 83 c6 40"  # add rsi, 64
    "48 83 c7 40"  # add rdi, 64
    "48 ff ca"  # dec rdx
    "75 c6"  # jnz line
    "0f ae f8"  # sfence
    "c3"  # ret
)


def stream_copy(target: Any, source: Any) -> bool:
    """Copy between two tensors or two arrays of one shape and dtype. False means that nothing was done."""
    to, start = _address(target), _address(source)
    size = target.nbytes
    if to is None or start is None or source.nbytes != size or size < 2 * LINE or (copy_lines := _routine()) is None:
        return False
    head = -to % LINE
    lines, tail = divmod(size - head, LINE)
    ctypes.memmove(to, start, head)
    copy_lines(to + head, start + head, lines)
    ctypes.memmove(to + size - tail, start + size - tail, tail)
    return True


def _address(value: Any) -> int | None:
    """Where the values lie, if they are exactly the `nbytes` from there on."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data if value.flags.c_contiguous else None
    # A subclass may keep its values elsewhere, and a conjugate or negative view changes them as they are read.
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return None
    return (value.data_ptr() or None) if value.is_contiguous() and not (value.is_conj() or value.is_neg()) else None


@functools.cache
def _routine() -> Callable[[int, int, int], None] | None:
    if sys.platform != "linux" or platform.machine() != "x86_64" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return None
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.write(_X86_64)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    size = ctypes.c_size_t(mmap.PAGESIZE)
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), size, mmap.PROT_READ | mmap.PROT_EXEC) != 0:
        return None  # a policy such as SELinux's forbids executable memory
    routine: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(address)
    routine.page = page  # keeps the code mapped
    return routine
