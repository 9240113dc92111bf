"""Failures that a shell's exit code of 0 hides, with real shells and Pythons."""

import shlex
import sys

import pytest

from tests.runs import ended, start_command

CAUGHT = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"
IN_A_FUNCTION = "import traceback\ndef save():\n  try: 1 / 0\n  except Exception: traceback.print_exc()\nsave()"


def state_of(line, code, **options):
    line = line.format(python=shlex.quote(sys.executable), code=shlex.quote(code))
    return ended(start_command("bash", "-c", line, options=options))


@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.parametrize("after", ["| tee /dev/null", "| cat; echo finished", "|| true"])
def test_an_uncaught_exception_fails_the_run_whatever_the_shell_returns(hooks, after):
    state = state_of("{python} -c {code} 2>&1 " + after, "raise ValueError('bad mask\\nsee case 17')", hooks=hooks)
    assert (state.status, state.cause.kind, state.cause.message) == ("failed", "exception", "ValueError: bad mask")
    assert "pipefail" in state.cause.advice


def test_it_gets_the_cause_that_it_would_without_the_pipe_and_segtui_exits_with_1(segtui):
    line = f"{shlex.quote(sys.executable)} -c 'raise RuntimeError(\"CUDA out of memory.\")' 2>&1 | tee /dev/null"
    done = segtui("run", "--json", "--", "sh", "-c", line)
    assert (done.code, done.json["cause"]["kind"], done.json["exit_code"]) == (1, "gpu-oom", 0)


def test_a_crash_that_the_shell_reports_fails_the_run():
    state = state_of("{python} -c {code}; echo finished", "import os; os.kill(os.getpid(), 11)")
    assert (state.status, state.cause.message) == ("failed", "It was killed by SIGSEGV.")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("{python} -c {code} 2>&1 | cat", CAUGHT + "print('saved')"),
        ("{python} -c {code} 2>&1 | cat", IN_A_FUNCTION),
        ("{python} -c {code} 2>&1 | cat", "import threading; threading.Thread(target=lambda: 1 / 0).start()"),
        ("{python} -c {code} 2>&1 | cat", CAUGHT),
        ("{python} -c {code} || echo no apex; {python} -c pass", "import a_faster_library"),
        ("{python} -c {code} | cat", "import os; os._exit(0)"),
        ("sleep 99 & {python} -c {code}; kill -9 $!; wait $!; true", "pass"),
        (
            "env {python} -c {code}",
            "import subprocess, sys; subprocess.call([sys.executable, '-c', '1 / 0']); print(8)",
        ),
        ("{python} -c {code} || for n in 1 2 3 4; do echo step $n loss=0.1; done", "import a_faster_library"),
    ],
)
def test_an_error_that_the_job_survived_does_not(line, code):
    assert state_of(line, code).status == "ok"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("{python} t.py 2>&1 | cat", "import os; os.kill(os.getpid(), 9)", "Its last Python was killed, or crashed."),
        ("{python} t.py > log 2>&1 | cat", "raise KeyError(7)", "KeyError: 7"),
        ("{python} t.py 2>&1 | sed 's/^/12:00 /'", "raise KeyError(7)", "KeyError: 7"),
        ("{python} -c pass; PYTHONPATH=. {python} t.py 2>&1 | cat", "raise KeyError(7)", "KeyError: 7"),
        ("{python} absent.py 2>&1 | cat", "", "It exited with code 1."),
    ],
)
def test_a_script_that_dies_out_of_sight_fails_the_run(tmp_path, line, code, message):
    (tmp_path / "t.py").write_text(code)
    assert state_of(line, "", cwd=str(tmp_path)).cause.message == message


def test_a_python_that_is_the_command_is_believed():
    assert ended(start_command(sys.executable, "-c", CAUGHT)).status == "ok"
