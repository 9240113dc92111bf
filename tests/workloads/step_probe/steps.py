"""Training steps of known cost, as a user would write them."""

import atexit
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader

import segtui
from segtui.data import RingLoader

SAMPLE_BYTES = 50_000_000


class PretendClock:
    """It moves only when a step sleeps."""

    now = 0.0

    def read(self):
        self.now += 1e-7
        return self.now

    def sleep(self, seconds):
        self.now += seconds


if os.environ.get("STEP_CLOCK") == "pretend":
    clock = PretendClock()
    time.perf_counter, time.sleep = clock.read, clock.sleep


def linear(device, batch_size, work=lambda: None):
    model = torch.nn.Linear(4, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    inputs = torch.rand(batch_size, 4, device=device)

    def step():
        work()
        optimizer.zero_grad()
        loss = (model(inputs) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def by_hand(device, batch_size, work=lambda: None):
    """For tests that are not about the optimiser, as making one takes seconds of imports."""
    weights, inputs = torch.zeros(4, device=device, requires_grad=True), torch.rand(batch_size, 4, device=device)

    def step():
        work()
        loss = (inputs @ weights - 1).square().mean()
        loss.backward()
        weights.data, weights.grad = weights.data - 0.05 * weights.grad, None
        return loss

    return step


def sleeping(seconds, learning=by_hand):
    """Sleeps for each of `seconds` in turn. Tests replace the clock, so no time passes."""

    def make_step(device, batch_size):
        turns = itertools.cycle(seconds)
        return learning(device, batch_size, lambda: time.sleep(next(turns)))

    return make_step


STEADY_S = [30, 2, 2, *[2.0, 2.1, 1.9, 2.0] * 5]
steady, steady_with_an_optimiser = sleeping(STEADY_S), sleeping(STEADY_S, linear)
heating = sleeping([1 + 0.05 * index for index in range(100)])
stuttering = sleeping([1, 1, 1, 1, 11])


class SlowSamples:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(0.75)
        return torch.zeros(4)


def loading(device, batch_size, loader_class=DataLoader):
    loader = loader_class(SlowSamples(), batch_size=batch_size, num_workers=0)
    batches = (batch for _ in itertools.count() for batch in loader)
    return by_hand(device, batch_size, lambda: (next(batches), time.sleep(0.5)))


def ring_loading(device, batch_size):
    return loading(device, batch_size, RingLoader)


def loading_on_a_thread(device, batch_size):
    batches, thread = iter(DataLoader(range(400), batch_size)), ThreadPoolExecutor(1)
    return by_hand(device, batch_size, lambda: thread.submit(next, batches).result())


def one_epoch(device, batch_size):
    batches = iter(DataLoader(range(8), batch_size=4))
    return by_hand(device, batch_size, lambda: next(batches))


def elsewhere(device, batch_size):
    step = linear("meta", batch_size)
    return lambda: float(step().numel())  # a meta tensor has no value to read


def always_on_cpu(device, batch_size):
    return linear("cpu", batch_size)


def without_torch(device, batch_size):
    return lambda: None


def without_backward(device, batch_size):
    return lambda: time.sleep(2) or torch.ones(1)


def forward_only(device, batch_size):
    inputs = torch.ones(batch_size).to(device)
    return lambda: inputs.square().mean()


def five_updates(device, batch_size):
    update = linear(device, batch_size, lambda: time.sleep(1))
    return lambda: sum(update() for _ in range(5))


def saving(device, batch_size):
    log = open("steps.log", "w")  # noqa: PTH123, SIM115 (it is never flushed or closed)
    atexit.register(log.write, "exit\n")

    def work():
        log.write("step\n")
        torch.save({"batch_size": batch_size}, "model.pt")
        segtui.log(own=1)

    return by_hand(device, batch_size, work)


def leaving_a_thread(device, batch_size):
    threading.Thread(target=threading.Event().wait).start()
    return by_hand(device, batch_size)


def returns_a_loader(device, batch_size):
    return DataLoader(range(8), batch_size)


def raising(device, batch_size):
    return lambda: 1 / 0


def exiting(device, batch_size):
    sys.exit(0)


def crashing(device, batch_size):
    return lambda: signal.raise_signal(signal.SIGSEGV)


def needs_a_module(device, batch_size):
    __import__("no_such_module")


def failing_when_large(device, batch_size):
    """Above two samples it raises the error that STEP_ERROR names, as `Type: message`."""
    if batch_size > 2:
        kind, _, message = os.environ["STEP_ERROR"].partition(": ")
        raise {"OutOfMemoryError": torch.OutOfMemoryError, "RuntimeError": RuntimeError}[kind](message)
    return lambda: 1.0


def diverging_when_large(device, batch_size):
    return lambda: 1.0 if batch_size <= 2 else float("nan")


def diverging(device, batch_size):
    return iter([1.0, 1.0, 1.0, 1.0, float("nan")]).__next__


def unreduced(device, batch_size):
    return lambda: torch.zeros(batch_size)


def returns_the_loss(device, batch_size):
    return by_hand(device, batch_size)()


def forgets_batch_size(device):
    return linear(device, 1)


def wants_a_batch(device, batch_size):
    return lambda batch: 0.0


def hungry(device, batch_size):
    """Every sample costs SAMPLE_BYTES. Each process notes its PID, its batch and the RAM it began with."""
    import psutil

    step = linear(device, batch_size)
    step()
    with open(os.environ["STEP_LOG"], "a") as log:  # noqa: PTH123
        print(os.getpid(), batch_size, psutil.Process().memory_info().rss, file=log)
    return linear(device, batch_size, lambda: torch.ones(batch_size, SAMPLE_BYTES, dtype=torch.uint8, device=device))
