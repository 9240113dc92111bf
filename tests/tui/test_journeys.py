"""From the launcher to an export, with real supervisors and jobs."""

import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image
from textual import events

from segtui.config import install
from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.launch import control
from segtui.launch.start import start_run
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run, list_runs
from segtui.tui.state.catalogue import OWN_COMMAND, offers
from segtui.tui.state.form_values import FormValues
from tests.tui.driving import opened

pytestmark = pytest.mark.usefixtures("real_runs")

JOB = """
import sys, time, segtui
for step in range(1, int(sys.argv[1]) + 1):
    segtui.log(loss=1 / step, accuracy=step / 1000, items=4, step=step, total=int(sys.argv[1]))
    print("step", step, "[/bold] [/", flush=True)
    time.sleep(0.05)
"""


def job(steps):
    Path("job.py").write_text(JOB)
    return [sys.executable, "job.py", str(steps)]


def start(command, **values):
    return start_run(resolve(OWN_COMMAND.override({"options.command": command, **values})))


async def test_launch_watch_stop_run_again_compare_and_export():
    async with opened() as user:
        await user.sees("No runs yet")
        await user.press("down", "enter")
        await user.sees("This is needed.")
        await user.paste(shlex.join(job(5000)))
        await user.sees("segtui run -- ", "enter runs it")
        await user.press("enter")
        await user.sees("job.py", "● running", "/5,000", " left", " [/bold] [/", "RAM PSS", "Loss", "peak 1.00")
        first = find_run("last")

        await user.press("x")
        await user.sees(f"Stop {first.id}?")
        await user.press("y")
        await user.sees("■ stopped", "r resume")

        await user.press("a")
        await user.sees("job.py 5000")
        await user.press("down")
        await user.paste(shlex.join(job(20)))
        await user.press("enter")
        await user.sees("✓ ok", "loss 0.0500")

        await user.click("segtui")
        await user.sees("2 in all", "✓ ok", "■ stopped")
        await user.press("tab", "up")  # the cursor stays on the first run, if that was ever listed alone
        await user.press("space", "space", "c")
        await user.sees("comparison", "A 0.0500", "B 0.")
        await user.press("3")
        await user.sees("Different", "job.py 20", "job.py 5000")

        await user.press("1")
        for name in ("both.html", "both.png"):
            await user.press("e")
            await user.sees("a report in one file")
            await user.paste(name)
            await user.press("enter")
            await user.until(Path(name).exists)
        assert first.id in Path("both.html").read_text()
        assert Image.open("both.png").width > 1000


async def test_a_second_launch_on_a_busy_device_is_queued_until_the_first_ends():
    first = start(job(5000))
    async with opened() as user:
        await user.sees("● running")
        await user.press("a")
        await user.sees("Command line")
        await user.press("enter")
        await user.sees("The device is busy", first.id)
        await user.press("y")
        await user.sees(f"Waiting for {first.id}")
        control.stop(first, wait=False)
        await user.sees("● running", "/5,000")


async def test_the_history_stops_resumes_and_deletes_only_after_a_yes():
    folder = start(job(5000))
    async with opened() as user:
        await user.sees("● running")
        await user.press("d")
        await user.sees("y delete")
        await user.press("y")
        await user.sees("That did not work")
        await user.press("x", "y")
        await user.sees("■ stopped")
        for keys in (["enter", "escape"], ["a"]):
            await user.press("r")
            await user.sees("may overwrite")
            await user.press(*keys)
        await user.sees("such as --resume")
        assert len(folder.attempts()) == 1
        await user.paste("--from 'a b.pt'")
        for keys, status in ((["enter"], "● running"), (["x", "y"], "■ stopped")):
            await user.press(*keys)
            await user.sees(status)
        assert len(folder.attempts()) == 2 and folder.spec_of(0).options["command"][-2:] == ["--from", "a b.pt"]
        await user.press("d", "enter", "n")
        assert folder.path.exists()
        await user.press("d", "y")
        await user.sees("No runs yet")
        assert list_runs() == []


async def test_a_sweeps_table_fills_in_and_its_runs_open():
    folder = start(job(1), **{"sweep.command": [job(25), job(30)], "repeats": 1})
    async with opened(folder) as user:
        await user.sees("✓ ok", "baseline", "A 0.0400", "B 0.0333")
        assert user.text.count("✓ 1/1") == 2
        await user.press("2", "down", "enter")
        await user.sees("step 30")
        await user.press("escape")
        await user.sees("▸ Runs")


async def test_a_saved_preset_gives_the_run_that_the_form_would(segtui):
    async with opened() as user:
        await user.press("down", "enter")
        await user.sees("This is needed.")
        await user.paste("echo loss=0.25")
        await user.press("ctrl+s")
        await user.paste("../no good")
        await user.press("enter")
        await user.sees("letters, digits")
        await user.paste("mine")
        await user.press("enter")
        await user.sees("Saved")
        await user.press("ctrl+s")
        await user.paste("mine")
        await user.press("enter")
        await user.sees("replace it")
    assert resolve(load_preset("mine")).options["command"] == ["echo", "loss=0.25"]
    assert segtui("--preset", "mine", "--json").json["metrics"]["loss"]["last"] == 0.25


async def test_an_export_replaces_a_file_only_after_a_yes():
    folder = start(job(2))
    Path("run.json").write_text("mine")
    async with opened(folder) as user:
        await user.sees("✓ ok")
        for answer in ("n", "y"):
            assert Path("run.json").read_text() == "mine"
            await user.press("e")
            await user.paste("run.json")
            await user.press("enter")
            await user.sees("replace it")
            await user.press(answer)
        await user.sees("Saved")
    assert folder.id in Path("run.json").read_text()


async def test_a_flood_of_output_leaves_the_keys_working():
    flood = "import os\nwhile True: os.write(1, b'[/ \\x1b[2J\\xff\\x00 flood ' * 5000 + b'\\n' + b'x\\n' * 20000)"
    folder = start([sys.executable, "-c", flood])
    async with opened(folder) as user:
        await user.sees("● running")
        await user.press("4", "slash", "f", "l", "o", "enter")
        await user.sees("match")
        await user.press("5")
        await user.sees("parse_output")
        assert len(user.app.screen.feed.latest.log) <= 5000
        assert read_run(folder).live


async def test_keys_that_come_right_after_an_arrow_go_to_the_next_field():
    async with opened() as user:
        user.app.open_form(lambda: FormValues(OWN_COMMAND))
        await user.sees("Command line")
        rows = user.app.screen.rows
        names = [row.field.name for row in rows]
        rows[names.index("metric") - 1].editor.focus()
        await user.pilot.pause()
        for key in ("down", *"dice"):  # all at once, as over a slow link
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.until(lambda: rows[names.index("metric")].text == "dice")


def test_the_monitor_only_install_lists_what_it_can_run_first(monkeypatch):
    monkeypatch.setattr(install, "find_spec", lambda name: None)
    assert [(offer.heading, offer.name) for offer in offers()[:1]] == [("Start", "your command")]
    assert offers()[1].heading == "Not here"
