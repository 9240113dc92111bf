"""Fits `Rules` to a network's fragments of labelled images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, logit

from segtui.data.prediction import USUAL_CONF
from segtui.models.semantic.objects.regions import Regions
from segtui.models.semantic.objects.rules import JOINS, REAL, Rules, object_terms, weighed

Terms = dict[str, np.ndarray]

_BALANCE = 0.5  # a class weighs as its number of objects to this power, so rare ones count too
_ROUNDS = 2
_PULL = 0.5  # of each weight towards its first value, in examples
_SHIFTS = (0, -0.5, 0.5, -1, 1, 2)  # of the odds at which two regions are joined
# Of the chance that an object is real. Ties go to the first.
_THRESHOLDS = logit([0.25, 0.2, 0.3, 0.15, 0.35, 0.4, 0.5])
_COUNTS = 0.5  # what the error of the counts weighs against F1


@dataclass(frozen=True, eq=False)
class Example:
    """Fragments, and the true objects. Of those, number 0 is the background and number 1 what has no label."""

    fragments: Regions
    shared: sparse.csr_array  # [fragments, true objects], in pixels that have a label
    areas: np.ndarray  # of the true objects
    classes: np.ndarray

    @classmethod
    def of(cls, fragments: Regions, numbers: np.ndarray, true: np.ndarray, classes: np.ndarray) -> Example:
        """From maps of the fragments' numbers, the true objects' own from 1, and the true classes."""
        true = np.where(true > 0, true + 1, classes < 0).ravel()
        areas, inside = np.bincount(true, minlength=2), (numbers.ravel() > 0) & (true != 1)
        own, shape = np.full(len(areas), -1), (len(fragments.areas), len(areas))
        own[true] = classes.ravel()
        shared = sparse.coo_array((np.ones(inside.sum()), (numbers.ravel()[inside], true[inside])), shape)
        return cls(fragments, shared.tocsr(), areas, own)

    def owners(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For regions that are made of the fragments so numbered: the true object with most of each, and how much."""
        members = sparse.csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))
        shared = (members @ self.shared).tocoo()
        owners, most, order = np.zeros(shared.shape[0], int), np.zeros(shared.shape[0]), np.argsort(shared.data)
        owners[shared.row[order]], most[shared.row[order]] = shared.col[order], shared.data[order]
        return owners, most


def fit_rules(examples: Sequence[Example]) -> Rules:
    rules, counts = Rules(), Counter(place for one in examples for place in one.classes[2:].tolist())
    usual = counts.total() / max(sum(count**_BALANCE for count in counts.values()), 1)
    worths = [
        np.array([0, 0, *(usual * counts[place] ** (_BALANCE - 1) for place in one.classes[2:].tolist())])
        for one in examples
    ]
    for _ in range(_ROUNDS):  # which pairs come up depends on the rules
        terms, same, weights = _concatenated(
            [row for pair in zip(examples, worths, strict=True) for row in _pairs(*pair, rules)]
        )
        rules = Rules(
            {kind: _fitted(first, terms, same, weights * terms[f"are {kind}"]) for kind, first in JOINS.items()}
        )
    tried = [_with_scores(_shifted(rules, shift), examples) for shift in _SHIFTS]
    return max(tried, key=lambda one: one[1])[0]


def _pairs(example: Example, worth: np.ndarray, rules: Rules) -> list[tuple[Terms, np.ndarray, np.ndarray]]:
    """Those that come up when only right joins are made. Each counts as the share of an object that depends on it."""
    rows = []

    def veto(regions: Regions, numbers: np.ndarray, terms: Terms) -> np.ndarray:
        owners, most = (one[regions.ends] for one in example.owners(numbers))
        weights = (worth[owners] * most / example.areas[owners].clip(min=1)).min(0)
        kept = weights > 0
        rows.append(({name: one[kept] for name, one in terms.items()}, (owners[0] == owners[1])[kept], weights[kept]))
        return owners[0] != owners[1]

    rules.join(example.fragments, veto)
    return [(terms, same, weights * 3 / len(rows)) for terms, same, weights in rows]


def _shifted(rules: Rules, shift: float) -> Rules:
    touching = rules.joins["touching"]
    return replace(rules, joins=rules.joins | {"touching": touching | {"base": touching["base"] + shift}})


def _with_scores(rules: Rules, examples: Sequence[Example]) -> tuple[Rules, float]:
    """With the weights that tell real objects from false ones, and how good the objects and their counts then are."""
    rows = []
    for place, example in enumerate(examples):
        objects, numbers = rules.join(example.fragments)
        owners, most = example.owners(numbers)
        areas = np.bincount(numbers, example.shared.sum(1))  # with labels, as only those are scored in a volume
        judged = areas > (objects.areas / 2 if objects.means.way.shape[1] == 2 else 0)
        real = (owners > 1) & (3 * most >= areas + example.areas[owners])
        real &= objects.classes == example.classes[owners]
        rows.append((object_terms(objects), real, judged, np.full(len(real), place)))
    terms, real, counted, places = _concatenated(rows)
    weights = _fitted(REAL, terms, real, counted)
    kept = (weighed(terms, weights) >= _THRESHOLDS[:, None]) & counted
    true = np.array([np.count_nonzero(one.areas[2:]) for one in examples])
    found = np.array([np.bincount(places, one, len(true)) for one in kept])
    f1 = 2 * (kept & real).sum(1) / (found + true).sum(1).clip(min=1)
    worth = f1 - _COUNTS * np.abs(found - true).sum(1) / max(true.sum(), 1)
    weights["base"] = round(weights["base"] + float(logit(USUAL_CONF) - _THRESHOLDS[worth.argmax()]), 4)
    return replace(rules, real=weights), float(worth.max())


def _concatenated(rows: Sequence[tuple]) -> tuple:
    terms, *others = zip(*rows, strict=True)
    names = dict.fromkeys(name for one in terms for name in one)
    joined = {
        name: np.concatenate([one.get(name, np.zeros(len(one["base"]), bool)) for one in terms]) for name in names
    }
    return joined, *map(np.concatenate, others)


def _fitted(first: dict[str, float], terms: Terms, truth: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    first = first | {name: 0.0 for name in sorted(terms) if name.startswith("class ")}
    used, start = weights > 0, np.array(list(first.values()))
    table, truth, weights = np.stack([terms[name][used] for name in first], 1), truth[used], weights[used]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds, moved = table @ values, values - start
        total = (weights * (np.logaddexp(0, odds) - truth * odds)).sum() + _PULL * moved @ moved / 2
        return total, weights * (expit(odds) - truth) @ table + _PULL * moved

    return dict(zip(first, optimize.minimize(loss, start, jac=True).x.round(4).tolist(), strict=True))
