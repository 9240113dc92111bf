"""Run folders written event by event at fixed times, so that a screen of them is always the same."""

import math

from PIL import Image, ImageDraw

from segtui.record.events.lines import encode
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.record.storage.spec import Spec

BEGAN = 1_700_000_000.0
NOW = BEGAN + 121
ELSEWHERE = {"host": "node7", "boot": "b", "pid": 4000, "started": "1"}
HARDWARE = {"host": "node7", "cpu": "Test CPU", "cores": 8, "ram_bytes": 32e9, "gpus": ["Test GPU"]}
PROCESSES = [
    {
        "pid": 4000 + n,
        "role": role,
        "name": "python",
        "pss_bytes": size,
        "uss_bytes": size * 0.8,
        "rss_bytes": size * 1.3,
    }
    | {"cpu_percent": 90 / (n + 1), "gpu_bytes": None if n else 6e9}
    for n, (role, size) in enumerate([("main", 2e9), ("worker", 4e8), ("worker", 4e8)])
]
GPU = {"uuid": "GPU-1234", "name": "Test GPU", "used_bytes": 7e9, "total_bytes": 12e9, "utilisation_percent": 93}
GPU |= {"temperature_c": 61, "power_w": None, "reasons": {"power_w": "not supported"}}


class Recording:
    def __init__(self, run_id, age=0, **spec):
        spec = {"workload": "command", "name": run_id.partition("-")[2], "cwd": "/project", **spec}
        self.folder = RunFolder(runs_folder() / run_id)
        self.folder.artifacts.mkdir(parents=True)
        Spec(created=BEGAN - age, **spec).save(self.folder.spec_file)

    def start(self, rank=0, at=0, device="cuda:0"):
        self.attempt = self.folder.claim_attempt(rank)
        self.emit(at, "start", supervisor=ELSEWHERE, job=ELSEWHERE)
        return self.emit(at, "info", device=device, hardware=HARDWARE, versions={"torch": "2.9.0"})

    def emit(self, at, ev, /, **fields):
        with self.attempt.events.open("ab") as file:
            file.write(encode({"t": BEGAN + at, "ev": ev, **fields}))
        return self

    def say(self, text):
        with self.attempt.output.open("ab") as file:
            file.write(text if isinstance(text, bytes) else f"{text}\n".encode())
        return self

    def train(self, seconds=120, speed=1.0, gpu=True, every=1):
        steady = {"ram_kind": "pss", "ram_limit_bytes": 4e9, "ram_limit_kind": "cgroup", "processes": PROCESSES}
        steady |= {"shm_bytes": 1e8, "shm_total_bytes": 2e9}
        seen = {"gpu_scope": "process", "gpu_limit_bytes": 12e9, "gpus": [GPU], "gpu_percent": 93}
        self.emit(0, "phase", name="load").emit(0, "sample", **steady, **(seen if gpu else {"gpu_reason": "no driver"}))
        for t in range(every, seconds + 1, every):
            ram = 2.8e9 * (1 - math.exp(-t / 12)) + 4e7 * math.sin(t / 3)
            self.emit(t, "sample", ram_bytes=ram, cpu_percent=165, gpu_bytes=min(t * 3e8, 6e9) if gpu else None)
            if t == 20:
                self.emit(t, "phase", name="train", total=400, unit="steps", done=0)
            if t > 20:
                loss = 0.1 + 0.8 * math.exp((20 - t) * speed / 25) + 0.02 * math.sin(t)
                items = (40 + 3 * math.sin(t / 2)) * speed
                values = {"loss": loss, "iou": 1 - loss}
                self.emit(t, "metrics", values=values, items=items, seconds=1, done=round((t - 20) * 2 * speed))
            if t % 10 == 0:
                self.say(f"epoch {t // 10}: [/] a bracket is only text")
        return self

    def preview(self, name, caption):
        picture = Image.new("RGB", (160, 90), "#203040")
        ImageDraw.Draw(picture).rectangle((40, 33, 119, 59), "#e05050")
        picture.save(self.folder.artifacts / name)
        return self.emit(
            100, "info", preview={"path": f"artifacts/{name}", "caption": caption}, artifact=f"artifacts/{name}"
        )

    def end(self, at=120, status="ok", **cause):
        return self.emit(at, "end", status=status, cause=cause or None).folder


def live_run():
    run = (
        Recording("a1a1a1-cracks", options={"command": ["python", "train.py"]}, limits={"time_s": 3600}).start().train()
    )
    run.preview("one.png", "road.jpg: before").preview("two.png", "road.jpg: after")
    run.emit(100, "check", name="data", passed=True, message="Every image has its mask.")
    return run.emit(110, "info", warning={"key": "ram", "message": "RAM grows by 2 MB a minute."}).folder


def finished_run(run_id="b2b2b2-baseline", speed=1.0, age=100, lr="1e-4", **spec):
    options = {"command": ["python", "train.py"], "lr": lr}
    run = Recording(run_id, age, options=options, headline=["iou"], **spec).start().train(speed=speed)
    trials = [{"batch_size": 2, "peak_bytes": 2e9}, {"batch_size": 4, "peak_bytes": 3.5e9}]
    return run.emit(120, "info", results={"iou": 0.56, "trials": trials}).end()


def scored_run(run_id="a7a7a7-unet", setup_s=5, top=0.7, steps=True, outlier=None):
    """A script that validates after each of ten epochs of 50 steps, and is best in the eighth."""
    run = Recording(run_id, options={"command": ["python", "train.py"]}, headline=["loss"]).start(device="cpu")
    for t in range(1, setup_s + 51):
        run.emit(t, "sample", ram_bytes=min(t, 10) * 1e8, ram_kind="pss", cpu_percent=150 + t % 7, gpu_reason="none")
        if (done := t - setup_s) < 1:
            continue
        loss, epoch = outlier if outlier and done == 20 else 0.2 + 1 / (1 + done / 5), math.ceil(done / 5)
        values, known = {"loss": loss, "optim/lr": 1e-3 / done}, {"step": 10 * done, "epoch": epoch}
        if done % 5 == 0:
            iou = round(top * (1 - abs(epoch - 8) / 10), 3)
            values |= {"val_loss": 0.4 + 1 / epoch, "val_iou": iou, "train_iou": iou + 0.1}
            known |= {"best": {"val_iou": {"value": iou, **known}}} if epoch <= 8 else {}
            run.say(f"Epoch {epoch}: 100%|{'█' * 60}| 50/50 [00:05<00:00, 10.0it/s, loss={loss:.3f}]")
        run.emit(t, "metrics", values=values, items=80, seconds=1, **(known if steps else {}))
    return run.emit(t, "info", results={"loss": loss}).end(t)


def dead_run():
    run = (
        Recording("c3c3c3-greedy", 200, options={"command": ["python", "big.py"]})
        .start(device="cpu")
        .train(60, gpu=False)
    )
    run.emit(60, "metrics", values={"loss": "NaN"}).say("Traceback (most recent call last):")
    message, advice = "The kernel killed it for lack of memory.", "Lower the batch size."
    return run.end(61, "failed", kind="oom-kill", message=message, advice=advice, last={"ram_bytes": 4e9})


def ranked_run(ranks=8):
    """Rank 2 is slow and rank 5 has died."""
    run = Recording("d4d4d4-clips", 300, ranks=ranks)
    for rank in range(ranks):
        run.start(rank).train(speed=0.2 if rank == 2 else 1, every=10).say(f"hello from rank {rank}")
        if rank == 5:
            run.end(120, "failed", kind="gpu-oom", message="CUDA ran out of memory.")
    return run.folder


def sweep_in_progress():
    from segtui.report.comparison.build import compare_runs

    done = [
        finished_run(f"e{n}e{n}e{n}-lr", 1 + n % 2 / 2 + n / 100, 500, f"1e-{4 + n % 2}", parent="f6f6f6-lr")
        for n in range(4)
    ]
    sweep = Recording("f6f6f6-lr", 400, sweep={"lr": ["1e-4", "1e-5"]}, repeats=3).start()
    sweep.emit(110, "phase", name="lr=1e-4, run 3 of 3", total=6, done=4, unit="runs").say("lr=1e-5, run 2 of 3: ok.")
    return sweep.emit(110, "info", comparison=compare_runs(done)).folder
