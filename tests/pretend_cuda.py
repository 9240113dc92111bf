"""Tensors that say that they are on cuda:0 and hold their values on the CPU, so that CUDA branches run in CI.

They take CUDA's autocast policy, refuse what a GPU refuses (mixed devices, `.numpy()`), and note each operation, and
each time that the host would have waited for the device. They say nothing of kernels, speed, memory, streams or graphs.
"""

import contextlib
import threading
import time
import traceback
from collections import Counter
from itertools import compress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# The size of their output, or their output itself, depends on the values.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2, aten.bincount}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
NO_WORK = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}  # as views do none


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=CUDA, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"Pretend({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    @staticmethod
    def __torch_dispatch__(func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} was given a pretend tensor outside pretend_cuda()")


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []  # where each happened
        self.operations = []  # the names of those that give the device work. One over a list of tensors counts once.
        self.host_bytes = 0  # that operations on the host have written, in its thread
        self.busy_s = 0.0  # the CPU time that its thread has spent on being the device

    def wait(self):
        if threading.current_thread() is not threading.main_thread():  # which holds up nothing
            return
        frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
        caller = next(frame for frame in reversed(frames) if "/torch/" not in frame.filename)
        self.waits.append(f"{Path(caller.filename).name}:{caller.lineno}")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op, began = dict(kwargs or {}), func.overloadpacket, time.thread_time()
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        ours = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Pretend)}
        target, is_work = kwargs.get("device"), not (func.is_view or op in NO_WORK)
        to_cuda = bool(ours) if target is None else target.type == "cuda"
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if not ours and not to_cuda:
            result = func(*args, **kwargs)
            self.host_bytes += result.nbytes if is_work and isinstance(result, torch.Tensor) else 0
            return result
        on_host = [tensor for tensor in tensors if not isinstance(tensor, Pretend) and tensor.dim()]
        if op is aten._to_copy:
            waits = bool(ours) != to_cuda and not kwargs.get("non_blocking")
        elif op is aten.copy_:
            waits = args[0].is_cuda != args[1].is_cuda and not any(args[2:])
        elif op in INDEXING:
            if not args[0].is_cuda:
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            flags = any(index is not None and index.dtype == torch.bool for index in args[1])
            filled = op is not aten.index and len(args[1]) == 1 and args[2].numel() == 1 and not args[2].is_cuda
            waits = bool(on_host) or (flags and not filled)  # one number under a mask becomes masked_fill_
        elif on_host and ours:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} found cuda:0 and cpu")
        else:
            waits = op in WAITING or (func is aten.repeat_interleave.Tensor and "output_size" not in kwargs)
        if waits:
            self.wait()
        if target is not None:
            kwargs["device"] = CPU
        held_args, held_kwargs = tree_map_only(Pretend, lambda tensor: tensor.held, (args, kwargs))
        with torch.autocast("cpu", enabled=False):
            result = _computed(func, held_args, held_kwargs)
        self.operations += [op.__name__] if is_work else []
        if op is aten.copy_:
            self.busy_s += time.thread_time() - began
            return args[0]
        wrap = lambda held: ours[id(held)] if id(held) in ours and func._schema.is_mutable else Pretend(held)  # noqa: E731
        result = tree_map_only(torch.Tensor, wrap, result) if to_cuda else result
        self.busy_s += time.thread_time() - began
        return result


def _computed(func, args, kwargs):
    """A CPU without bf16 would convolve in it slowly, and give another layout than a GPU, which would cost copies."""
    if func.overloadpacket not in (aten.convolution, aten.convolution_backward) or args[0].dtype != torch.bfloat16:
        return func(*args, **kwargs)
    if len({one.dtype for one in tree_leaves(args) if isinstance(one, torch.Tensor)}) > 1:
        raise RuntimeError(f"{func} was given tensors of unlike types")
    result = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


class _Calls(TorchFunctionMode):
    """What torch does for a GPU before, or without, dispatching an operator."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)) is not None:
            return func(*args, **kwargs).to(device)
        if func is torch.Tensor.backward and args[0].is_cuda:
            return _backward(args[0])
        if func is torch.nn.functional.scaled_dot_product_attention and args and args[0].is_cuda:
            began, attended = time.thread_time(), _attention(func, args, kwargs)
            self._device.busy_s += time.thread_time() - began
            return attended
        return func(*args, **kwargs)


@torch.no_grad()
def _backward(loss):
    """torch's autograd engine needs the driver, so the nodes of its graph are called by hand, in the same order."""
    senders, unseen = Counter(), [loss.grad_fn]
    while unseen:
        for node, _ in unseen.pop().next_functions:
            senders[node] += 1
            unseen += [node] if node is not None and senders[node] == 1 else []
    ready, received = [loss.grad_fn], {(loss.grad_fn, 0): torch.ones_like(loss)}
    while ready:
        node = ready.pop()
        gradients = [received.pop((node, slot), None) for slot in range(len(node._input_metadata))]
        if hasattr(node, "variable"):  # the engine, too, takes a gradient over without a copy if its layout fits
            [gradient], weight = gradients, node.variable
            fits = all(a == b or side == 1 for a, b, side in zip(gradient.stride(), weight.stride(), weight.shape))  # noqa: B905
            weight.grad = gradient if fits else torch.empty_like(weight).copy_(gradient)
            continue
        sent = getattr(node, "apply", node)(*gradients)
        sent, edges = sent if isinstance(sent, tuple) else [sent], node.next_functions
        if hasattr(node, "needs_input_grad"):  # a function in Python also answers for arguments that are no tensors
            sent, edges = compress(sent, node.needs_input_grad), [one for one in edges if one[0] is not None]
        for (later, slot), one in zip(edges, sent, strict=True):
            if later is None:
                continue
            if one is not None:
                wanted = later._input_metadata[slot]
                one = one.sum_to_size(wanted.shape).to(wanted.dtype)
                received[later, slot] = received[later, slot] + one if (later, slot) in received else one
            senders[later] -= 1
            ready += [] if senders[later] else [later]


def _attention(func, args, kwargs):
    """torch would ask the GPU which kernel it has."""
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.held.to(dtype) if dtype and x.is_floating_point() else x.held, (args, kwargs)
    )
    return Pretend(func(*args, **kwargs))


class Event:
    """Like a GPU that lags: it has happened only once the host has waited, or has asked a few times."""

    def __init__(self, device, enable_timing=False):
        self._device = device

    def record(self, stream=None):
        self._time, self._asked, self._waits = time.perf_counter(), 0, len(self._device.waits)

    def query(self):
        self._asked += 1
        return self._asked > 2 or len(self._device.waits) > self._waits

    def synchronize(self):
        if not self.query():
            self._device.wait()
            self._asked = 3

    def elapsed_time(self, later):
        assert self.query() and later.query(), "both events must have happened"
        return 1000 * (later._time - self._time)


@contextlib.contextmanager
def pretend_cuda(memory=80e9):
    """Inside the block `.to("cuda")` gives pretend tensors. It yields the device, whose `waits` lists the syncs."""
    device = Device()
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_device": 0,
        "current_stream": None,
        "device_count": 1,
        "set_device": None,
        "manual_seed_all": None,
        "mem_get_info": (memory, memory),
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(name="pretend", total_memory=memory, uuid="0"),
    }
    stubs = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    stubs |= {"synchronize": lambda *_: device.wait(), "Event": lambda **options: Event(device, **options)}
    torch._C._ensureCUDADeviceGuardSet()  # as torch's own fake tensors do
    with (
        mock.patch.multiple(torch.cuda, **stubs),
        mock.patch.object(torch.__future__, "get_overwrite_module_params_on_conversion", lambda: True),
        mock.patch.object(torch._C, "_InferenceMode", lambda mode: torch.set_grad_enabled(not mode)),
        mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        torch.backends.cudnn.flags(enabled=False),
        _Calls(device),
        device,
    ):
        yield device


def within(budget, waits, work):
    waits.clear()
    result = work()
    assert len(waits) <= budget, Counter(map(str, waits))
    return result
