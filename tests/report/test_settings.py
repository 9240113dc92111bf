import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.record.events.writer import EventWriter
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.report.settings import Condition
from segtui.report.tables import Table, table_text, told_apart
from tests.tui.driving import opened


def recorded(name, lr, scores, **more):
    spec = Spec("command", name=name, options={"command": ["python", "train.py", str(lr)]}, quality="loss")
    writer = EventWriter((folder := create_run(spec)).claim_attempt(0).events)
    writer.emit("info", results={"settings": {"optim.lr": lr, "epochs": 3, **more}})
    for score in scores:
        writer.emit("metrics", values={"val_mean_io_u": score, "val_accuracy": 0.9, "test_loss": 0}, items=5, seconds=1)
    writer.emit("end", status="ok")
    writer.close()
    return folder


@pytest.fixture
def runs():
    made = (("fast", 0.1, [0.7, 0.3], "unet"), ("slow", 0.001, [0.2, 0.5], "unet"), ("slow", 0.0015, [0.4], "unet++"))
    return [recorded(name, lr, scores, model=model) for name, lr, scores, model in made]


@pytest.mark.parametrize(
    ("text", "holds"),
    [("lr=1e-3", True), ("lr=0.00", False), ("--LR<0.01", True), ("r=0.001", False), ("batch-size >= 8", True),
     ("model=UNet", True), ("model=u", False), ("model!=unet", False), ("amp=True", True), ("size=[1, 2]", True)],
)  # fmt: skip
def test_a_condition_compares_numbers_as_numbers_and_texts_whole(text, holds):
    settings = {"optim.lr": 0.001, "batch_size": 8, "model": "unet", "amp": True, "size": [1, 2]}
    assert Condition.parse(text).holds(settings) == holds


@given(st.text("a.=<>!- 1e", max_size=8))
def test_any_text_is_a_condition_or_is_refused(text):
    try:
        assert Condition.parse(text).holds({"a": 1, "e": "x"}) in (True, False)
    except InputError as error:
        assert "no condition" in error.message


def test_the_list_has_a_column_for_each_setting_that_differs_and_filters_by_them(runs, segtui):
    assert segtui("list").out.split()[6:9] == ["optim.lr", "model", "RESULT"]
    assert [run["id"] for run in segtui("list", "--where", "lr=1e-3", "--json").json] == [runs[1].id]


def test_a_comparison_leads_with_the_score_at_its_last_or_its_best(runs, segtui):
    ids = [run.id for run in runs]
    header = segtui("compare", *ids, env={"COLUMNS": "250"}).out.splitlines()[0]
    assert header.split()[:7] == ["variant", "runs", "optim.lr", "model", "val", "mean", "io"]
    last, best = (segtui("compare", *ids, *flag, "--where", "model=unet", "--json").json for flag in ([], ["--best"]))
    assert [[row["quality"]["value"] for row in each["rows"]] for each in (last, best)] == [[0.3, 0.5], [0.7, 0.5]]
    assert 'Did you mean "model"' in segtui("compare", *ids, "--where", "modle=unet").err


async def test_the_dashboard_shows_and_filters_by_settings(runs):
    async with opened(size=(80, 24)) as user:
        await user.sees("optim.lr", "0.0015")
        await user.press("/", *"lr>0.01")
        await user.sees("1 found")
    async with opened(*runs, size=(80, 24)) as user:
        await user.sees("0.300")
        await user.press("b", "f")
        await user.sees("Filter the runs")
        await user.press(*"lr>0.001", "enter")
        await user.sees("best val", "0.700", "filter: lr>0.001")
        await user.until(lambda: len(user.app.screen.feed.latest.runs) == 2)


def test_a_name_finds_the_newest_run_to_look_at_but_none_to_delete(runs, segtui):
    assert [segtui("show", name, "--json").json["id"] for name in ("fast", "slow")] == [runs[0].id, runs[2].id]
    assert '2 runs are called "slow"' in segtui("rm", "slow", "--yes").err and runs[2].path.exists()


def test_a_loss_that_is_always_zero_is_no_score(segtui):
    lines = "epoch 1 train_loss=1.5 test_loss=0.0000\nepoch 2 train_loss=1.4 test_loss=0.0000"
    assert segtui("run", "--json", "--", "echo", lines).json["score"] is None


@given(st.lists(st.text("ab", max_size=40), max_size=4), st.integers(0, 30))
def test_shortened_names_stay_apart(names, room):
    assert len(set(told_apart(names, room))) == len(set(names))


def test_long_names_leave_a_table_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [[f"{'an experiment ' * 5}{number}{' of many' * 5}", "1/1", "0.5", "baseline"] for number in (1, 2)]
    lines = table_text(Table(["variant", "runs", "val iou", "verdict"], rows, [])).splitlines()
    assert len(set(lines)) == len(lines) == 3 and max(map(len, lines)) <= 80
