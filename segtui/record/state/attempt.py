"""Folds the events of one attempt of one rank into its state."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, cast, get_args

from segtui.errors import CauseKind
from segtui.record.events.lines import Aggregate, Event
from segtui.record.events.metric_room import DETAILED, MOST_METRICS, WARNING, has_room, no_room
from segtui.record.events.names import is_earlier, is_essential, is_training_loss, loss_rank, without_split
from segtui.record.events.trust import Trust
from segtui.record.schema.documents import Ending
from segtui.record.state.series import Series
from segtui.record.state.training_history import TrainingHistory
from segtui.record.storage.identity import Identity

SUPERVISOR = "supervisor"
SAMPLED = ("ram_bytes", "gpu_bytes", "shm_bytes", "cpu_percent", "gpu_percent", "rss_bytes")
MEASURED_BY_US = ("fps", "torch_allocated_bytes", "torch_reserved_bytes", "torch_peak_bytes")
ENDINGS = get_args(Ending)
MOST_KEPT = 500  # phases, previews and artifacts
RATE_MARKS = 60
SCRIPT_LOSS = "script_loss"  # the loss that a script prints, where the hooks have that of each step


@dataclass(frozen=True)
class Cause:
    """Why a run did not end well. `last` holds its final figures."""

    kind: CauseKind
    message: str
    advice: str = ""
    last: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    message: str
    skipped: bool = False  # it could not be made, for the reason in the message, and so does not fail the run


@dataclass(frozen=True)
class Outcome:
    status: Ending
    cause: Cause | None = None
    exit_code: int | None = None  # the job's own; 128 + N for signal N

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Outcome:
        cause, code = stored.get("cause"), stored.get("exit_code")
        if stored["status"] not in ENDINGS:
            raise ValueError("unknown status")
        if cause:
            kind, message, advice = (str(cause.get(key, "")) for key in ("kind", "message", "advice"))
            cause = Cause(cast(CauseKind, kind), message, advice, {**cause.get("last", {})})
        return cls(stored["status"], cause or None, None if code is None else int(code))


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError("not finite")
    return number


def _optional(value: Any) -> float | None:
    return None if value is None else _finite(value)


def _keep(items: list[Any], item: Any) -> None:
    """Append, giving up the oldest but for the first few, which tell how the run began."""
    items.append(item)
    if len(items) > MOST_KEPT:
        del items[MOST_KEPT // 10]


@dataclass
class AttemptState:
    rank: int = 0
    number: int = 0
    supervisor: Identity | None = None
    job: Identity | None = None
    started: float | None = None  # when the job did
    updated: float = 0.0  # the latest event of any writer
    heartbeat: float = 0.0  # the supervisor's latest event
    active: float = 0.0  # the latest metric or phase
    ended: float | None = None
    lag_s: float = 0.0  # by how much the wall clock is ahead of the times in its events
    final_sizes: dict[str, int] = field(default_factory=dict)  # of the job's event files, as its supervisor left them
    outcome: Outcome | None = None  # the supervisor's verdict
    reported: Outcome | None = None  # how the worker itself says it ended
    info: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    sample: dict[str, Any] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    previews: list[list[str]] = field(default_factory=list)  # path, caption
    phases: list[list[Any]] = field(default_factory=list)  # time, name
    done: float | None = None
    total: float | None = None
    unit: str = ""
    stated_eta_s: float | None = None
    eta_of_phase: bool = False  # an unknown number of epochs will follow
    marks: list[list[float]] = field(default_factory=list)  # recent (time, done), for the time left
    series: dict[str, Series] = field(default_factory=dict)
    shares: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # name, writer: value, valid until
    trust: dict[str, int] = field(default_factory=dict)
    training: TrainingHistory = field(default_factory=TrainingHistory)
    rate_sum: float = 0.0
    rate_seconds: float = 0.0
    dropped: int = 0
    damaged: int = 0

    def apply(self, writer: str, event: Event) -> None:
        """Take one event. Kinds from a later version are ignored; one with impossible fields is counted as damaged."""
        t, body = float(event["t"]), {key: value for key, value in event.items() if key not in ("t", "ev")}
        self.updated = max(self.updated, t)
        if writer == SUPERVISOR:
            self.heartbeat = max(self.heartbeat, t)
        try:
            if handler := getattr(self, f"_on_{event['ev']}", None):
                handler(writer, t, body)
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError):
            self.damaged += 1

    def _on_start(self, writer: str, t: float, body: Event) -> None:
        for role in ("supervisor", "job"):
            if who := body.get(role):
                setattr(self, role, Identity(str(who["host"]), str(who["boot"]), int(who["pid"]), str(who["started"])))
        if "job" in body:
            self.started = t
            if self.trust.get(":phase") == Trust.LINES_COUNTED:  # so far it has only said what it waits for
                self.phases.clear()

    def _on_info(self, writer: str, t: float, body: Event) -> None:
        self.dropped += int(body.pop("dropped", 0))
        self.lag_s = _finite(body.pop("clock_lag_s", self.lag_s))
        self.results.update(body.pop("results", {}))
        if (artifact := body.pop("artifact", None)) and str(artifact) not in self.artifacts:
            _keep(self.artifacts, str(artifact))
        if preview := body.pop("preview", None):
            self.previews[:] = [old for old in self.previews if old[0] != preview["path"]]
            if not preview.get("removed"):
                _keep(self.previews, [str(preview["path"]), str(preview.get("caption", ""))])
        if warning := body.pop("warning", None):
            self.warnings.pop(key := str(warning["key"]), None)
            if warning["message"] and len(self.warnings) < MOST_KEPT:
                self.warnings[key] = str(warning["message"])
        for key, value in body.items():
            both_tables = isinstance(value, dict) and isinstance(self.info.get(key), dict)
            self.info[key] = {**self.info[key], **value} if both_tables else value

    def _trusts(self, name: str, body: Event) -> bool:
        trust = int(body.get("trust", Trust.LOGGED))
        if trust > self.trust.get(name, trust):
            self._forget(name)
        if name in self.trust or name == "loss" or len(self.trust) < 2 * MOST_METRICS:
            self.trust[name] = max(trust, self.trust.get(name, trust))
        return trust >= self.trust.get(name, trust)

    def _forget(self, name: str) -> None:
        self.series.pop(name, None)
        self.trust.pop(name, None)
        if name == "fps":
            self.shares.pop(name, None)
            self.info.pop("fps_unit", None)
            self.rate_sum = self.rate_seconds = 0.0

    def _on_phase(self, writer: str, t: float, body: Event) -> None:
        name, total, done = str(body["name"]), _optional(body.get("total")), _optional(body.get("done"))
        if not self._trusts(":phase", body):
            return
        if not self.phases or self.phases[-1][1] != name:
            _keep(self.phases, [t, name])
        if int(body.get("trust", Trust.LOGGED)) >= self.trust.get(":progress", 0):
            self.done, self.total, self.unit, self.stated_eta_s = done, total, str(body.get("unit", "")), None
            self.marks = [] if done is None else [[t, done]]
        self.active = t if self.started else self.active

    def _on_metrics(self, writer: str, t: float, body: Event) -> None:
        self.active = max(self.active, t)
        trust, prefix = int(body.get("trust", Trust.LOGGED)), self.training.prefix_at(t)
        for given, stored in body.get("values", {}).items():
            # Peaks and limits go by our samples alone.
            name = prefix + (f"job_{given}" if given in SAMPLED else given)
            if given == "loss":
                name = self._name_of_loss(prefix, trust)
            if self._trusts(name, body):
                self._add(name, t, Aggregate.load(stored))
        self.training.apply(t, body, trust)
        for name, value in body.get("gauges", {}).items():
            self._share(name, writer, t, _finite(value), 1e9)
        if body.get("withdraw_speed") and self.trust.get("fps") == body.get("trust"):
            self._forget("fps")
        if (seconds := _finite(body.get("seconds", 0))) > 0 and self._trusts("fps", body):
            rate = self._share("fps", writer, t, _finite(body["items"]) / seconds, max(2 * seconds, 2.0))
            self.rate_sum += rate * seconds
            self.rate_seconds += seconds
            if body.get("unit"):
                self.info["fps_unit"] = str(body["unit"])
        if ("total" in body or "done" in body) and self._trusts(":progress", body):
            self.total = _optional(body.get("total", self.total))
            if "done" in body:
                self._advance(t, _finite(body["done"]))
                self.stated_eta_s, self.eta_of_phase = _optional(body.get("eta_s")), bool(body.get("eta_of_phase"))
                self.unit = str(body.get("counts", self.unit))

    def _name_of_loss(self, prefix: str, trust: int) -> str:
        """The hooks' loss does not replace the script's own, which may be a mean or leave out a part, but moves it."""
        name, held = f"{prefix}loss", self.trust.get(f"{prefix}loss")
        if held == Trust.STEPPED and Trust.PRINTED <= trust < Trust.STEPPED:
            return prefix + SCRIPT_LOSS
        if trust == Trust.STEPPED and held in (Trust.PRINTED, Trust.PASSED):
            self._rename(name, prefix + SCRIPT_LOSS)
        return name

    def _rename(self, old: str, new: str) -> None:
        if old in self.series:
            self.series[new] = self.series.pop(old)
        if old in self.trust:
            self.trust[new] = self.trust.pop(old)

    def _on_training(self, writer: str, t: float, body: Event) -> None:
        """A training begins. The metrics of the one before it make way, under names that say whose they are."""
        if prefix := self.training.begin(t):
            for name in list(self.series):
                if name not in (*SAMPLED, *MEASURED_BY_US) and not is_earlier(name):
                    self._rename(name, prefix + name)

    def _on_counted(self, writer: str, t: float, body: Event) -> None:
        self.training.place(_finite(body["at"]), _finite(body["step"]))

    def _advance(self, t: float, done: float) -> None:
        if self.done is not None and done < self.done:
            self.marks.clear()
        self.done = done
        if len(self.marks) > 1 and t - self.marks[-2][0] < 1:
            self.marks.pop()
        self.marks = [*self.marks[-RATE_MARKS:], [t, done]]

    def _share(self, name: str, writer: str, t: float, value: float, valid_s: float) -> float:
        """Record a figure that adds up over writers, as the speeds of torchrun's ranks do, and return the total."""
        shares = {key: held for key, held in self.shares.get(name, {}).items() if held[1] > t}
        self.shares[name] = shares = {**shares, writer: [value, t + valid_s]}
        total = sum(held[0] for held in shares.values())
        self._add(name, t, Aggregate.of(total))
        return total

    def _add(self, name: str, t: float, part: Aggregate) -> None:
        if name not in self.series:
            ours = name in (*SAMPLED, *MEASURED_BY_US)
            if not (ours or has_room(name, len(self.series))):
                self.warnings.setdefault(WARNING, no_room(name))
                return
            self.series[name] = Series(coarse=len(self.series) >= DETAILED and not (ours or is_essential(name)))
        self.series[name].add(t, part)

    def _on_sample(self, writer: str, t: float, body: Event) -> None:
        if body.get("gpu_scope") == "process" and self.sample.get("gpu_scope") == "device":
            self.series.pop("gpu_bytes", None)  # other people's memory, seen before the driver listed the run
        for name in SAMPLED:
            if body.get(name) is not None:
                self._add(name, t, Aggregate.of(_finite(body[name])))
        self.sample.update(body)

    def _on_check(self, writer: str, t: float, body: Event) -> None:
        check = Check(str(body["name"]), bool(body["passed"]), str(body.get("message", "")), bool(body.get("skipped")))
        self.checks[check.name] = check

    def _on_end(self, writer: str, t: float, body: Event) -> None:
        for shares in self.shares.values():
            if writer in shares:  # it still counts for writers that send their own last figures just after it
                shares[writer][1] = min(shares[writer][1], t + 0.25)
        if writer == SUPERVISOR:
            self.outcome, self.ended = Outcome.load(body), t
            self.final_sizes = {str(name): int(size) for name, size in body.get("files", {}).items()}
        elif "status" in body:
            self.reported = Outcome.load(body)

    @property
    def losses(self) -> list[Series]:
        """What tells whether it diverged: the training loss by any name, else its parts, else the validation loss."""
        own = {name: series for name, series in self.series.items() if not is_earlier(name)}
        if SCRIPT_LOSS in own and own[SCRIPT_LOSS].total.nonfinite:  # a script may take no step on such a loss
            return [own[SCRIPT_LOSS]]
        if ranks := {name: rank for name in own if (rank := loss_rank(name))}:
            return [own[min(ranks, key=lambda name: ranks[name])]]
        parts = [series for name, series in own.items() if is_training_loss(name)]
        return parts or [series for name, series in own.items() if loss_rank(without_split(name))]

    @property
    def last_loss(self) -> float | None:
        return sum(series.total.last for series in losses) if (losses := self.losses) else None

    @property
    def eta_s(self) -> float | None:
        """Time left as stated, or else at the pace of the latest progress reports."""
        if self.stated_eta_s is not None:
            return self.stated_eta_s
        if self.total is None or len(self.marks) < 2:
            return None
        (t0, done0), (t1, done1) = self.marks[0], self.marks[-1]
        return max(self.total - done1, 0) * (t1 - t0) / (done1 - done0) if done1 > done0 else None

    def dump(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self)}
        for name in ("supervisor", "job", "outcome", "reported"):
            stored[name] = stored[name] and asdict(stored[name])
        stored["checks"] = [asdict(check) for check in self.checks.values()]
        stored["series"] = {name: series.dump() for name, series in self.series.items()}
        stored["training"] = self.training.dump()
        return stored

    @classmethod
    def load(cls, stored: dict[str, Any]) -> AttemptState:
        rich = {
            **{name: stored[name] and Identity(**stored[name]) for name in ("supervisor", "job")},
            **{name: stored[name] and Outcome.load(stored[name]) for name in ("outcome", "reported")},
            "checks": {check["name"]: Check(**check) for check in stored["checks"]},
            "series": {name: Series.load(series) for name, series in stored["series"].items()},
            "training": TrainingHistory.load(stored.get("training")),
        }
        return cls(**{**stored, **rich})
