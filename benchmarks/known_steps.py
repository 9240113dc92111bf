"""A training script whose steps have a known length. Its last line is the seconds that its loop took."""

import sys
import time

import torch

COMPUTE_S, WAIT_S = 0.06, 0.04
EPOCHS, BATCHES = 2, 100
WORKERS = int(sys.argv[1])


class Slow(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(WORKERS * (COMPUTE_S + WAIT_S) if WORKERS else WAIT_S)  # workers load side by side, and meanwhile
        return torch.ones(1)


model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = torch.utils.data.DataLoader(Slow(), num_workers=WORKERS)
began = time.perf_counter()
for _epoch in range(EPOCHS):
    for batch in loader:
        due = time.perf_counter() + COMPUTE_S
        loss = model(batch).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(max(due - time.perf_counter(), 0))
print(time.perf_counter() - began)
