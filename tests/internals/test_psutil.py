import subprocess
import time

import psutil

from segtui.internals.psutil import unadjusted_start


def test_start_times_are_seconds_that_stay_put_when_the_boot_time_moves(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        ours, theirs = psutil.Process(), psutil.Process(child.pid)
        started = unadjusted_start(theirs)
        assert abs((started - unadjusted_start(ours)) - (theirs.create_time() - ours.create_time())) < 1
        monkeypatch.setattr(psutil._psplatform, "boot_time", time.time)
        assert unadjusted_start(psutil.Process(child.pid)) == started
