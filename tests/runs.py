"""Real runs of small scripts, and ways to wait for them."""

import sys
import time

from segtui.config.presets import Preset
from segtui.config.resolve import resolve
from segtui.launch.start import start_run
from segtui.record.state.reader import read_run


def until(condition, seconds=90, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return found


def state_when(folder, condition, seconds=90):
    return until(lambda: state if condition(state := read_run(folder)) else None, seconds)


def ended(folder, seconds=90):
    return state_when(folder, lambda state: not state.live, seconds)


def start_command(*command, options=None, **limits):
    values = {"workload": "command", "options.command": list(map(str, command))}
    values |= {f"options.{key}": value for key, value in (options or {}).items()}
    return start_run(
        resolve(Preset("test").override(values | {f"limits.{key}": value for key, value in limits.items()}))
    )


def start_python(code, *arguments, **settings):
    return start_command(sys.executable, "-c", code, *arguments, **settings)


def output(folder):
    return "".join(
        attempt.output.read_text(errors="replace") for attempt in folder.attempts() if attempt.output.exists()
    )
