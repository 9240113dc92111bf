import pytest

from segtui.launch.start import start_run
from segtui.record.storage.spec import Spec
from tests.runs import ended

JUDGES = """
from segtui.config.workload import Verdict
from segtui.record.state.attempt import Check

def under(limit):
    def judge(state):
        peak = state.peak["ram_bytes"]
        return Verdict([Check("small", peak < limit, "judged")], {"seen_bytes": peak})
    return judge

lenient, strict = under(1e9), under(1)

def broken(state):
    raise KeyError("oops")
"""


@pytest.mark.parametrize(("judge", "kind"), [("lenient", None), ("strict", "check"), ("broken", "exception")])
def test_a_judge_sees_the_supervisors_samples_and_decides_the_run(judge, kind, tmp_path, monkeypatch):
    (tmp_path / "judges.py").write_text(JUDGES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    state = ended(start_run(Spec("command", options={"command": ["sleep", "1"]}, judge=f"judges:{judge}")))
    assert (state.status, state.cause and state.cause.kind) == ("failed" if kind else "ok", kind)
    assert state.results.get("seen_bytes") == (None if judge == "broken" else state.peak["ram_bytes"])
