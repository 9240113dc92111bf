"""A workload from outside segtui that uses the whole documented contract, as its author wrote it for 0.1.0."""

import os
import signal
from typing import Literal

from pydantic import Field

from segtui.config.options import AnyPath, Bytes, ExistingPath, FunctionName, ModelName, Options, Seconds
from segtui.config.workload import Review, Verdict, Workload
from segtui.errors import InputError, Stopped, UnavailableError
from segtui.record.state.attempt import Check
from segtui.worker.job import Job
from tests.release.signatures import describe_members

JOB = ("artifacts", "cache", "shard", "num_shards", "attempt", "report", "uninterrupted")
REPORT = ("phase", "step", "progress", "log", "check", "warn", "results", "artifact", "preview", "info")
STATE = ("status", "duration_s", "info", "sample", "results", "checks", "peak", "series", "series_names")


class PluginOptions(Options):
    source: ExistingPath | None = Field(None, description="A path that exists.")
    target: AnyPath | None = Field(None, description="Any path.")
    model: ModelName = Field("someone/model", description="A model.")
    function: FunctionName = Field("built-in", description="A function.")
    size: Bytes = Field("2GB", description="A size.")
    wait: Seconds = Field("1h30m", description="A duration.")
    rate: int = Field(10, description="The speed to report.")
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
    job.report.phase("count", 3, "things")
    for step in range(1, 4):
        job.report.step(items=2, loss=1 / step)
    job.artifacts.mkdir(exist_ok=True)
    (job.artifacts / "note.txt").write_text("kept")
    job.report.artifact(job.artifacts / "note.txt")
    job.report.warn("key", "A warning.")
    job.report.check("own", options.ending != "check", "The workload's check.")
    job.report.results(verdict_passes=options.ending != "verdict")
    return {
        "items_per_s": options.rate,
        "score": 0.5,
        "count": 3,
        "shards": [[job.shard, job.num_shards, job.attempt]],
        "variable": os.environ.get("PLUGIN_RATE"),
        "job": describe_members(job, JOB),
        "job.report": describe_members(job.report, REPORT),
    }


def judge(state):
    check = Check("judged", state.results.get("verdict_passes", True), "The judge's check.")
    return Verdict([check], {"state": describe_members(state, STATE), "losses": state.series("loss").summary()})


def review(variants):
    figures = {
        index: {"rate": variant.options["rate"], "scored": sum(run["results"]["score"] for run in variant.runs)}
        for index, variant in enumerate(variants)
    }
    return Review(figures, {1: "Not to be trusted."}, ["A note."], f"Take {variants[0].label}.")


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
    sample_s=0.1,
    preflight=preflight,
    environment=lambda options: {"PLUGIN_RATE": str(options.rate)},
)
