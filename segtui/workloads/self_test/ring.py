"""`RingLoader`: its batches against the dataset's own samples, and its speed beside torch's DataLoader."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from segtui.data import RingLoader
from segtui.workloads.self_test.session import Session

BATCH, WORKERS = 8, 2
TIMEOUT_S = 60


class Numbered:
    """No two samples have a value in common, so a slot that is written too early shows."""

    def __len__(self) -> int:
        return 20 * BATCH + 3

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        image = torch.arange(3 * 128 * 128, dtype=torch.float32).view(3, 128, 128) + index * 65536
        return {"image": image, "mask": torch.full((128, 128), index, dtype=torch.uint8)}


def check(session: Session) -> None:
    dataset, device = Numbered(), session.device
    with RingLoader(dataset, BATCH, num_workers=WORKERS, device=device, timeout=TIMEOUT_S) as ring:
        work, copies = torch.ones((64, 64) if session.on_cpu else (4096, 4096), device=device), []
        for batch in ring:
            work @ work  # the device falls behind the host, as it does in training
            copies.append({name: values.clone() for name, values in batch.items()})
        held = list(ring)
        expected = list(DataLoader(dataset, BATCH))
        wrong = sum(
            any(not torch.equal(found[name].cpu(), values) for name, values in right.items())
            for found, right in zip(copies + held, expected * 2, strict=True)
        )
        message = f"{2 * len(expected) - wrong} of {2 * len(expected)} batches equal DataLoader's on {device.type}"
        session.record("ring", not wrong, message + (", from pinned memory." if ring.pinned else "."))
        del held, copies

        pinned = device.type == "cuda"
        loader = DataLoader(
            dataset, BATCH, num_workers=WORKERS, pin_memory=pinned, persistent_workers=True, timeout=TIMEOUT_S
        )

        def epoch(batches: Iterable[Any]) -> None:
            for batch in batches:
                for values in batch.values():
                    values.to(device, non_blocking=pinned)

        session.race("ring", f"epoch of {len(ring)} batches", lambda: epoch(ring), lambda: epoch(loader), None)
