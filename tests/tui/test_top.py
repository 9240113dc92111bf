"""The machine's screen and the strip on the home screen, on a made-up server with eight GPUs."""

import pytest

from segtui.record.storage.folder import runs_folder
from segtui.system.usage import UsageReader
from segtui.tui.content.top import gpu_lines, host_lines
from segtui.tui.content.usage import strip
from segtui.tui.state.usage import UsageSource
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.text.styled import width_of
from tests.fake_nvml import Card, idle_cards, install
from tests.shared_server import shared_server
from tests.tui import recorded
from tests.tui.driving import opened

pytestmark = pytest.mark.usefixtures("frozen")


def row_with(user, text):
    return " ".join(next(line for line in user.text.splitlines() if text in line).split())


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_all_eight_gpus_and_their_holders_are_on_the_screen(monkeypatch, size):
    shared_server(monkeypatch)
    async with opened(size=size) as user:
        await user.sees("2 GPUs free, auto takes cuda:5", "38/80 GB", "449 GB free")
        await user.press("T")
        await user.sees("8 × A100-SXM4-80GB", "python train.py")
        assert user.text.count("/80.0 GB") == 8 and user.text.count("✓ free") == 2
        assert all(text in row_with(user, "user2, user4") for text in ("│ 4 ", "54%", "27.7/80.0 GB", "58 C", "204"))
        await user.press("tab")
        await user.sees("298 GB")
        assert "user1 0-3 298 GB 1046% 62.0 GB 12" in row_with(user, "62.0 GB")


async def test_it_sorts_follows_the_machine_and_opens_a_run(monkeypatch):
    cards = shared_server(monkeypatch, runs_folder())
    recorded.finished_run()
    async with opened(page="top", size=(80, 24), capabilities=Capabilities(0, unicode=False)) as user:
        await user.press("s", "s")
        await user.sees("by RSS", "> 6001")
        assert user.text.isascii()
        await user.press("enter")
        await user.sees("segtui watch 6001")
        cards[5].processes = {6100: 1}
        await user.sees("1 GPU free, auto takes cuda:7")
        await user.press("tab", "tab", "down", "enter")
        await user.sees("RAM PSS")


async def test_without_a_gpu_it_says_why_and_gives_the_room_to_processes(monkeypatch):
    install(monkeypatch)
    async with opened(page="top", size=(80, 24)) as user:
        await user.sees("n/a: the NVIDIA driver finds no GPU", "by CPU")
        assert "GPU mem" not in user.text and "free," not in user.text


@pytest.mark.parametrize("count", [1, 2, 8, 16])
def test_no_figure_is_cut_at_any_width(monkeypatch, count):
    install(monkeypatch, *idle_cards(count - 1, name="NVIDIA H100 80GB HBM3"), Card("GPU-x", "NVIDIA GeForce RTX 4090"))
    snapshot = UsageSource(processes=False).read()
    for width in (76, 80, 96, 106, 116, 120, 131, 156, 200):
        lines = [*strip(UsageReader(processes=False).read(), width), *host_lines(snapshot, width)]
        assert max(map(width_of, [*lines, *gpu_lines(snapshot, width)])) <= width
        assert not any("…" in part.text for line in lines for part in line)
