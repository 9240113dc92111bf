"""Training loops as people write them. Each returns what must not depend on the hooks. They also run on Python 3.8."""

import copy
import hashlib
import itertools
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback

import torch
import torch._dynamo
from torch import nn
from torch.utils.data import DataLoader, Dataset, Sampler


class Numbers(Dataset):
    def __init__(self, length=24, load_s=0.0, broken=None):
        self.length, self.load_s, self.broken = length, load_s, broken

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.load_s)  # the slow line
        if index == self.broken:
            raise ValueError("a damaged file")
        return torch.rand(4)


def parts(optimizer=torch.optim.Adam):
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    return model, optimizer(model.parameters(), lr=0.01)


def digest(*models):
    weights = b"".join(value.numpy().tobytes() for model in models for value in model.state_dict().values())
    return hashlib.sha256(weights + torch.get_rng_state().numpy().tobytes()).hexdigest()


def learn(model, optimizer, batch):
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def validated():
    model, optimizer = parts()
    losses = []
    for batch in DataLoader(Numbers(12), 2):  # a scan, as for the dataset's mean
        batch.mean()
    for _ in range(3):
        losses += [learn(model, optimizer, batch) for batch in DataLoader(Numbers(22), 4, shuffle=True)]
        for batch in DataLoader(Numbers(10, load_s=0.05), 5):
            with torch.no_grad():
                model(batch)
    return {"weights": digest(model), "losses": [losses[0], losses[-1]]}


def accumulated():
    model, optimizer = parts()
    losses = []
    for index, batch in enumerate(DataLoader(Numbers(48), 2), 1):
        loss = model(batch).square().mean() / 4
        loss.backward()
        losses.append(loss.item())
        if index % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
    return {"weights": digest(model), "losses": [sum(losses[:4]), sum(losses[-4:])]}


def accumulated_with_a_rest(steps_on_it=True):
    model, optimizer = parts()
    for _ in range(3):
        for index, batch in enumerate(DataLoader(Numbers(50), 2), 1):
            model(batch).square().mean().backward()
            if index % 8 == 0 or (index == 25 and steps_on_it):
                optimizer.step()
                optimizer.zero_grad()
    return {"weights": digest(model)}


def accumulated_into_the_next_epoch():
    return accumulated_with_a_rest(False)


def scaled():
    model, optimizer = parts()
    scaler, losses = torch.amp.GradScaler("cpu"), []
    for index, batch in enumerate(DataLoader(Numbers(), 4)):
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        if index == 2:
            model[0].weight.grad.fill_(float("inf"))
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return {"weights": digest(model), "losses": [losses[0], losses[-1]], "scale": scaler.get_scale()}


def adversarial():
    (maker, making), (judge, judging) = parts(), parts()
    making.param_groups[0]["lr"], losses = 0.5, []
    for batch in DataLoader(Numbers(), 4):
        losses.append(learn(judge, judging, batch))
        learn(maker, making, batch)
    return {"weights": digest(maker, judge), "losses": [losses[0], losses[-1]]}


def trained_on(batches):
    model, optimizer = parts()
    for batch in batches:
        learn(model, optimizer, batch)
    return {"weights": digest(model)}


def cycled():
    return trained_on(itertools.islice(itertools.cycle(DataLoader(Numbers(), 4)), 30))


def listed():
    return trained_on(list(DataLoader(Numbers(), 4)) * 2)


def zipped(unlabelled=24):
    loaders = DataLoader(Numbers(), 4), DataLoader(Numbers(unlabelled), 4)
    return trained_on(map(torch.cat, zip(*loaders)))  # noqa: B905


def zipped_unevenly():
    return zipped(400)


class Wrapped(torch.optim.SGD):
    def step(self):
        return super().step()


def nested():
    parts(torch.optim.SGD)
    model, optimizer = parts(Wrapped)
    for _ in range(7):
        learn(model, optimizer, torch.rand(4, 4))
    return {"weights": digest(model)}


def closures():
    model, optimizer = parts(torch.optim.LBFGS)
    losses = []

    def closure():
        optimizer.zero_grad()
        loss = model(torch.ones(4, 4)).square().mean()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return {"weights": digest(model), "last": losses[-1]}


def by_hand():
    weight = torch.ones(4, requires_grad=True)
    for batch in DataLoader(Numbers(), 4):
        (batch @ weight).square().mean().backward()
        weight.data -= 0.1 * weight.grad
    return {"weights": weight.tolist()}


def predicting():
    model, _ = parts()
    with torch.no_grad():
        return {"sum": sum(model(batch).sum().item() for batch in DataLoader(Numbers(load_s=0.02), 4))}


def slow_workers():
    model, optimizer = parts()
    for batch in DataLoader(Numbers(64, load_s=0.05), 4, num_workers=2):
        learn(model, optimizer, batch)
    return {"weights": digest(model)}


class OwnLoader:
    def __next__(self):
        time.sleep(0.15)  # the slow line of its own loader
        return torch.rand(4, 4)


def own_loader():
    (model, optimizer), loader = parts(), OwnLoader()
    for _ in range(12):
        learn(model, optimizer, next(loader))
    return {"weights": digest(model)}


class Slow(nn.Linear):
    def forward(self, batch):
        time.sleep(0.15)
        return super().forward(batch)


def generator_loop():
    model = Slow(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def steps():
        for _ in range(10):
            yield learn(model, optimizer, torch.rand(4, 4))

    return {"losses": list(steps())}


def behind_a_queue():
    results = queue.Queue()
    threading.Timer(0.1, lambda: results.put(accumulated())).start()
    return results.get()


def in_a_thread():
    model, optimizer = parts()
    thread = threading.Thread(target=lambda: [learn(model, optimizer, batch) for batch in DataLoader(Numbers(), 4)])
    thread.start()
    thread.join()
    return {"weights": digest(model)}


def compiled():
    torch._dynamo.config.automatic_dynamic_shapes = False
    (model, optimizer), graphs = parts(), []

    def backend(graph, _):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    fast = torch.compile(model, backend=backend, fullgraph=True)
    step = torch.compile(lambda: optimizer.step(), backend=backend)
    for batch in DataLoader(Numbers(), 4):
        optimizer.zero_grad()
        fast(batch).square().mean().backward()
        step()
    return {"weights": digest(model), "graphs": graphs, "breaks": breaks()}


def compiled_whole():
    model, optimizer = parts(torch.optim.SGD)
    scaler = torch.amp.GradScaler("cpu", enabled=False)

    @torch.compile(backend="eager")
    def step(batch):
        optimizer.zero_grad()
        scaler.scale(model(batch).square().mean()).backward()
        scaler.step(optimizer)

    for batch in DataLoader(Numbers(), 4):
        step(batch)
    return {"weights": digest(model), "breaks": breaks()}


def breaks():
    counters = torch._dynamo.utils.counters
    return [sum(counters["graph_break"].values()), counters["stats"]["unique_graphs"]]


class Drawing(Sampler):
    def __init__(self):
        pass

    def __len__(self):
        return random.randrange(5, 9)

    def __iter__(self):
        return iter(range(8))


def untouched():
    random.seed(0)
    (model, optimizer), loader = parts(), DataLoader(Numbers(), 4, sampler=Drawing())
    for batch in loader:
        learn(model, optimizer, batch)
    things = (model, optimizer, loader)
    try:
        [None for _ in DataLoader(Numbers(broken=3), 2)]
    except ValueError as error:
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    return {
        "attributes": [sorted(vars(thing)) for thing in (*things, *copy.deepcopy(things))],
        "pickled": pickle.loads(pickle.dumps(torch.autograd.backward)) is torch.autograd.backward,
        "foreign": any(b"segtui" in pickle.dumps(thing) for thing in (model, optimizer)),
        "random": random.random(),
        "traceback": frames if sys.version_info >= (3, 11) else [name for name in frames if name != "timed"],
        "signals": [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())],
        "threads": threading.active_count(),
        "excepthook": sys.excepthook is sys.__excepthook__,
    }


def failing_hook():
    if timeline := sys.modules.get("segtui.inject.timeline"):
        timeline.Timeline.backward_ended = lambda *_: 1 / 0
    return accumulated()


def ranks(rank=None):
    """Rank 1 of torchrun is slow. Outside torchrun this forks its own second rank."""
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    else:
        rank = int(os.fork() == 0)
        torch.distributed.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)  # noqa: PTH100
    torch.manual_seed(0)
    model, optimizer = parts()
    shared, data = nn.parallel.DistributedDataParallel(model), Numbers(80, load_s=0.05 * torch.distributed.get_rank())
    for batch in DataLoader(data, 4, sampler=torch.utils.data.DistributedSampler(data)):
        learn(shared, optimizer, batch)
    torch.distributed.barrier()
    if rank:
        os._exit(0)
    return {"weights": digest(model)}


LOOPS = {
    loop.__name__: loop
    for loop in (
        *(validated, accumulated, scaled, adversarial, nested, closures, by_hand, predicting, slow_workers, own_loader),
        *(cycled, listed, zipped, zipped_unevenly, behind_a_queue),
        *(accumulated_with_a_rest, accumulated_into_the_next_epoch),
        *(generator_loop, in_a_thread, compiled, compiled_whole, untouched, failing_hook, ranks),
    )
}

if __name__ == "__main__":
    print("weights", ranks()["weights"], flush=True)
    torch.distributed.destroy_process_group()
