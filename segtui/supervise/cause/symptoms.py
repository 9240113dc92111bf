"""Deaths that are known by their words, each with its advice."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from segtui.errors import CauseKind
from segtui.supervise.cause.tracebacks import Error


class Blame(IntEnum):
    """How much an error says about who is at fault. Of the errors of several ranks, the lowest is the cause."""

    OWN = 0
    WAITED = 1  # for another rank, which may have left an error of its own
    ECHO = 2  # it only noticed that another process had gone


@dataclass(frozen=True)
class Symptom:
    pattern: str
    advice: str
    kind: CauseKind = "exception"
    explains: str = ""  # vaguer errors that it is the cause of, when it was printed on some other line
    blame: Blame = Blame.OWN

    def found_in(self, lines: Iterable[str]) -> str | None:
        return next(filter(re.compile(self.pattern).search, lines), None)


_WORKER_GONE = r"DataLoader worker|Pin memory thread exited"
_KERNEL_FAILED = r"device-side assert\b|CUDA error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error"
_NO_CUDA = r"(?i)cuda|\bGPU|NCCL"

GPU_OOM = Symptom(
    r"(?:CUDA|HIP|XPU|MPS backend) (?:error: )?out of memory|(?:CUBLAS|CUDNN|CUSOLVER)_STATUS_ALLOC_FAILED"
    r"|torch\.(?:cuda\.)?OutOfMemory|CUDA_ERROR_OUT_OF_MEMORY|Cuda failure.{0,8}out of memory|cupy\S*OutOfMemoryError"
    r"|OOM when allocating tensor.*GPU|ResourceExhaustedError.*GPU|RESOURCE_EXHAUSTED: Out of memory",
    "Use a smaller batch or bf16, and check that nobody else holds the GPU. "
    "`segtui probe` finds the largest batch that fits.",
    kind="gpu-oom",
    explains=r"ResourceExhaustedError|Pin memory thread exited|unhandled cuda error",
)
SHM_FULL = Symptom(
    r"insufficient shared memory|out of shared memory|unable to (?:write to|resize) file </torch_"
    r"|unable to allocate shared memory|No space left.*(?:/dev/shm|/psm_|/torch_\d)|/dev/shm.*No space left"
    r"|DataLoader worker .* killed by signal: Bus error|Error while creating shared memory segment",
    "Use fewer loader workers or less prefetching, or enlarge /dev/shm (docker run --shm-size=8g).",
    kind="shm-full",
    explains=rf"{_WORKER_GONE}|unhandled system error",
)
DISK_FULL = Symptom(
    r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing file",
    "Free some space, or write checkpoints and outputs to another disk.",
    kind="disk-full",
)
NON_FINITE = Symptom(
    r"(?i)\bloss(?:es)?\b.{0,30}\b(?:is|are|was|became|becomes?) (?:nan|inf|infinite|not finite|non-finite)\b"
    r"|\b(?:nan|inf|non-finite)\b(?: or \w+)? (?:\w+ ){0,3}loss\b|returned nan values|gradients? .{0,60}is non-finite",
    "Lower the learning rate, use bf16 or fp32 rather than fp16, and look for bad samples.",
    kind="non-finite-loss",
)
WORKER_KILLED = Symptom(
    r"DataLoader worker .* killed by signal: Killed",
    "A worker that is killed has most often run out of RAM. Use fewer loader workers, less prefetching or a smaller "
    "batch, or ask for more RAM. `dmesg` shows whether the kernel killed it.",
    kind="worker-died",
    explains=_WORKER_GONE,
)
WORKERS_GONE = Symptom(
    r"(?i)\bworkers?\b.{0,40}\b(?:no longer alive|died|(?:is|are) dead)|abort_event was set|BrokenProcessPool"
    r"|DataLoader worker .*exited unexpectedly",
    "A worker that dies without a traceback has most often run out of RAM. Use fewer workers, or ask for more RAM.",
    kind="worker-died",
)
PEER_LOST = Symptom(
    r"(?i:gloo|nccl|c10d|DistNetworkError|DistBackendError).*(?:Connection (?:closed|reset)|Broken pipe|aborted"
    r"|remote process exit|[Ff]ailed to recv)|Connection closed by peer|SignalException: Process \d+ got signal",
    "It lost its connection to another rank, which ended first. Read that rank's output, which may be on another node.",
    kind="rank-lost",
    blame=Blame.ECHO,
)

# Tried in order: running out of /dev/shm is also "No space left on device".
SYMPTOMS = (
    GPU_OOM,
    SHM_FULL,
    DISK_FULL,
    Symptom(
        r"\b\w*MemoryError|DefaultCPUAllocator: (?:can't allocate|not enough)|Cannot allocate memory|std::bad_alloc"
        r"|OOM when allocating tensor.*CPU",
        "One allocation was refused. Use a smaller batch or input, or a machine with more RAM.",
        kind="ram-exhausted",
    ),
    NON_FINITE,
    Symptom(
        r"(?:t|cur_target) >= 0 && (?:t|cur_target) < n_classes|Target -?\d+ is out of bounds"
        r"|Class values must be (?:smaller than num_classes|non-negative)|label value of -?\d+ which is outside"
        r"|RuntimeError: index 255 is out of bounds",
        "A label lies outside 0..classes-1. Masks often mark pixels to ignore with 255: give the loss "
        "ignore_index=255, or map the labels to 0..classes-1. `segtui check-data` lists the values in your masks.",
        explains=_KERNEL_FAILED,
    ),
    Symptom(
        r"Assertion.*(?:index out of bounds|srcIndex < srcSelectDimSize)",
        "An index on the GPU is out of range. In a one-hot or Dice loss that is a label outside 0..classes-1, such as "
        "255. Run it on the CPU to see the line and the value.",
        explains=_KERNEL_FAILED,
    ),
    Symptom(
        r"(?:input|target)_val >= zero && (?:input|target)_val <= one|all elements of \w+ should be between 0 and 1",
        "Binary cross-entropy got a value outside 0..1, or NaN. Divide 0/255 masks by 255, and give logits to "
        "BCEWithLogitsLoss.",
        explains=_KERNEL_FAILED,
    ),
    Symptom(
        r"device-side assert\b",  # every CUDA error ends in a hint about "device-side assertions"
        "The usual cause is a label outside 0..classes-1, such as 255 without ignore_index. The traceback may point "
        "at a later call: run it on the CPU, or with CUDA_LAUNCH_BLOCKING=1, to see the real line.",
    ),
    Symptom(
        r"CUDA error: (?:an illegal memory access|misaligned address|unspecified launch failure)",
        "A GPU kernel crashed. The traceback may point at a later call: run it with CUDA_LAUNCH_BLOCKING=1 to see "
        "the real line.",
    ),
    Symptom(
        r"invalid device ordinal|Duplicate GPU detected",
        "It asked for a GPU that it does not have, or two ranks took the same one. Start one process for each GPU in "
        "CUDA_VISIBLE_DEVICES, and have each call torch.cuda.set_device with its local rank.",
    ),
    Symptom(
        r"server socket has failed to listen",
        "The port on which its ranks meet is taken, most often by another job. Choose another with --master-port or "
        "MASTER_PORT, or use `torchrun --standalone`.",
    ),
    Symptom(
        r"Driver/library version mismatch|unsupported display driver / cuda driver combination"
        r"|forward compatibility was attempted",
        "The NVIDIA driver's libraries do not match its kernel module, as after an update. Reboot the machine; in a "
        "container, use the host's driver libraries.",
        explains=_NO_CUDA,
    ),
    Symptom(
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient|unsupported toolchain",
        "The NVIDIA driver is older than this build of torch needs. `nvidia-smi` shows the newest CUDA that it "
        "supports: install a torch built for that version, or update the driver.",
        explains=_NO_CUDA,
    ),
    Symptom(
        r"no kernel image is available|is not compatible with the current PyTorch installation",
        "This build of torch has no kernels for this GPU, whatever the driver. Install one whose "
        "`torch.cuda.get_arch_list()` covers the GPU's compute capability.",
    ),
    Symptom(
        r"Found no NVIDIA driver|No CUDA GPUs are available|Torch not compiled with CUDA",
        "torch finds no GPU. Check the driver with `nvidia-smi`, that torch is a CUDA build, and that the job was "
        "given a GPU (CUDA_VISIBLE_DEVICES, docker run --gpus all).",
    ),
    Symptom(
        r"Too many open files|received 0 items of ancdata",
        "Each batch from a loader worker holds a file descriptor for as long as it is kept. Keep copies (`.clone()`) "
        "and not the batches, use fewer workers, or raise `ulimit -n`.",
        explains=_WORKER_GONE,
    ),
    WORKER_KILLED,
    Symptom(
        r"DataLoader worker .* killed by signal: (?!Terminated|Interrupt)|Unexpected .{1,30} encountered in worker",
        "Native code crashed in a loader worker, often on one bad file. Run it with no workers (num_workers=0) and "
        "PYTHONFAULTHANDLER=1 to see where.",
        kind="worker-died",
        explains=_WORKER_GONE,
    ),
    Symptom(
        r"DataLoader worker .* killed by signal",
        "Something asked its loader workers to end: a launcher after another rank failed, a scheduler or a person.",
        kind="worker-died",
        explains=_WORKER_GONE,
        blame=Blame.ECHO,
    ),
    Symptom(r"DataLoader worker .*exited unexpectedly", WORKER_KILLED.advice, kind="worker-died"),
    WORKERS_GONE,
    Symptom(
        r"collective operation timeout|Timed out waiting \d+ms for (?:send|recv)|failed to pass monitoredBarrier"
        r"|watchdog got stuck|NCCL.*[Tt]imeout at rank|DistStoreError.*(?:[Tt]imed out|[Tt]imeout)",
        "It waited for another rank that hung or fell out of step, so the rank that reports this is rarely the one at "
        "fault. Check that all ranks make the same collective calls: the same number of batches, and no long "
        "validation or saving on one rank alone. While it hangs, `segtui stack` shows where each rank is.",
        blame=Blame.WAITED,
    ),
    PEER_LOST,
)

_BROKEN_CONNECTION = re.compile(r"(?:EOF|Connection\w*|BrokenPipe|FileNotFound)Error\b")
WORKER_VANISHED = "A DataLoader worker exited unexpectedly, most likely killed, as it handed over a batch."


def _lost_its_worker(error: Error) -> bool:
    """A batch is fetched from its worker over a socket, so a worker's death may show only as a broken connection.

    torch's report of the death comes from a signal handler. That may be too late, or cut the traceback short.
    """
    fetching = error.interrupted or any("in rebuild_storage_fd" in frame for frame in error.frames)
    return fetching and bool(_BROKEN_CONNECTION.match(error.text))


def recognise(error: Error, output: Sequence[str] = ()) -> tuple[Symptom, str] | None:
    """The symptom of an error, or of one that led to it, and the line that shows it."""
    said = [line for link in error.chain for line in (link.text, *link.detail)]
    said += [WORKER_VANISHED] if any(map(_lost_its_worker, error.chain)) else []
    for symptom in SYMPTOMS:
        vague = symptom.explains and any(re.search(symptom.explains, line) for line in said)
        if line := symptom.found_in(said) or (vague and symptom.found_in(reversed(output))):
            return symptom, line
    return None


def blame(error: Error) -> Blame:
    if error.text.startswith("KeyboardInterrupt"):
        return Blame.ECHO
    known = recognise(error)
    return known[0].blame if known else Blame.OWN
