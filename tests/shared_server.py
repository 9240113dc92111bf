"""A made-up server with eight GPUs and several users, in place of this machine's driver and processes."""

from segtui.system import usage
from segtui.system.holders import Process
from tests.fake_nvml import GB, idle_cards, install

# PID, user, command, run, % of a core, RSS in GB, age, GB by GPU
JOBS = [
    *((4100 + n, "user1", "python train.py", "7c41e0-train-py", 112 - n, 9.1, 29_000, {n: 74.6}) for n in range(4)),
    *((4200 + n, "user1", "python train.py", "7c41e0-train-py", 86 - 3 * n, 3.2, 610, {}) for n in range(8)),
    (5001, "user2", "python -m segtui.worker", "b2b2b2-baseline", 98, 5.4, 740, {4: 21.3}),
    (6001, "user3", "python -m ipykernel_launcher", None, 0, 12.8, 260_000, {6: 38.2}),
    (6100, "user4", "python predict.py", None, 64, 2.2, 95, {4: 6.4}),
    (7000, "user3", "rsync", None, 22, 0.02, 400, {}),
    (1, "root", "systemd", None, 0, 0.01, 3_000_000, {}),
]


def host(monkeypatch):
    monkeypatch.setattr(usage, "gethostname", lambda: "node7")
    monkeypatch.setattr(usage.UsageReader, "_cpu", lambda self: usage.Cpu(19.0, 64, 64, 12.4))
    monkeypatch.setattr(usage.UsageReader, "_ram", lambda self: usage.Ram(91 * GB, 540 * GB, 449 * GB, None))
    disks = [
        usage.Disk("runs", "/home", 3500 * GB, 3800 * GB, 300 * GB),
        usage.Disk("shm", "/dev/shm", 11 * GB, 270 * GB, 259 * GB),
    ]
    monkeypatch.setattr(usage, "_disks", lambda: disks)


def shared_server(monkeypatch, runs="/runs"):
    """GPUs 5 and 7 are free, and 6 is held by an idle notebook. Returns the cards."""
    cards, processes = idle_cards(8, name="NVIDIA A100-SXM4-80GB"), {}
    for pid, user, command, run, cpu, rss, age, held in JOBS:
        processes[pid] = Process(pid, user, command, run, run and f"{runs}/{run}", cpu, int(rss * GB), age)
        for index, size in held.items():
            cards[index].processes[pid] = int(size * GB)
            cards[index].used += int(size * GB)
    for card, busy, celsius, watts in zip(
        cards, (100, 98, 99, 97, 54), (71, 76, 83, 74, 58), (388, 371, 395, 362, 204), strict=False
    ):
        card.busy, card.celsius, card.watts = busy, celsius, watts
    host(monkeypatch)
    monkeypatch.setattr(usage.ProcessScanner, "scan", lambda self: dict(processes))
    monkeypatch.setattr(usage, "in_container", lambda: False)
    return install(monkeypatch, *cards)
