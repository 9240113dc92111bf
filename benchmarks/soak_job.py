"""The user's script in the soak. It keeps its own journal, against which the run's status and log are checked.

python soak_job.py FOLDER
"""

from __future__ import annotations

import fcntl
import os
import sys
import time

STEPS, STEP_S = 12, 0.025


def main(folder: str) -> None:
    run, attempt = os.environ["SEGTUI_ATTEMPT_DIR"].split("/")[-3::2]
    journal = os.open(f"{folder}/journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(word: str) -> None:
        os.write(journal, f"{run} {attempt} {word}\n".encode())

    def lock(name: str) -> None:
        try:
            fcntl.flock(os.open(f"{folder}/{name}.lock", os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap")

    lock(run)
    if not (worker := os.fork()):  # in a session of its own, as torchrun's are; it holds the run's lock too
        os.setsid()
        time.sleep(600)
        os._exit(0)
    lock("machine")
    note("start")
    for step in range(STEPS):
        print(f"step {step + 1}/{STEPS} loss {1 / (step + 1):.3f}", flush=True)
        note("middle")
        time.sleep(STEP_S)
    note("saving")
    time.sleep(2 * STEP_S)
    os.kill(worker, 9)
    os.waitpid(worker, 0)
    note("ending")


if __name__ == "__main__":
    main(sys.argv[1])
