import os
import shutil
import subprocess
import sys
import time

import pytest

from segtui.record.events.writer import EventWriter
from segtui.supervise.cause.diagnosis import Evidence, diagnose
from segtui.supervise.evidence import OOM_RECENT_S, EvidenceCollector
from segtui.system.memory import Cgroup
from tests.runs import ended, output, start_python, until

GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 3, in <module>', "    step()"]


@pytest.mark.parametrize(
    ("code", "kind", "message", "exit_code"),
    [
        ("raise KeyError('mask')", "exception", "KeyError: 'mask'", 1),
        ("raise SystemExit(7)", "exit-code", "It exited with code 7.", 7),
        ("import ctypes; ctypes.string_at(0)", "signal", "It was killed by SIGSEGV.", 139),
        ("import os; os.kill(os.getpid(), 9)", "signal", "It was killed by SIGKILL.", 137),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full", "OSError: [Errno 28] No space left on device", 1),
        ("bytearray(2**55)", "ram-exhausted", "MemoryError", 1),
        ("print('loss=nan')", "non-finite-loss", "It ended with a loss of nan.", 0),
    ],
)
def test_a_real_death_is_explained(code, kind, message, exit_code):
    state = ended(start_python(f"import time; print('loss=0.5'); time.sleep(0.6); {code}"))
    assert (state.status, state.cause.kind, state.cause.message, state.exit_code) == (
        "failed",
        kind,
        message,
        exit_code,
    )
    assert state.cause.advice
    assert state.cause.last["ram_bytes"] > 0
    assert "loss" in state.cause.last


def test_a_nan_loss_that_is_logged_under_another_name_is_not_ok():
    state = ended(start_python("import segtui; segtui.log({'train/loss': float('nan'), 'val_loss': 1})"))
    assert (state.status, state.cause.kind) == ("failed", "non-finite-loss")


@pytest.mark.parametrize(
    ("evidence", "kind"),
    [
        (Evidence(1, [*TRACEBACK, GPU_OOM]), "gpu-oom"),
        (Evidence(1, [*TRACEBACK, GPU_OOM, "retrying", *TRACEBACK, "ValueError: no"]), "exception"),
        (Evidence(4, [*TRACEBACK, GPU_OOM, *["step"] * 30]), "exit-code"),
        (
            Evidence(
                1,
                [f"[rank1]: {line}" for line in [*TRACEBACK, GPU_OOM]]
                + [*TRACEBACK, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:", *["====="] * 30],
            ),
            "gpu-oom",
        ),
        (
            Evidence(1, [*TRACEBACK, "RuntimeError: unable to write to file </torch_1_2>: No space left on device"]),
            "shm-full",
        ),
        (
            Evidence(
                1, [*TRACEBACK, "RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed."], oom_kills=1
            ),
            "oom-kill",
        ),
        (Evidence(1, [*TRACEBACK, "ValueError: a neighbour was the victim"], oom_kills=1), "exception"),
        (Evidence(-9, oom_kills=None), "signal"),
        (Evidence(1, [*TRACEBACK, GPU_OOM, *["Exception ignored in: <f>", *TRACEBACK, "OSError: no"] * 8]), "gpu-oom"),
        (Evidence(1, ["Exception in thread Thread-1:", *TRACEBACK, GPU_OOM, *["step"] * 5]), "exit-code"),
        (Evidence(1, ["Exception ignored in: <f>", "OSError: no", *TRACEBACK, GPU_OOM]), "gpu-oom"),
    ],
)
def test_only_what_ended_the_job_is_blamed(evidence, kind):
    assert diagnose(evidence).cause.kind == kind


@pytest.mark.parametrize(("ago_s", "status"), [(1, "failed"), (OOM_RECENT_S + 1, "ok")])
def test_a_neighbours_oom_kill_long_ago_is_not_blamed_on_a_watched_process(tmp_path, ago_s, status):
    (tmp_path / "memory.events").write_text("oom_kill 3\n")
    evidence = EvidenceCollector(Cgroup((tmp_path,)), tmp_path, EventWriter(tmp_path / "events"))
    (tmp_path / "memory.events").write_text("oom_kill 4\n")
    evidence.poll(time.monotonic() - ago_s)
    assert diagnose(evidence.collect(None)).status == status


def test_a_ram_limit_stops_a_growing_job_cleanly():
    code = (
        "import os, signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('saved')))\n"
        "held = []\n"
        "for _ in range(400): held.append(os.urandom(1000) * 5000); time.sleep(0.05)"
    )
    state = ended(start_python(code, max_ram="150MB"))
    assert (state.status, state.cause.kind, output(state.folder)) == ("failed", "limit", "saved\n")
    assert 150e6 < state.peak["ram_bytes"] < 400e6


def test_a_time_limit():
    state = ended(start_python("import time; time.sleep(99)", max_time="1s"))
    assert (state.cause.kind, state.exit_code) == ("limit", 143)


@pytest.fixture
def small_cgroup():
    """A child of our own memory cgroup."""
    own = Cgroup.of()
    if not own.folders:
        pytest.skip("no memory cgroup")
    folder = own.folders[0] / f"segtui-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("can't make a cgroup")
    try:
        if not (limit := folder / ("memory.limit_in_bytes" if own.version == 1 else "memory.max")).exists():
            pytest.skip("the memory controller is not delegated")
        limit.write_text("300000000")
        yield folder
    finally:
        until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_a_real_oom_kill_is_known_by_the_cgroups_counter(small_cgroup):
    code = "import time\nheld = []\nfor _ in range(100): held.append(b'x' * 10_000_000); time.sleep(0.03)"
    script = 'echo $$ >"$0/cgroup.procs"; exec "$1" -m segtui run -- "$1" -c "$2"'
    done = subprocess.run(["sh", "-c", script, small_cgroup, sys.executable, code], capture_output=True, text=True)
    assert done.returncode == 137
    assert "oom-kill" in done.stdout
    assert "RAM ceiling 300 MB" in done.stdout


def with_small_disk(folder, size, script, *arguments):
    """Run a shell script in a private mount namespace in which `folder` is tiny."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("can't make a mount namespace")
    script = f'mount -t tmpfs -o size={size} small "$0" && {script}'
    return subprocess.run(["unshare", "-m", "sh", "-c", script, folder, *arguments], capture_output=True, text=True)


def test_a_full_dev_shm_is_named():
    code = "from multiprocessing.shared_memory import SharedMemory\n"
    code += "block = SharedMemory(create=True, size=10**7); block.buf[:] = bytes(10**7)"
    done = with_small_disk("/dev/shm", "1m", '"$1" -m segtui run -- "$1" -c "$2"', sys.executable, code)
    assert "shm-full" in done.stdout


def test_a_full_disk_costs_telemetry_and_not_the_job(home):
    code = (
        "import os, segtui, time\n"
        "segtui.log(loss=1.0); time.sleep(1)\n"
        "try: open(os.environ['SEGTUI_HOME'] + '/hog', 'wb', 0).writelines(iter(lambda: bytes(4096), None))\n"
        "except OSError: pass\n"
        "for step in range(30): print('x' * 100_000); segtui.log(loss=0.5); time.sleep(0.05)\n"
    )
    done = with_small_disk(home, "2m", '"$1" -m segtui run -- "$1" -c "$2"', sys.executable, code)
    assert done.returncode == 0, done.stdout
    assert ": ok after" in done.stdout
    assert "bytes of output could not be written" in done.stdout


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("CUDA error: device-side assert triggered", "label"),
        ("CUDA error: an illegal memory access was encountered", "A GPU kernel crashed"),
        ("CUDA error: invalid device ordinal", "a GPU that it does not have"),
        ("CUDA error: uncorrectable ECC error encountered", "The traceback is at the end"),
        ("The server socket has failed to listen on any local network address.", "--master-port"),
        ("index 255 is out of bounds for dimension 1 with size 3", "ignore_index"),
        ("PytorchStreamWriter failed writing file data/3: file write failed", "Free some space"),
    ],
)
def test_the_hint_that_ends_every_cuda_error_blames_no_label(error, advice):
    hint = "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
    cause = diagnose(Evidence(1, [*TRACEBACK, f"RuntimeError: {error}", hint])).cause
    assert (cause.message, advice in cause.advice) == (f"RuntimeError: {error}", True)
