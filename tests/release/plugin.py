"""A workload from outside segtui that uses all that the manual shows, under the names that it shows."""

import os
import signal
from typing import Literal

from pydantic import Field

import segtui
from segtui.config.options import AnyPath, Bytes, ExistingPath, FunctionName, ModelName, Options, Seconds
from segtui.config.workload import Workload
from segtui.errors import InputError, Stopped, UnavailableError
from segtui.worker.job import Job


class PluginOptions(Options):
    source: ExistingPath | None = Field(None, description="A path that exists.")
    target: AnyPath | None = Field(None, description="Any path.")
    model: ModelName = Field("someone/model", description="A model.")
    function: FunctionName = Field("built-in", description="A function.")
    size: Bytes = Field("2GB", description="A size.")
    wait: Seconds = Field("1h30m", description="A duration.")
    rate: int = Field(10, description="The speed to report.")
    on_device: bool = Field(False, description="Ask for the device, which imports torch.")
    ending: Literal["ok", "check", "verdict", "input", "unavailable", "stop"] = Field("ok", description="How to end.")


def preflight(options):
    if options.rate < 0:
        raise InputError("The rate is negative.", "Raise it.")


def run(options: PluginOptions, job: Job):
    if options.ending in ("input", "unavailable"):
        raise (InputError if options.ending == "input" else UnavailableError)("It can't be done.", "Do otherwise.")
    if options.ending == "stop":
        try:
            with job.uninterrupted():
                os.kill(os.getpid(), signal.SIGTERM)
                job.report.results(held_back=True)
        except Stopped:
            job.report.results(raised=True)
            raise
    job.report.phase(name="count", total=3, unit="things")
    for step in range(1, 4):
        job.report.position(step=step, epoch=step / 3)
        job.report.step(items=2, loss=1 / step)
    job.report.log(level=7)
    job.artifacts.mkdir(exist_ok=True)
    (job.artifacts / "note.txt").write_text("kept")
    job.report.artifact(path=job.artifacts / "note.txt")
    job.report.preview(path=job.artifacts / "overlay.png", caption="An overlay.")
    job.report.warn(key="key", message="A warning.")
    job.report.check(name="own", passed=options.ending != "check", message="The workload's check.")
    job.report.skip(name="elsewhere", reason="It can't be made here.")
    job.report.results(verdict_passes=options.ending != "verdict")
    return {
        "items_per_s": options.rate,
        "score": 0.5,
        "count": 3,
        "shards": [[job.shard, job.num_shards, job.attempt]],
        "variable": os.environ.get("PLUGIN_RATE"),
        "cache": str(job.cache),
        "device": str(job.device) if options.on_device else None,
    }


def judge(state):
    check = segtui.Check("judged", state.results.get("verdict_passes", True), "The judge's check.")
    return segtui.Verdict([check], {"losses": state.series("loss").summary()})


def review(variants):
    figures = {
        index: {"rate": variant.options["rate"], "scored": sum(run["results"]["score"] for run in variant.runs)}
        for index, variant in enumerate(variants)
    }
    return segtui.Review(figures, {1: "Not to be trusted."}, ["A note."], f"Take {variants[0].label}.")


WORKLOAD = Workload(
    name="plugin",
    summary="Use the whole contract",
    options=PluginOptions,
    run=f"{__name__}:run",
    judge=f"{__name__}:judge",
    review=f"{__name__}:review",
    speed="items_per_s",
    quality="score",
    headline=("count",),
    summed=("count", "shards"),
    shardable=True,
    templated=(),
    own_model=False,
    sample_s=0.1,
    preflight=preflight,
    environment=lambda options: {"PLUGIN_RATE": str(options.rate)},
)
