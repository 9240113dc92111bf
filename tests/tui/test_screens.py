"""What the screens say of recorded runs, and what keys and the mouse do to them."""

from pathlib import Path

import pytest

from segtui.config.presets import user_folder
from segtui.record.storage.folder import runs_folder
from segtui.tui.screenshot import save_screenshot
from segtui.tui.state.snapshot import RunSource
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.widgets.charts import Chart
from tests.tui import recorded
from tests.tui.driving import opened
from tests.tui.recorded import Recording

pytestmark = pytest.mark.usefixtures("frozen")

HOSTILE = "[/] [bold]x\x1b[2J\x1b]0;t\x07 日本語\n<script>"


async def test_without_a_gpu_the_panel_says_why_and_shows_cpu_use():
    folder = Recording("a-x").start(device="auto").train(30, gpu=False).end(30)
    async with opened(folder) as user:
        await user.sees("n/a: no driver", "├ CPU")
        drawn = "".join(segment.text for line in user.app.screen.charts.each[1].draw(40, 10) for segment in line)
        assert "%┤" in drawn and "GB" not in drawn


async def test_rss_and_device_wide_figures_are_called_that():
    run = Recording("a-x").start().train(30).emit(30, "sample", ram_kind="rss", gpu_scope="device")
    async with opened(run.end(30)) as user:
        await user.sees("RAM RSS", "GPU memory device-wide")
        await user.press("3")
        await user.sees("summed RSS", "power n/a: not supported")


async def test_a_users_own_limit_is_the_ceiling_when_it_is_the_lower():
    async with opened(Recording("a-x", limits={"ram_bytes": 3e9}).start().train().end()) as user:
        await user.sees("max-ram 3.00 GB")


async def test_any_metric_can_be_charted_and_read_under_the_mouse():
    async with opened(recorded.finished_run()) as user:
        await user.press("c", "enter")
        await user.sees("╭ iou ")
        await user.pilot.hover(user.app.screen.charts.chosen, offset=(25, 3))
        await user.until(lambda: user.text.count(" at 1m") == 5)
        await user.click("iou ─", times=2)
        await user.until(lambda: "RAM PSS" not in user.text)


async def test_tabs_and_footer_keys_can_be_clicked_and_the_palette_runs_commands():
    async with opened(recorded.live_run()) as user:
        await user.click("Processes")
        await user.sees("PID")
        await user.click("help")
        await user.sees("Keys")
        await user.press("escape", "ctrl+p", *"light")
        await user.sees("Light theme")
        await user.until(lambda: "Export" not in user.text)
        await user.press("enter")
        await user.until(lambda: user.rows[0][0].style.bgcolor.triplet.red > 200)


async def test_previews_are_half_blocks_in_the_pictures_colours_and_can_be_stepped_through():
    folder = recorded.live_run()
    async with opened(folder) as user:
        await user.sees("road.jpg: after", "2/2", "▀")
        assert any(segment.style.bgcolor.name == "#e05050" for row in user.rows for segment in row if segment.style)
        await user.press("left_square_bracket")
        await user.sees("road.jpg: before", "1/2")
        (folder.artifacts / "two.png").write_bytes(b"not a picture")
        await user.press("2", "right")
        await user.sees("two.png can't be shown")


async def test_the_log_is_searched_as_plain_text_and_holds_still_meanwhile():
    run = Recording("a-x").start().say("\n".join(f"line {n} {'(a[*' * (n in (7, 150))}" for n in range(300)))
    async with opened(run.folder) as user:
        await user.press("slash")
        await user.paste("(A[*")
        await user.press("enter")
        await user.sees("match 2 of 2", "line 150 (a[*")
        run.say("the latest")
        await user.press("n")
        await user.sees("match 1 of 2", "line 7 (a[*")
        await user.press("f")
        await user.sees("the latest")


async def test_a_wide_progress_bar_is_shrunk_so_that_its_figures_show():
    run = Recording("a-x").start().say(f" 25%|{'█' * 40}{' ' * 120}| 25/100 [loss=0.3]")
    async with opened(run.folder, size=(80, 24)) as user:
        await user.sees("25% ━━━━──────────── 25/100 [loss=0.3]")


async def test_text_from_a_job_stays_text_on_every_page():
    run = (
        Recording("a-x", name=HOSTILE, options={"command": [HOSTILE]}, headline=["x"])
        .start()
        .say(b"\xff\x00\x1b[31m[/\n")
    )
    run.emit(1, "phase", name=HOSTILE).emit(2, "metrics", values={HOSTILE: 1}).preview("p.png", HOSTILE)
    run.emit(2, "check", name=HOSTILE, passed=False, message=HOSTILE).emit(2, "info", results={HOSTILE: [{HOSTILE: 1}]})
    async with opened(run.end(3, "failed", kind=HOSTILE, message=HOSTILE, advice=HOSTILE)) as user:
        for key in ["2", "3", "4", "5", "6", "1", "c", "enter", "a", "escape", "escape", "d"]:
            await user.press(key)
            await user.sees("[/] [bold]x")
            assert "\x1b" not in user.text and "\x07" not in user.text


async def test_ranks_in_trouble_come_first_and_open_their_own_log():
    async with opened(recorded.ranked_run(256), size=(200, 60)) as user:
        await user.sees("● 254 running", "! 1 slow", "✗ 1 failed", "/102,400 steps")
        await user.press("7", "down", "enter")
        await user.sees("Log of rank 2", "hello from rank 2")


def test_the_pause_before_a_resume_takes_no_room_on_the_charts():
    run = Recording("a-x").start().emit(10, "metrics", values={"loss": 1}).say("before")
    run.end(10, "stopped")
    run.start(at=86400).emit(86405, "metrics", values={"loss": 0.5}).say("after")
    snapshot = RunSource(run.end(86405)).read()
    assert [point.t for point in snapshot.charts.curves["loss"].points] == [10, 15]
    assert snapshot.charts.phases == [(10, "resumed")]
    assert snapshot.log == ["before", "[segtui: resumed]", "after"]


async def test_hidden_charts_are_not_drawn(monkeypatch):
    run = Recording("a-x").start().train(30)
    async with opened(run.folder) as user:
        await user.press("m")
        drawn, draw = set(), Chart.draw
        monkeypatch.setattr(Chart, "draw", lambda self, *size: drawn.add(self.metric) or draw(self, *size))
        run.emit(31, "metrics", values={"loss": 0.123}, items=1, seconds=1).emit(31, "sample", ram_bytes=1e9)
        await user.sees("0.123")
        assert drawn == {"loss"}
        await user.press("m")
        await user.sees("1.00 GB")


@pytest.mark.parametrize("make", [recorded.live_run, recorded.dead_run, recorded.sweep_in_progress, None])
async def test_every_size_is_survived(make):
    async with opened(*([make()] if make else [])) as user:
        before = user.text
        for keys in ([], ["2"], ["3"], ["5"], ["6"], ["1"]) if make else ([], ["enter"], ["escape"]):
            await user.press(*keys)
            for size in ((1, 1), (9, 6), (31, 12), (120, 36)):
                await user.pilot.resize_terminal(*size)
        await user.until(lambda: user.text == before) if make else await user.sees("Count to three", "No runs yet")


@pytest.mark.parametrize("capabilities", [Capabilities(16), Capabilities(0), Capabilities(16, unicode=False)], ids=str)
async def test_a_plain_terminal_gets_only_what_it_can_show(capabilities):
    async with opened(recorded.dead_run(), capabilities=capabilities) as user:
        for key in ("1", "6", "e", "escape", "a", "escape", "escape", "escape"):
            await user.press(key)
            styles = [segment.style for row in user.rows for segment in row if segment.style]
            colours = {
                colour
                for style in styles
                for colour in (style.color, style.bgcolor)
                if colour and not colour.is_default
            }
            assert all(colour.number < 16 for colour in colours) and (capabilities.colours or not colours)
            assert capabilities.unicode or user.text.isascii()
        await user.sees("failed")


async def test_the_history_filters_and_shows_a_sweeps_runs_only_then():
    recorded.sweep_in_progress(), recorded.dead_run()
    (runs_folder() / "broken").mkdir()
    async with opened() as user:
        await user.sees("3 in all", "damaged")
        await user.press("slash")
        await user.paste("OK lr=1e-5")
        await user.sees("2 found", "e1e1e1", "e3e3e3")
        await user.press("down")
        await user.sees("space pick")
        await user.press("escape", "end", "enter")
        await user.sees("That did not work")


async def test_the_cursor_stays_on_its_run_when_a_newer_one_arrives():
    folder = recorded.dead_run()
    async with opened() as user:
        recorded.finished_run()
        await user.sees("2 in all")
        assert user.app.screen.target()[0] == folder


async def test_emoji_whose_width_terminals_dispute_are_drawn_plainly():
    warning = "WARNING \u26a0\ufe0f no labels"
    async with opened(Recording("a-x").start().say(warning).end(1, "failed", kind="k", message=warning)) as user:
        await user.until(lambda: user.text.count("WARNING \u26a0 no labels") == 2)


async def test_an_exported_picture_has_no_notice_lying_over_it(monkeypatch):
    pictures = []
    monkeypatch.setattr("segtui.report.picture.save_picture", lambda rows, *_: pictures.append(rows))
    async with opened(recorded.finished_run()) as user:
        before = user.text
        user.app.tell("In the way")
        await user.sees("In the way")
        await user.press("e")
        await user.sees("this screen as a picture")
        await user.press("down", "enter")
        await user.sees("Saved")
    assert "\n".join("".join(segment.text for segment in row).rstrip() for row in pictures[0]) == before


async def test_the_palette_names_the_keys_that_the_footer_does():
    async with opened(recorded.finished_run()) as user:
        names = [command.title for command in user.app.get_system_commands(user.app.screen)]
        assert sorted(name for name in names if name.startswith(("Quit", "Help"))) == ["Help (?)", "Quit (q)"]


@pytest.mark.parametrize("capabilities", [Capabilities(0), Capabilities(16)], ids=str)
async def test_the_palette_offers_only_what_applies_and_marks_its_choice_without_colour(capabilities):
    recorded.dead_run()
    async with opened(capabilities=capabilities) as user:
        await user.press("ctrl+p")
        await user.sees("Resume (r)")
        assert "Stop" not in user.text and "x stop" not in user.text
        await user.until(lambda: any("Again" in each.text and each.style.reverse for row in user.rows for each in row))


async def test_with_16_colours_the_text_cursor_shows_on_any_background():
    async with opened(capabilities=Capabilities(16)) as user:
        await user.press("enter", "down", "home")

        def cursor():
            return [each.style for row in user.rows for each in row if each.text == "s" and each.style.reverse]

        await user.until(cursor)
        assert cursor()[0].color.is_default and cursor()[0].bgcolor.is_default


async def test_the_field_being_edited_stays_in_view_as_its_problem_appears():
    async with opened(size=(80, 17)) as user:
        await user.press("enter")
        await user.sees("Command line", "Where it runs")
        names = [row.field.name for row in user.app.screen.query("FieldRow")]
        first = user.app.focused.query_ancestor("FieldRow").field.name
        await user.press(*["down"] * (names.index("max_ram") - names.index(first)))
        await user.paste("much too much")
        await user.sees("▸ max_ram", "is not a size")


async def test_saving_under_a_built_in_name_asks_before_hiding_that_preset():
    async with opened() as user:
        await user.press("enter", "ctrl+s")
        await user.sees("Save as a preset")
        await user.paste("Quickstart")
        await user.press("enter")
        await user.sees("The name is taken")
        await user.press("escape")
        assert not user_folder().exists()


async def test_the_form_completes_paths_and_refuses_to_start_with_a_bad_value():
    Path("datasets").mkdir()
    async with opened() as user:
        await user.press("enter", "down", "down", *"datas")
        await user.sees("does not exist", "1 to fix")
        await user.press("enter")
        assert not runs_folder().exists()
        await user.press("tab")
        await user.sees("--set cwd=datasets/", "enter runs it")


@pytest.mark.parametrize("count", [1, 2])
def test_a_screenshot_needs_no_terminal_and_ignores_its_limits(count, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("LC_ALL", "C")
    save_screenshot([recorded.finished_run(), recorded.dead_run()][:count], Path("shot.svg"))
    picture = Path("shot.svg").read_text()
    assert "#55d3e6" in picture and ("comparison" in picture) == (count == 2)
