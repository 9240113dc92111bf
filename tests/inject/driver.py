"""`driver.py LOOPS.py OUTPUT [NAME...]` runs training loops, each in a fork, so that torch is imported only once.

What a loop returns goes to OUTPUT/NAME.json, and what its hooks write, if there are any, to OUTPUT/NAME/.
"""

import gc
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import torch


def run(loop, answer):
    torch.manual_seed(0)
    answer.write_text(json.dumps(loop()))


if __name__ == "__main__":
    torch.set_num_threads(1)
    loops, output = runpy.run_path(sys.argv[1], run_name="loops")["LOOPS"], Path(sys.argv[2])
    gc.freeze()  # or each fork would copy all of torch as it collects
    for name in sys.argv[3:] or loops:
        (output / name / "samples").mkdir(parents=True)
        os.environ["SEGTUI_ATTEMPT_DIR"] = str(output / name)
        child = multiprocessing.get_context("fork").Process(target=run, args=(loops[name], output / f"{name}.json"))
        child.start()
        child.join()
        for report in Path(os.environ.get("SEGTUI_HOOKS", output / name)).glob("*.json"):
            if not report.name.startswith(f"{os.getpid()}-"):
                report.rename(output / name / report.name)
