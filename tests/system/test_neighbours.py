import subprocess
import sys

import pytest

from segtui.system.neighbours import CoreSeconds, busy_warning


@pytest.mark.parametrize(
    ("cores", "own", "others", "busy"),
    [(2, 1.9, 0.05, False), (2, 1, 1, True), (64, 2, 3, False), (64, 62, 1, True), (64, 2, 30, True)],
)
def test_others_matter_when_they_take_much_or_leave_little(cores, own, others, busy):
    warning = busy_warning(CoreSeconds(0, cores, 0, 0), CoreSeconds(10, cores, 10 * (cores - own - others), 10 * own))
    assert (f"{others:.1f} of this run's {cores} cores" in warning) if busy else warning is None


def test_the_time_of_an_ended_child_is_the_runs_own():
    before = CoreSeconds.now()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    assert CoreSeconds.now().own - before.own >= 0.18
