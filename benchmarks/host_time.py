"""The CPU time that a tile takes the thread that feeds a GPU, on pretend CUDA, less that of being the device.

The peer does the same work on that thread alone, an image at a time. Photos are 512 px square, and fill one batch.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

from benchmarks.harness import Figure, finish
from segtui.inference.batches import predict_together
from segtui.training.semantic import tiles
from tests.pretend_cuda import Device, pretend_cuda
from tests.thin_models import KINDS, PHOTOS, Setting

MOST_MS = 10


def tile_ms(device: Device, setting: Setting, work: str, alone: bool) -> float:
    with mock.patch.object(tiles, "helper_threads", (lambda: 0) if alone else tiles.helper_threads):
        store, images = setting.store(0), setting.images()
    began = time.thread_time() - device.busy_s
    if work == "encode":
        store.add(store.cuts(setting.samples))
    else:
        for batch in [[one] for one in images] if alone else [images]:
            predict_together(batch)
    return 1000 * (time.thread_time() - device.busy_s - began) / sum(len(one.places()) for one in images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="Their median counts. One more warms up.")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)  # or torch's own threads would take a share of the work out of the count
    figures, tries = [], {}
    for kind in KINDS:
        with pretend_cuda() as device, tempfile.TemporaryDirectory() as folder:
            setting = Setting(kind, Path(folder), side=512, count=16 if kind in PHOTOS else 8)
            for work in ("encode", "predict"):
                pairs = [[tile_ms(device, setting, work, alone) for alone in (False, True)] for _ in range(rounds + 1)]
                ours, peer = zip(*pairs[1:], strict=True)
                name, median = f"{kind}, {work}", statistics.median(ours)
                figures.append(Figure(f"{name}: ms a tile", median, at_most=MOST_MS))
                figures.append(Figure(f"{name}: share of the peer's", median / statistics.median(peer), at_most=1))
                tries[name] = [round(one, 1) for one in ours]
    finish("host_time", *figures, tries_ms=tries)


if __name__ == "__main__":
    main()
