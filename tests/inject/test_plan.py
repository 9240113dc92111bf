"""The length of a run, as read from the loops that a halted script is in."""

import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from segtui.inject.plan import find_plan


@pytest.mark.parametrize(
    ("script", "plan"),
    [
        ("first = 3\nfor epoch in range(first, 40 + 1):\n for batch in loader: step()", {"epochs": 38}),
        ("def one():\n for i, x in enumerate(loader): step()\nfor epoch in list(range(7)): one()", {"epochs": 7}),
        ("for fold in range(5):\n for epoch in range(4):\n  for batch in loader: step()", {"epochs": 20}),
        ("for i in range(9000): step()", {"steps": 9000}),
        ("for i in range(9000):\n if i % 4 == 3: step()", {"steps": 2250}),
        ("for epoch in range(1000):\n for i in range(250): step()", {"steps": 250_000, "epoch_steps": 250}),
        ("from tqdm import tqdm\nbar = tqdm(range(700), disable=True)\nfor i in bar: step()", {"steps": 700}),
        ("while True:\n for batch in loader: step()", {}),
        ("for epoch in range(loader.pop() + 3):\n for batch in loader: step()", {}),
    ],
)
def test_a_plan_is_read_from_loops_over_ranges(tmp_path, script, plan):
    taken = []

    def step():
        taken.append(1)
        if len(taken) == 8:
            raise SystemExit(find_plan(sys._getframe(), 8))

    (tmp_path / "train.py").write_text(script)
    with ThreadPoolExecutor() as pool:  # so that pytest's own loops are not on the stack
        halt = pool.submit(runpy.run_path, str(tmp_path / "train.py"), {"step": step, "loader": [0] * 50}).exception()
    assert {name: value for name, value in halt.code.items() if name != "source"} == plan
