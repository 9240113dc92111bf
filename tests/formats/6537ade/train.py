import sys
import time

import segtui

for step in range(1, 11):
    time.sleep(0.01)
    segtui.log({"lr": 0.5}, loss=1 / step, items=32, step=step, total=10, phase="train")
sys.exit(int(sys.argv[1]))
