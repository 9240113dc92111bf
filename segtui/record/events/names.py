"""What a metric's name stands for: the training loss, a score, a counter, or nothing worth a chart.

`segtui.log` loads this module, so it must run on Python 3.8.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

NAMES_CACHED = 8192  # more than a run keeps, or a job with a score for each class would never hit the cache

TRAINING = frozenset({"train", "training", "trn", "tr"})
HELD_OUT = {
    **dict.fromkeys(("val", "valid", "validate", "validating", "validation", "dev", "sanity"), "val"),
    **dict.fromkeys(("eval", "evaluate", "evaluating", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
STEPS = ("step", "global_step", "iter", "iteration", "it", "itr", "itrs", "batch")
TOTALS = ("total", "total_steps", "max_steps", "max_iter", "steps")
SPEEDS = {
    "fps": "frames/s",
    "throughput": "items/s",
    **{f"{thing}/s": f"{thing}/s" for thing in ("img", "imgs", "images", "samples")},
    **{
        f"{thing}_per_{second}": f"{thing}/s"
        for thing in ("images", "imgs", "samples", "frames", "items")
        for second in ("s", "sec", "second")
    },
}
BOOKKEEPING = frozenset({*STEPS, *TOTALS, "epoch", "epochs", "v_num", "rank", "pid", "timestamp", "ts", "eta", "level"})

QUALITY = r"loss|acc|iou|dice|map|f1|psnr|ssim|ppl|perplexity"
_MEASURED = re.compile(rf"m?(?:{QUALITY})(?:es|uracy)?\d*")
_SETTING = re.compile(
    r"weights?|scale|coeff?(?:icient)?|thrs?|thres|thresh(?:olds?)?|lambda|factor|type|fn|num|size|every|alpha|beta"
    r"|gamma|eps|smooth(?:ing)?|margin|ratio|index|labels|steps|interval|patience|grad"
)
_SMALL_OBJECTS = re.compile(r"(?<![a-z])m?a[pr]_s$", re.IGNORECASE)
_PER_STEP = TRAINING | {"total", "all", "losses", "step", "batch", "iter"}
AVERAGED = frozenset({"epoch", "avg", "average", "mean"})
EXTREMES = frozenset({"best", "lowest", "previous", "prev", "min", "max", "checkpoint"})

# Where a run has one of these, the first that it has says more than its mean IoU.
LEADING_SCORES = ("object_f1", "case_dice")
MAIN_SCORE = "|".join([*LEADING_SCORES, "miou"])  # for a workload's `quality`
OBJECT_SCORES = ("object_f1", "count_error", "mask_ap")  # these are always shown together
HEADLINE_SCORES = (MAIN_SCORE, *OBJECT_SCORES[1:])
# Kinds of score, from the one that says most about a mask. A validation loss stands in where there is none.
_SCORES = tuple(
    re.compile(rf"m?(?:{kind})\d*")
    for kind in ("iou|jaccard", "dice|dsc", "ap|pq", "f1|fscore", "acc|accuracy|auc|auroc", "psnr|ssim")
)
_ERRORS = re.compile(
    r"err(?:ors?)?|mae|mape|r?mse|hd\d*|hausdorff\w*|ass?d|masd|distance|ppl|perplexity|nll|wer|cer|fid|lpips"
)
_COSTS = re.compile(rf"{_ERRORS.pattern}|(?:\w{{2,}})?loss(?:es)?\d*|b?ce|kld?|ece|brier|f[pn]r|latency|(?:run)?time")
# `iou7`, but not `mAP50`, `mAP50-95` or `f1`
_NUMBERED_CLASS = re.compile(r"(?<![\d-])(?<!ap)(?<!f)\d+$", re.IGNORECASE)
_OVERALL = ("dataset", "overall", "foreground")
_PLAIN = frozenset({*HELD_OUT, *AVERAGED, *_OVERALL, "metric", "metrics", "score", "mask", "seg", "other", "95"})


def words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower().replace("io_u", "iou"))  # as Keras writes `MeanIoU`


def earlier_prefix(number: int) -> str:
    """Of the metrics of a command's earlier trainings. With the word `training` in it, none is taken for a score."""
    return f"training {number}/"


def is_earlier(name: str) -> bool:
    return bool(re.match(r"training \d+/", name))


def split_of(text: str) -> str | None:
    """`val`, `eval` or `test`, if the text speaks of held-out data."""
    return next((HELD_OUT[word] for word in words(text) if word in HELD_OUT), None)


def names_a_split(text: str) -> bool:
    return text.lower() in TRAINING or text.lower() in HELD_OUT


def unambiguous(name: str) -> str:
    """COCO's `mAP_s` is for small objects, but a name that ends in `_s` is shown as seconds."""
    return f"{name}mall" if _SMALL_OBJECTS.search(name) else name


def in_split(name: str, split: str | None) -> str:
    """A name that says nothing of its own split takes that of its surroundings."""
    if not split or name in BOOKKEEPING or any(map(names_a_split, words(name))):
        return name
    return f"{split}_{name}"


@lru_cache(maxsize=NAMES_CACHED)
def is_measured(name: str) -> bool:
    """Whether the name is that of a result, such as `val_miou`, and not of a setting, such as `iou_threshold`."""
    parts = words(name)
    return name in SPEEDS or (any(map(_MEASURED.fullmatch, parts)) and not any(map(_SETTING.fullmatch, parts)))


@lru_cache(maxsize=NAMES_CACHED)
def loss_rank(name: str) -> tuple[bool, int] | None:
    """How well a name stands for the training loss, lowest best, or None if it does not."""
    parts = words(name)
    if [word for word in parts if word not in _PER_STEP and word not in AVERAGED] != ["loss"]:
        return None
    return not AVERAGED.isdisjoint(parts), len(parts)


@lru_cache(maxsize=NAMES_CACHED)
def is_training_loss(name: str) -> bool:
    """Whether the name is that of the training loss or of a part of it, such as `dice_loss`."""
    parts = words(name)
    return "loss" in parts and is_measured(name) and not split_of(name) and EXTREMES.isdisjoint(parts)


@lru_cache(maxsize=NAMES_CACHED)
def is_held_out(name: str) -> bool:
    return split_of(name) is not None


@lru_cache(maxsize=NAMES_CACHED)
def higher_is_better(name: str) -> bool:
    """Losses, errors, distances, times and sizes are better when lower."""
    amount = name.endswith(("_s", "_ms", "_bytes")) and not name.endswith("_per_s")
    return not (amount or any(map(_COSTS.fullmatch, words(name))))


@lru_cache(maxsize=NAMES_CACHED)
def score_rank(name: str) -> tuple[int, ...] | None:
    """How well a name stands for the quality of a model, lowest best, or None if it is no score.

    Validation comes before test and before no split, and a mean comes before one class's own score.
    """
    parts, split = words(name), split_of(name)
    if not (TRAINING.isdisjoint(parts) and EXTREMES.isdisjoint(parts)) or any(map(_SETTING.fullmatch, parts)):
        return None
    if higher_is_better(name):
        kind = next((index for index, score in enumerate(_SCORES) if any(map(score.fullmatch, parts))), None)
    elif split and "loss" in parts:
        kind = len(_SCORES)
    else:
        kind = len(_SCORES) + 1 if split and any(map(_ERRORS.fullmatch, parts)) else None
    if kind is None:
        return None
    held_out = 0 if split in ("val", "eval") else 1 if split else 2 if "other" in parts else 3
    return held_out, kind, sum(part not in _PLAIN for part in parts), "95" not in parts


@lru_cache(maxsize=NAMES_CACHED)
def is_essential(name: str) -> bool:
    """Whether it is a loss or a score over all classes, such as `val_loss` or `metrics/mAP50-95(M)`."""
    rank = score_rank(name)
    if rank is None or loss_rank(without_split(name)):
        return loss_rank(without_split(name)) is not None
    extra = rank[2] - sum(word in ("m", "b", "coco", "segm", "macro", "micro") for word in words(name))
    is_known = without_split(name) in (*LEADING_SCORES, *OBJECT_SCORES)
    return is_known or (extra <= 1 and not _NUMBERED_CLASS.search(name))


def class_scores(names: Iterable[str]) -> set[str]:
    """Those that score one class each, such as `val_iou/road` beside `val_iou/sky`."""
    kinds: dict[tuple[int, ...], list[str]] = {}
    for name in names:
        if (rank := score_rank(name)) and rank[1] != len(_SCORES) and not is_essential(name):
            kinds.setdefault(rank[:2], []).append(name)
    return {name for alike in kinds.values() if len(alike) > 1 for name in alike}


def main_score(names: Iterable[str]) -> str | None:
    """The score by which a run is judged. A Dice over all classes says more than the IoU of one."""
    ranks = {name: rank for name in names if (rank := score_rank(name))}
    partial = class_scores(ranks)

    def order(name: str) -> tuple[object, ...]:
        lead = [without_split(name) != leading for leading in LEADING_SCORES]
        return not higher_is_better(name), ranks[name][0], name in partial, lead, ranks[name]

    return min(ranks, key=order, default=None)


@lru_cache(maxsize=NAMES_CACHED)
def without_split(name: str) -> str:
    """What the training and the validation form of one metric share: `iou`, for `train/iou` and `val_iou`."""
    return "_".join(word for word in words(name) if not names_a_split(word))


def held_out_twin(name: str, names: Iterable[str]) -> str | None:
    """The name that is to held-out data what this one is to training, such as `val_loss` to `loss`."""
    if is_held_out(name):
        return None
    held_out = {other: without_split(other) for other in names if is_held_out(other)}
    found = [
        other for other, rest in held_out.items() if rest == without_split(name) or (name == "loss" and loss_rank(rest))
    ]
    return min(found, key=lambda other: (split_of(other) == "test", len(other)), default=None)


class LossName:
    """Picks the one name that is charted as `loss`: the plain one, else the nearest, such as `train/loss`."""

    def __init__(self) -> None:
        self.chosen: str | None = None
        self._rank = (True, 1000)

    def rename(self, metrics: dict[str, float]) -> dict[str, float]:
        for name in metrics:
            if (rank := loss_rank(name)) is not None and (rank < self._rank or name == "loss"):
                self.chosen, self._rank = name, min(rank, self._rank)
        return {"loss" if name == self.chosen else name: value for name, value in metrics.items()}
