"""Logs in the shapes that libraries and launchers give them, and the cause that each must get."""

import subprocess
import sys
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.record.events.writer import EventWriter
from segtui.record.state.attempt import Cause
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import create_run
from segtui.record.storage.output import clean
from segtui.record.storage.spec import Spec
from segtui.supervise.cause.diagnosis import Evidence, diagnose
from tests.runs import ended, start_command

STEPS = [f"iter {step} loss 0.5" for step in range(9)]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."
RESET = "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:525] Read error: Connection reset by peer"
TIMEOUT = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4, OpType=BROADCAST) ran for 1800 ms"
ASSERT = "Loss.cu:9: nll_loss_forward: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0 && t < n_classes` failed."
FROM = "The above exception was the direct cause of the following exception:"
DURING = "During handling of the above exception, another exception occurred:"
BUS = "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm)."
VANISHED = "RuntimeError: DataLoader worker (pid(s) 8, 9) exited unexpectedly"


def raised(*error, inside="main"):
    return ["Traceback (most recent call last):", f'  File "net.py", line 7, in {inside}', "    work()", *error]


def of(rank, lines, label="[rank{}]: "):
    return [label.format(rank) + line for line in lines]


def aborted(rank, what):
    return [f"[rank{rank}]:[E ProcessGroupNCCL.cpp:5] [Rank {rank}] {what}", f"  what():  [Rank {rank}] {what}"]


def torchrun(root, *others, traceback=("<N/A>",)):
    def entry(rank, code):
        fields = [f"rank      : {rank} (local_rank: {rank % 4})", f"exitcode  : {code} (pid: 10{rank})"]
        fields += ["error_file: <N/A>", f"traceback : {traceback[0]}", *traceback[1:]]
        return ["[0]:", *(f"  {field}" for field in fields)]

    return [
        f"E0101 00:00:00.0 9 api.py:8] failed (exitcode: {root[1]}) local_rank: {root[0] % 4} (pid: 10{root[0]})",
        *raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"),
        *["=" * 30, "net.py FAILED", "Failures:", *(line for other in others for line in entry(*other))],
        *["-" * 30, "Root Cause (first observed failure):", *entry(*root), "=" * 30],
    ]


def cause(*parts, code=1, **surroundings):
    return diagnose(Evidence(code, [*STEPS, *(line for part in parts for line in part)], **surroundings)).cause


RANKS = {
    "the launcher names the rank that only lost its peer": (
        [of(0, raised(RESET)), of(5, raised(OOM)), torchrun((0, 1), (5, -15))],
        ("gpu-oom", f"Rank 5: {OOM}"),
    ),
    "tracebacks interleave": (
        [*zip(of(2, raised("KeyError: 'x'")), of(0, raised(RESET)), strict=True), torchrun((0, 1), (2, 1))],
        ("exception", "Rank 2: KeyError: 'x'"),
    ),
    "tracebacks with no labels interleave": (
        [*zip(raised(RESET), raised(OOM), strict=True), torchrun((0, 1), (1, 1))],
        ("gpu-oom", OOM),
    ),
    "a traceback starts on a bar's line": (
        [[" 50%|# | 1/2 [00:01<00:01, 1it/s][rank1]: Traceback (most recent call last):"], of(1, raised(OOM)[1:])],
        ("gpu-oom", f"Rank 1: {OOM}"),
    ),
    "a rank crashes in silence": (
        [of(0, raised(RESET)), torchrun((0, 1), (1, -11))],
        ("signal", "Rank 1: It was killed by SIGSEGV."),
    ),
    "a rank exits in silence": (
        [of(0, raised(RESET)), torchrun((1, 3), (0, 1))],
        ("exit-code", "Rank 1: It exited with code 3."),
    ),
    "a rank crashes long after an error that was survived": (
        [raised(OOM), STEPS, torchrun((1, -11))],
        ("signal", "Rank 1: It was killed by SIGSEGV."),
    ),
    "a rank raises and then aborts": (
        [of(1, raised(OOM)), of(0, raised(RESET)), torchrun((1, -6), (0, 1))],
        ("gpu-oom", f"Rank 1: {OOM}"),
    ),
    "the others time out on a rank that raised": (
        [of(3, raised(OOM)), STEPS, aborted(0, TIMEOUT), torchrun((0, -6), (3, -15))],
        ("gpu-oom", f"Rank 3: {OOM}"),
    ),
    "all time out, and the launcher must kill one": (
        [aborted(1, TIMEOUT), ["W0101 Unable to shutdown process 100 via 15"], torchrun((1, -6), (0, -9), (2, -6))],
        ("exception", f"Rank 1: {TIMEOUT}"),
    ),
    "an earlier round was restarted": (
        [of(0, raised(OOM)), torchrun((0, 1))[:1], STEPS, of(1, raised("OSError: gone")), torchrun((1, 1))],
        ("exception", "Rank 1: OSError: gone"),
    ),
    "only the launcher's table has the traceback": (
        [torchrun((1, 1), traceback=raised(OOM))],
        ("gpu-oom", f"Rank 1: {OOM}"),
    ),
    "the failed rank is on another node": ([of(4, raised(RESET)), torchrun((4, 1))], ("rank-lost", f"Rank 4: {RESET}")),
    "spawn passes on an exception": (
        [
            raised("torch.multiprocessing.spawn.ProcessRaisedException:"),
            ["-- Process 1 terminated with the following error:", *raised(OOM)],
        ],
        ("gpu-oom", f"Rank 1: {OOM}"),
    ),
    "spawn reports a signal": (
        [raised("torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGSEGV")],
        ("signal", "Rank 2: It was killed by SIGSEGV."),
    ),
    "srun labels its tasks": (
        [
            of(0, raised(RESET), " {}: "),
            ["srun: error: n2: task 1: Segmentation fault (core dumped)"],
            ["srun: error: n1: task 0: Exited with exit code 1"],
        ],
        ("signal", "Rank 1: It was killed by SIGSEGV."),
    ),
    "a loader worker of a rank raises": (
        [
            of(1, raised("OSError: Caught OSError in DataLoader worker process 2.")),
            of(1, ["Original Traceback (most recent call last):", *raised("OSError: image file is truncated")[1:]]),
            torchrun((1, 1)),
        ],
        ("exception", "Rank 1: Loader worker 2: OSError: image file is truncated"),
    ),
}


@pytest.mark.parametrize(("parts", "expected"), RANKS.values(), ids=RANKS)
def test_the_rank_that_failed_first_is_named(parts, expected):
    found = cause(*parts)
    assert (found.kind, found.message) == expected


def test_lightning_kills_itself_when_a_rank_fails():
    said = "[rank: 1] Child process with PID 5 terminated with code 1. Forcefully terminating all other processes"
    assert cause(of(1, raised(OOM)), [said], code=-9).message == f"Rank 1: {OOM}"


ADVICE = {
    "labels on a GPU": (
        [[ASSERT] * 3000, raised("RuntimeError: CUDA error: device-side assert triggered")],
        ("exception", "n_classes", "ignore_index=255"),
    ),
    "labels behind a library's error": (
        [[ASSERT], raised("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")],
        ("exception", "CUDNN_STATUS", "ignore_index=255"),
    ),
    "labels on a CPU": ([raised("IndexError: Target 255 is out of bounds.")], ("exception", "255", "ignore_index")),
    "a driver that is too old, in a warning": (
        [
            ["UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040)."],
            raised("RuntimeError: Attempting to deserialize object on a CUDA device"),
        ],
        ("exception", "too old", "update the driver"),
    ),
    "a driver's warning and another error": (
        [["UserWarning: The NVIDIA driver on your system is too old"], raised("KeyError: 'x'")],
        ("exception", "KeyError", "traceback"),
    ),
    "a driver updated under a running kernel": (
        [raised("RuntimeError: Error 803: system has unsupported display driver / cuda driver combination")],
        ("exception", "803", "Reboot"),
    ),
    "gloo's time-out": (
        [raised("RuntimeError: [gloo/unbound_buffer.cc:81] Timed out waiting 9000ms for recv operation to complete")],
        ("exception", "Timed out", "out of step"),
    ),
    "a bus error before a vaguer one": ([[BUS], STEPS[:4], raised(VANISHED)], ("shm-full", "bus error", "/dev/shm")),
    "a worker that dies as it hands over a batch": (
        [raised("EOFError", inside="rebuild_storage_fd")],
        ("worker-died", "killed", "RAM"),
    ),
    "a worker whose death cuts the traceback short": (
        [raised()[:2], ["object refcount : 2", "object type name: ConnectionResetError", "lost sys.stderr"]],
        ("worker-died", "killed", "RAM"),
    ),
    "a worker's death on the same line as the source before it": (
        [
            raised(inside="rebuild_storage_fd"),
            ['  File "connection.py", line 395, in _recv'],
            ["    chunk = read(handle, remaining)ConnectionResetError: [Errno 104] Connection reset by peer"],
        ],
        ("worker-died", "killed", "RAM"),
    ),
    "an exception on the same line as the carets": (
        [raised("    ^^^^^^KeyError: 'mask'")],
        ("exception", "KeyError: 'mask'", "traceback"),
    ),
    "source that names an exception": (
        [raised('    raise errors[0].KeyError("IndexError: no") from OSError', "ValueError: bad sample")],
        ("exception", "ValueError: bad sample", "traceback"),
    ),
    "a file that ends early": ([raised("EOFError: Ran out of input")], ("exception", "EOFError", "traceback")),
    "a worker that crashes": (
        [raised("RuntimeError: DataLoader worker (pid 8) is killed by signal: Aborted."), [FROM], raised(VANISHED)],
        ("worker-died", "Aborted", "num_workers=0"),
    ),
    "memory behind a wrapper's error": (
        [raised(OOM), [DURING], raised("RuntimeError: the trial failed")],
        ("gpu-oom", "out of memory", "smaller batch"),
    ),
    "any other chain": (
        [raised("KeyError: 'mask'"), [FROM], raised("ValueError: bad sample")],
        ("exception", "ValueError: bad sample (which followed from KeyError: 'mask')", "traceback"),
    ),
    "a message of several lines": (
        [
            raised(
                "tensorflow.errors.ResourceExhaustedError: 2 root errors", "  (0) OOM when allocating tensor on GPU:0"
            )
        ],
        ("gpu-oom", "OOM when allocating", "smaller batch"),
    ),
    "a summary printed at exit": (
        [raised(OOM), ["wandb: Run summary"] * 50],
        ("gpu-oom", "out of memory", "smaller batch"),
    ),
    "a NaN that is raised": ([raised("ValueError: NaN detected in loss")], ("non-finite-loss", "NaN", "learning rate")),
    "a NaN and an exit": ([["Loss is nan, stopping training"]], ("non-finite-loss", "nan", "learning rate")),
    "a question to nobody": ([raised("EOFError: EOF when reading a line")], ("exception", "EOF", "input()")),
}


@pytest.mark.parametrize(("parts", "expected"), ADVICE.values(), ids=ADVICE)
def test_a_common_death_gets_its_own_advice(parts, expected):
    found, (kind, message, advice) = cause(*parts), expected
    assert found.kind == kind
    assert message in found.message
    assert advice in found.advice


def test_the_kernels_counter_convicts_beside_a_rank_or_worker_that_was_killed():
    rank = cause(of(0, raised(RESET)), torchrun((1, -9)), oom_kills=1)
    assert (rank.kind, rank.message[:7]) == ("oom-kill", "Rank 1:")
    assert "a loader worker" in cause(raised(VANISHED), oom_kills=1).message


def test_of_ranks_with_their_own_supervisors_the_first_to_fail_gives_the_cause():
    folder = create_run(Spec("command", ranks=3))
    for rank, t, kind in ((0, 1, "rank-lost"), (1, 3, "exception"), (2, 2, "gpu-oom")):
        writer = EventWriter(folder.claim_attempt(rank).events)
        writer.emit("end", t=t, status="failed", cause=asdict(Cause(kind, "why")))
        writer.close()
    assert read_run(folder).cause == Cause("gpu-oom", "Rank 2: why")


PIECES = sorted({line for parts, _ in (*RANKS.values(), *ADVICE.values()) for part in parts for line in part})


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=9), max_size=25), st.sampled_from([1, 2, -6, -9, 139]))
def test_any_jumble_of_lines_gets_a_cause(lines, code):
    found = diagnose(Evidence(code, lines)).cause
    assert found.message
    assert found.advice


# How torch reports a worker's death depends on a race, so each kind is run several times, from one import of torch.
DYING_WORKERS = """
import gc, os, sys, torch
gc.freeze()
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 99
    def __getitem__(self, index):
        return os.kill(os.getpid(), number) if index == 6 else torch.ones(2)
for number in (7, 9):
    for attempt in range(10):
        if not os.fork():
            os.dup2(os.open(f"{number}-{attempt}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
            sys.exit(list(torch.utils.data.DataLoader(Samples(), num_workers=1)))
        os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and SIGBUS as 7")
def test_a_real_loader_workers_death_is_explained_every_time(tmp_path):
    subprocess.run([sys.executable, "-c", DYING_WORKERS], cwd=tmp_path, check=True)
    for number, kind in ((7, "shm-full"), (9, "worker-died")):
        logs = [clean(log.read_text()).splitlines() for log in tmp_path.glob(f"{number}-*.log")]
        assert [cause(lines).kind for lines in logs] == [kind] * 10


def test_a_real_rank_that_crashes_is_named(tmp_path):
    (tmp_path / "ranks.py").write_text(
        "import os, torch, torch.distributed as ranks\n"
        "ranks.init_process_group('gloo'); ranks.barrier()\n"
        "os.kill(os.getpid(), 11) if ranks.get_rank() else ranks.all_reduce(torch.ones(1))\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    state = ended(start_command(*launcher, "--nproc-per-node", 2, tmp_path / "ranks.py"), 300)
    assert (state.cause.kind, state.cause.message) == ("signal", "Rank 1: It was killed by SIGSEGV.")


GONE = "RuntimeError: One or more background workers are no longer alive. Exiting."


@pytest.mark.parametrize(
    ("worker", "kind", "message"),
    [
        (
            raised("ValueError: case_17 is empty", inside="producer"),
            "exception",
            "A worker: ValueError: case_17 is empty",
        ),
        (raised("MemoryError", inside="_worker_loop"), "ram-exhausted", "A worker: MemoryError"),
        (raised("KeyError: 'a handled one'"), "worker-died", GONE),
    ],
)
def test_a_workers_own_error_is_the_cause_of_its_absence(worker, kind, message):
    lines = [*STEPS, *worker, *STEPS, "Exception in thread Thread-1:", *raised(GONE), *raised(GONE)]
    cause = diagnose(Evidence(1, lines)).cause
    assert (cause.kind, cause.message) == (kind, message)
