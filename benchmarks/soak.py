"""Random kills and racing launches, after which nothing may be torn, lost, done twice, orphaned or wrongly ok.

    python -m benchmarks.soak --kills 1000 --seed 0

The seed fixes each trial's victims, signals and moments. What a process is doing at such a moment still varies. A kill
counts only if it reached a living process, and trials are added until there are enough. Needs Linux.
"""

from __future__ import annotations

import argparse
import json
import math
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

from benchmarks.harness import Figure, finish
from benchmarks.soak_trial import Tally, Trial
from benchmarks.soak_work import KINDS, make_inputs

MODELS = ("train", "finetune", "predict", "segment")
KILLS_A_TRIAL = 6
SWEEP_SHARE = 0.25
KILLS_A_BURST = 60
MODEL_KILLS_A_RACE = 25


def run_trial(kind: str, action: str, number: int, seed: int, scratch: Path, kills: int = 0) -> Tally:
    name = f"{kind}-{action}-{number}"
    trial = Trial(KINDS[kind](kind, scratch / name, scratch / "inputs"), f"{seed} {name}")
    try:
        if action == "unbroken":
            outcome = trial.work.outcome(trial.kill_and_resume(0))
            assert any("." in file for file in outcome), "the unbroken run wrote nothing"
            (scratch / "inputs" / f"{kind}.json").write_text(json.dumps(outcome))
        elif action == "kills":
            trial.kill_and_resume(kills)
        elif action == "queue":
            trial.queue_burst()
        else:
            trial.one_output()
    except Exception as error:  # the soak goes on, and reports it
        trial.tally.faults.append(f"lost: {type(error).__name__}: {error}")
    tally = trial.finish()
    tally.faults = [f"{name}: {fault}" for fault in dict.fromkeys(tally.faults)]
    if tally.faults:
        print(*tally.faults, f"after {tally.kills}", sep="\n", file=sys.stderr, flush=True)
    else:
        shutil.rmtree(trial.work.place)
    return tally


def soak(kills: int, on_models: int, seed: int, workers: int, scratch: Path) -> list[tuple[str, Tally]]:
    models = MODELS if on_models else ()
    wanted = Counter({kind: math.ceil(on_models / len(MODELS)) for kind in models})
    wanted["sweep"] = round((kills - wanted.total()) * SWEEP_SHARE)
    wanted["command"] = kills - wanted.total()
    if models:
        with ProcessPoolExecutor(1) as pool:  # so that the trials' processes are spared torch
            pool.submit(make_inputs, scratch / "inputs").result()
    with ProcessPoolExecutor(workers) as pool:
        unbroken = {kind: pool.submit(run_trial, kind, "unbroken", 0, seed, scratch) for kind in models}
        tallies = [(kind, future.result()) for kind, future in unbroken.items()]
        races = [("command", "queue")] * math.ceil((kills - on_models) / KILLS_A_BURST)
        races += [(MODELS[2 + turn % 2], "output") for turn in range(math.ceil(on_models / MODEL_KILLS_A_RACE))]
        running: dict[Future[Tally], tuple[str, int]] = {
            pool.submit(run_trial, kind, action, number, seed, scratch): (kind, 0)
            for number, (kind, action) in enumerate(races)
        }
        started = Counter[str]()
        while True:
            while len(running) < workers and (kind := max(wanted, key=wanted.__getitem__)) and wanted[kind] > 0:
                future = pool.submit(run_trial, kind, "kills", started[kind], seed, scratch, KILLS_A_TRIAL)
                running[future] = kind, KILLS_A_TRIAL
                started[kind] += 1
                wanted[kind] -= KILLS_A_TRIAL
            if not running:
                return tallies
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (kind, planned), tally = running.pop(future), future.result()
                tallies.append((kind, tally))
                wanted[kind] += (0 if tally.faults else planned) - len(tally.kills)  # a broken kind must not loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--on-models", type=int, help="how many of them hit model workloads (a tenth)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=4, help="trials at a time")
    given = parser.parse_args()
    on_models = given.kills // 10 if given.on_models is None else given.on_models
    scratch, began = Path(tempfile.mkdtemp(prefix="segtui-soak-")), time.monotonic()
    tallies = soak(given.kills, on_models, given.seed, given.workers, scratch)
    faults = [fault for _, tally in tallies for fault in tally.faults]
    if not faults:
        shutil.rmtree(scratch)
    kills = [(kind, kill) for kind, tally in tallies for kill in tally.kills]
    finish(
        "soak",
        Figure("kills", len(kills), at_least=given.kills),
        Figure("faults", len(faults), at_most=0),
        seed=given.seed,
        trials=len(tallies),
        kills_by_workload=Counter(kind for kind, _ in kills),
        kills_by_victim=Counter(kill.victim for _, kill in kills),
        kills_by_signal=Counter(kill.signal for _, kill in kills),
        kills_by_moment=Counter(kill.moment for _, kill in kills),
        races=sum((tally.races for _, tally in tallies), Counter[str]()),
        racing_launches=sum(tally.racing_launches for _, tally in tallies),
        faults=faults,
        kept_for_inspection=scratch if faults else None,
        seconds=round(time.monotonic() - began),
        cpu_seconds=round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])),
    )


if __name__ == "__main__":
    main()
