"""Training on the CPU beside one busy process, and what giving way costs on a quiet machine.

The peer is the same run with OpenMP's own way of waiting. It takes about five minutes, on two cores of the machine.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Figure, finish, test_data

ROUNDS = 2
OPENMP_DEFAULT = {"GOMP_SPINCOUNT": "300000"}  # libgomp's, when no variable is set


def commands() -> dict[str, list[str]]:
    finetune = ["--preset", "sam2-finetune", "--set", "generate=3", "--set", "val_fraction=0", "--set", "epochs=4"]
    train = ["train", str(test_data() / "voc"), "--set", "val_fraction=0", "--set"]
    return {"finetune": finetune, "train": [*train, "train_time=12"], "train-epochs": [*train, "epochs=4"]}


def speed(command: list[str], home: str, variables: dict[str, str]) -> float:
    """Samples a second in the training steps. The features are cached after the first run."""
    environment = {**os.environ, **variables, "SEGTUI_HOME": home}
    arguments = [sys.executable, "-m", "segtui", *command, "--device", "cpu", "--json"]
    done = subprocess.run(arguments, env=environment, capture_output=True, check=True)
    return json.loads(done.stdout)["results"]["samples_per_s"]


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-beside", action="store_true", help="Also time the peer beside it, which takes minutes.")
    parser.add_argument("--only", choices=commands())
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    figures, details = [], {}
    with tempfile.TemporaryDirectory() as home:
        for name, command in commands().items():
            if arguments.only not in (None, name):
                continue
            pairs = [(speed(command, home, {}), speed(command, home, OPENMP_DEFAULT)) for _ in range(ROUNDS)]
            alone, peer_alone = map(statistics.median, zip(*pairs, strict=True))
            with busy_process():
                beside = speed(command, home, {})
                peer_beside = speed(command, home, OPENMP_DEFAULT) if arguments.peer_beside else None
            figures += [
                Figure(f"{name}: times slower beside a busy process", alone / beside, at_most=2.2),
                Figure(f"{name}: time alone over the peer's", peer_alone / alone, at_most=1.05),
            ]
            details[name] = {"alone_per_s": pairs, "peer_times_slower": peer_beside and peer_alone / peer_beside}
    finish("shared_cores", *figures, **details)


if __name__ == "__main__":
    main()
