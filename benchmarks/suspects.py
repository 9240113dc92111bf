"""Spoils the labels of 5 of camvid's 21 validation images, and counts how many are among the first 6 suspects.

    python -m benchmarks.suspects CHECKPOINT

CHECKPOINT is from `segtui train $SEGTUI_TEST_DATA/camvid --set ignore=11`. The model predicts once, and each seed then
spoils other images in other ways. The ranking is the one that `segtui evaluate` uses.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from scipy import ndimage

from benchmarks.harness import Figure, finish, test_data
from segtui.data.classes import IGNORE
from segtui.metrics.suspects import find_disputes, rank_suspects

SEEDS, SPOILT, FIRST = 40, 5, 6
UNLABELLED = 11
OBJECTS = (2, 6, 8, 9, 10)  # pole, sign, car, pedestrian and cyclist

Spoiler = Callable[[np.ndarray, np.random.Generator], np.ndarray | None]
Scene = tuple[np.ndarray, np.ndarray, np.ndarray]  # truth, prediction and confidence


def swap(least: float, most: float) -> Spoiler:
    """A class that has between these shares of the image is labelled as any other class."""

    def spoil(truth: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
        sized = [one for one in range(UNLABELLED) if least <= np.mean(truth == one) < most]
        if not sized:
            return None
        old = random.choice(sized)
        return np.where(truth == old, np.int16(random.choice(np.delete(range(UNLABELLED), old))), truth)

    return spoil


def erase(least: float, most: float) -> Spoiler:
    """An object of that size takes the labels around it, as if it had been overlooked."""

    def spoil(truth: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
        parts = (ndimage.label(truth == one) for one in OBJECTS)
        sized = [
            regions == number
            for regions, _ in parts
            for number, size in enumerate(np.bincount(regions.ravel()) / truth.size)
            if number and least <= size < most
        ]
        if not sized:
            return None
        gone = sized[random.integers(len(sized))]
        holes = (truth == truth[gone][0]) | (truth == IGNORE)
        nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
        return np.where(gone, truth[tuple(nearest)], truth)

    return spoil


PLAIN = {"class swapped": swap(0.01, 1), "object erased": erase(0.005, 1)}
SMALL = {"small class swapped": swap(0.002, 0.01), "small object erased": erase(0.001, 0.005)}


def trials(
    scenes: Mapping[str, Scene], kinds: Mapping[str, Spoiler], seeds: range
) -> tuple[list[int], dict[str, float]]:
    """How many were found at each seed, and the share found of each kind."""
    clean = {name: find_disputes(*scene) for name, scene in scenes.items()}
    counts, made, found = [], Counter[str](), Counter[str]()
    for seed in seeds:
        random, disputes, spoilt = np.random.default_rng(seed), dict(clean), dict[str, str]()
        for name in random.permutation(list(scenes)).tolist():
            kind = list(kinds)[(seed + len(spoilt)) % len(kinds)]
            truth, *prediction = scenes[name]
            if len(spoilt) < SPOILT and (changed := kinds[kind](truth, random)) is not None:
                disputes[name], spoilt[name] = find_disputes(changed, *prediction), kind
        first = [spoilt[one.image] for one in rank_suspects(disputes)[:FIRST] if one.image in spoilt]
        counts.append(len(first))
        made.update(spoilt.values())
        found.update(first)
    return counts, {kind: found[kind] / made[kind] for kind in kinds}


def predicted_scenes(checkpoint: str) -> dict[str, Scene]:
    from PIL import Image

    from segtui.inference.tiling import predict
    from segtui.models.semantic.loading import load_semantic

    model, folder, scenes = load_semantic(checkpoint), test_data() / "camvid", {}
    for path in sorted((folder / "val").iterdir()):
        truth = np.asarray(Image.open(folder / "valannot" / f"{path.stem}.png")).astype(np.int16)
        prediction = predict(model, np.asarray(Image.open(path)))
        assert prediction.confidence is not None
        scenes[path.stem] = (
            np.where(truth == UNLABELLED, np.int16(IGNORE), truth),
            prediction.labels,
            prediction.confidence,
        )
    return scenes


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    scenes = predicted_scenes(sys.argv[1])
    (plain, shares), (small, small_shares) = (trials(scenes, kinds, range(SEEDS)) for kinds in (PLAIN, SMALL))
    finish(
        "suspects",
        Figure("spoilt images among the first 6, of 5, on average", float(np.mean(plain)), at_least=4),
        Figure("share of seeds with at least 4", float(np.mean(np.array(plain) >= 4)), at_least=0.9),
        Figure("the same average when all 5 faults are small", float(np.mean(small))),
        found_by_kind=shares | small_shares,
    )


if __name__ == "__main__":
    main()
