"""If one of these fails after an upgrade, Textual has changed: mend segtui/tui/terminal/textual_internals.py."""

from textual.widgets import Label

from segtui.tui.terminal.textual_internals import CellDiffApp, screen_rows


class Counter(CellDiffApp):
    is_headless = False  # so that it writes, to the test's driver

    def compose(self):
        yield Label("the step is 10")


async def test_only_the_changed_cell_is_sent_and_the_screen_can_be_read_back():
    app, sent = Counter(), []
    async with app.run_test(size=(30, 3)) as pilot:
        await pilot.pause()
        app._driver.write = sent.append
        app.query_one(Label).update("the step is 17")
        await pilot.pause()
        assert "".join(segment.text for segment in screen_rows(app.screen)[0]).strip() == "the step is 17"
    assert "\x1b[1;14H" in "".join(sent)
    assert "step" not in "".join(sent)
