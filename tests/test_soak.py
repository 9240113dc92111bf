"""The short form of benchmarks/soak.py: commands, sweeps and a queue, with no model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can adopt orphans")
def test_random_kills_and_races_do_no_harm():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills=12", "--on-models=0", "--workers=2"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    assert (report["faults"], done.returncode) == ([], 0)
    assert set(report["kills_by_workload"]) == {"command", "sweep"} and report["races"]["queue burst"]
