import itertools
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from segtui.errors import UnavailableError
from segtui.models import compiler as compiler_module
from segtui.models.compiler import Compiler

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def fresh_torch(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", compiler_module.default_compile_cache())


@pytest.fixture
def traced_only(monkeypatch):
    """Dynamo's tracing, guards and recompiles are real. Only the slow C++ step is left out."""
    monkeypatch.setattr(compiler_module, "BACKEND", "eager")


def test_only_compilation_during_timing_counts_as_a_recompile(traced_only):
    layer = nn.Linear(2, 2)
    with Compiler("default", CPU) as compiler:
        compiler.compile("layer", layer)
        layer(torch.ones(3, 2))
        with compiler.timing():
            layer(torch.ones(3, 2))
            assert compiler.account()["recompiles"] == 0
            layer(torch.ones(5, 2))
    account = compiler.account()
    assert (account["recompiles"], account["recompiled"], account["fell_back"]) == (1, ["layer"], [])
    assert account["seconds"] > 0


def test_giving_up_at_the_recompile_limit_is_seen(traced_only):
    layer, other = nn.ReLU(), nn.Tanh()
    with torch._dynamo.config.patch(recompile_limit=1), Compiler("default", CPU) as compiler:
        compiler.compile("layer", layer)
        compiler.compile("other", other)
        for rank in (1, 2, 3):
            layer(torch.ones([2] * rank))
            other(torch.ones(2))
    assert (compiler.account()["fell_back"], compiler.account()["compiled"]) == (["layer"], ["other"])


def test_giving_up_on_what_follows_a_graph_break_is_seen(traced_only):
    class Broken(nn.Module):
        def forward(self, x):
            torch._dynamo.graph_break()
            return x + len(self.word)

    part = Broken()
    with torch._dynamo.config.patch(recompile_limit=2), Compiler("default", CPU) as compiler:
        compiler.compile("part", part)
        for word in ("a", "bb", "ccc"):
            assert not compiler.account()["fell_back"]
            part.word = word
            part(torch.ones(2))
    assert compiler.account()["fell_back"] == ["part"]


@pytest.mark.parametrize(("device", "hours"), [("cpu", 0), ("cuda", 1)])
def test_on_cuda_the_first_run_of_a_graph_counts_as_compiling(monkeypatch, device, hours):
    ticks, runs = itertools.count(), []
    monkeypatch.setattr(compiler_module, "time", SimpleNamespace(perf_counter=lambda: next(ticks) + 3600 * len(runs)))
    monkeypatch.setattr(compiler_module, "BACKEND", lambda graph, _: lambda *inputs: runs.append(1) or graph(*inputs))
    monkeypatch.setattr(compiler_module, "_require_toolchain", lambda _: None)
    layer = nn.Linear(2, 2)
    with Compiler("default", torch.device(device)) as compiler:
        compiler.compile("layer", layer)
        for _ in range(3):
            layer(torch.ones(2))
    assert (len(runs), compiler.account()["seconds"] // 3600) == (3, hours)


def test_graph_breaks_are_counted(traced_only):
    class Broken(nn.Module):
        def forward(self, x):
            x = x + 1
            torch._dynamo.graph_break()
            return x * 2

    part = Broken()
    with Compiler("default", CPU) as compiler:
        compiler.compile("part", part)
        assert part(torch.ones(2)).tolist() == [4, 4]
    assert compiler.account()["graph_breaks"] >= 1
    assert compiler.account()["fell_back"] == []


def test_the_cache_is_cold_and_then_warm(tmp_path):
    layer, states = nn.Linear(2, 2), []  # a lone matrix product needs no C++ kernel, so this is quick
    for _ in range(2):
        torch.compiler.reset()
        vars(layer).pop("forward", None)
        with torch.inference_mode(), Compiler("default", CPU, tmp_path) as compiler:
            compiler.compile("layer", layer)
            layer(torch.ones(3, 2))
        states.append(compiler.account()["cache"])
    assert states == ["cold", "warm"]
    assert any(tmp_path.iterdir())


def test_a_missing_compiler_is_found_before_any_work(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-g++")
    with pytest.raises(UnavailableError) as raised:
        Compiler("default", CPU)
    assert raised.value.exit_code == 3
    assert "compile=false" in raised.value.advice


def test_a_failed_build_is_explained_in_one_line(monkeypatch):
    def backend(graph, inputs):
        raise RuntimeError("C++ compile error\n\nx.cpp:1:10: fatal error: Python.h: No such file or directory")

    monkeypatch.setattr(compiler_module, "BACKEND", backend)
    layer = nn.Linear(2, 2)
    with Compiler("default", CPU) as compiler, pytest.raises(UnavailableError, match=r"the layer.*python3-dev"):
        compiler.compile("layer", layer)
        layer(torch.ones(2))
