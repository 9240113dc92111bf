"""`train.py BATCH_SIZE [FLAG...]`: a script that saves whenever it can, and that has no room for a batch of 4."""

import atexit
import shutil
import signal
import sys
import time
from pathlib import Path

import torch

EPOCHS, SIZE, FLAGS = 5, int(sys.argv[1]), sys.argv[2:]


def save(*_):
    torch.save(model.state_dict(), "best.pt")
    Path("draft").write_text("barely trained")
    Path("draft").replace("last.pt")
    with Path("log.csv").open("a") as log:
        log.write("a row\n")


def note(what):
    with Path("notes").open("a") as notes:
        notes.write(f"{what}\n")


if "clears" in FLAGS:
    shutil.rmtree("old")
    Path("old").mkdir()
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01) if "optimises" in FLAGS else None  # it takes seconds to import
loader = torch.utils.data.DataLoader(torch.rand(600, 4), SIZE)
atexit.register(note, "exit handler")
signal.signal(signal.SIGTERM, lambda *_: note("signal handler"))
try:
    for _epoch in range(EPOCHS):
        for batch in loader:
            if SIZE > 3:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            time.sleep(0.02)
            model(batch).square().mean().backward()
            if optimizer:
                optimizer.step()
                note("step")
                save()
finally:
    note("finally")
