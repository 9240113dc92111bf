"""Generated sets of objects that are hard to tell apart, each with a training and a validation split.

They are the same every time. `people` is written as COCO, and the others as numbered masks.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.street_scenes import clouds, draw_street
from segtui.data.cultures import write_coco
from segtui.data.instances import Instances

Scene = tuple[np.ndarray, np.ndarray]  # an image, and a number for each of its objects
SPACING = (1.0, 0.5, 0.5)  # of the volumes, in micrometres


def draw_worms(rng: np.random.Generator) -> Scene:
    """Dark bodies in a bright well, which lie side by side, touch end to end and sometimes cross."""
    shape = (400, 520)
    ids, light, size = np.zeros(shape, np.uint8), np.ones(shape, np.float32), np.array(shape[::-1])
    spines: list[np.ndarray] = []
    wanted = rng.integers(12, 19)
    while len(spines) < wanted:
        width, spine = rng.uniform(7, 10), _spine(rng, spines, size)
        body = Image.new("L", shape[::-1])
        tapers = np.sin(np.linspace(0.15, np.pi - 0.04, len(spine))) ** 0.4
        for point, taper in zip(spine, tapers, strict=True):
            ImageDraw.Draw(body).circle(tuple(point), (width - 0.5) * taper / 2, fill=1)
        inside = np.asarray(body) > 0
        crossed = (ids[inside] > 0).mean() if inside.any() else 1
        if (spine < 4).any() or (spine > size - 4).any() or crossed > (0.16 if rng.random() < 0.5 else 0.06):
            continue
        spines.append(spine)
        [box] = ndimage.find_objects(ndimage.binary_dilation(inside).astype(np.uint8))
        depth = ndimage.distance_transform_edt(inside[box])
        grain = 0.25 * (clouds(depth.shape, 3, rng) - 0.5)
        through = rng.uniform(0.3, 0.5) + grain + 0.14 * np.abs(depth - 2.2)  # darkest just under the skin
        light[box] *= np.where(inside[box], through, 1)
        ids[inside] = len(spines)
    specks = ndimage.gaussian_filter((rng.random(shape) < 3e-4) * 1.0, 1.6) * 7
    image = ndimage.gaussian_filter(light, 0.8) * (140 + 70 * clouds(shape, 220, rng)) * (1 - specks)
    return _noisy(image, 5, rng), ids


def _spine(rng: np.random.Generator, others: list[np.ndarray], size: np.ndarray) -> np.ndarray:
    """The x and y of a point for each pixel of a worm's length."""
    length, pose = rng.integers(100, 161), rng.random() if others else 1
    wave = rng.uniform(0.3, 1.1) * np.sin(np.arange(length) / rng.uniform(14, 32) + rng.uniform(0, 7))
    heading, start = wave + rng.uniform(0, 7), rng.uniform(0, size)
    if pose < 0.36:
        other = others[rng.integers(len(others))][:: rng.choice([-1, 1])]
        along = np.unwrap(np.arctan2(*np.gradient(other, axis=0).T[::-1]))
        if pose < 0.25:  # beside it for a while, and then away
            first, side = rng.integers(len(other) // 2), rng.choice([-1, 1]) * rng.uniform(6.5, 8.5)
            beside = (other + side * np.stack([-np.sin(along), np.cos(along)], 1))[first : first + length - 10]
            heading = along[first + len(beside) - 1] + (wave - wave[0])[: length - len(beside)]
            return np.concatenate([beside, beside[-1] + np.stack([np.cos(heading), np.sin(heading)], 1).cumsum(0)])
        heading, start = along[-1] + rng.normal(0, 0.5) + wave - wave[0], other[-1]
    return start + np.stack([np.cos(heading), np.sin(heading)], 1).cumsum(0)


def draw_packed(rng: np.random.Generator) -> Scene:
    """Confluent tissue, whose membranes are faint and fade out in places."""
    shape, count = (384, 384), rng.integers(310, 490)
    grid = np.moveaxis(np.indices(shape), 0, -1)
    centres, coarse = rng.uniform(0, shape, (count, 2)), grid[::4, ::4].reshape(-1, 2)
    for _ in range(2):  # Lloyd's rounds even out the sizes
        owners = KDTree(centres).query(coarse)[1]
        sums = np.stack([np.bincount(owners, axis, count) for axis in coarse.T], 1)
        centres = (sums + centres) / (np.bincount(owners, minlength=count)[:, None] + 1)
    bent = grid + np.stack([6 * (clouds(shape, 12, rng) - 0.5) + 24 * (clouds(shape, 70, rng) - 0.5) for _ in "yx"], -1)
    distances, nearest = KDTree(centres).query(bent, 2)
    owners, gap = nearest[..., 0], distances[..., 1] - distances[..., 0]
    membranes = np.exp(-((gap / 2.2) ** 2)) * (12 + 50 * clouds(shape, 14, rng).clip(0))
    nuclei = np.exp(-((distances[..., 0] / 4) ** 2)) * rng.uniform(0, 18, count)[owners]
    inside = rng.normal(55, 6, count)[owners] + 22 * clouds(shape, 3, rng) - nuclei
    alive = rng.random(count) > 0.025  # the others leave a dark gap
    image = ndimage.gaussian_filter(np.where(alive[owners], inside, 15) + membranes, 0.7)
    ids = (alive.cumsum() * alive).astype(np.uint16)[owners]
    return _noisy(image * (0.7 + 0.8 * clouds(shape, 170, rng)), 7, rng), ids


def draw_blobs(rng: np.random.Generator) -> Scene:
    """A volume of ellipsoid nuclei in clumps. Where two would overlap, they press each other flat."""
    shape, wanted = (rng.integers(44, 53), 96, 96), rng.integers(52, 69)
    extent, centres = np.multiply(shape, SPACING), np.zeros((0, 3))
    while len(centres) < wanted:
        point = rng.uniform(2, extent - 2)
        if not len(centres) or 7 < np.linalg.norm(centres - point, axis=1).min() < (8.5 if rng.random() < 0.99 else 99):
            centres = np.vstack([centres, point])
    ids, depths = np.zeros(shape, np.uint16), np.full(shape, 9.0, np.float32)
    for number, centre in enumerate(centres, start=1):
        box = tuple(slice(max(0, int((c - 7) / s)), int((c + 7) / s) + 1) for c, s in zip(centre, SPACING, strict=True))
        places = (np.moveaxis(np.indices(ids[box].shape), 0, -1) + [part.start for part in box]) * SPACING - centre
        turn = Rotation.from_rotvec(rng.normal(0, 2, 3)).as_matrix()
        depth = np.linalg.norm(places @ turn / rng.uniform((3.2, 3.6, 4.2), (4.2, 4.8, 6)), axis=-1)
        own = depth < np.minimum(depths[box], 1)
        ids[box][own], depths[box][own] = number, depth[own]
    chromatin = ndimage.gaussian_filter(rng.normal(0, 1.3, shape), (0.6, 1.2, 1.2))
    image = (ids > 0) * rng.uniform(70, 170, wanted + 1)[ids] * (1 - 0.45 * depths.clip(0, 1) ** 3 + chromatin)
    image = ndimage.gaussian_filter(image, (0.8, 0.9, 0.9)) * np.linspace(1, 0.65, shape[0])[:, None, None]
    return _noisy(image + 18, 8, rng), ids


def draw_dots(rng: np.random.Generator) -> Scene:
    """121 plain bright cells, of which some touch. None is cut by the border, so such scenes can lie side by side."""
    side, lattice = 400, np.indices((11, 11)).reshape(2, -1).T
    centres = ((lattice + 0.5) * side / 11 + rng.uniform(-7, 7, lattice.shape)).clip(17, side - 17)
    distances, owners = KDTree(centres).query(np.moveaxis(np.indices((side, side)), 0, -1))
    depths = distances / rng.uniform(12, 16, len(centres))[owners]
    return _noisy(20 + (depths < 1) * (200 - 110 * depths**2), 4, rng), ((owners + 1) * (depths < 1)).astype(np.uint8)


def _noisy(image: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    return (image + rng.normal(0, deviation, image.shape)).clip(0, 255).astype(np.uint8)


def _write_numbered(folder: Path, scenes: dict[str, Scene]) -> None:
    for place, part in enumerate(("images", "instance_masks")):  # that name says that the values are no classes
        (folder / part).mkdir()
        for name, scene in scenes.items():
            if scene[place].ndim == 2:
                Image.fromarray(scene[place]).save(folder / part / f"{name}.png")
                continue
            facts = {"axes": "ZYX", "spacing": SPACING[0], "unit": "um"}
            across = (1 / SPACING[2], 1 / SPACING[1])
            tifffile.imwrite(
                folder / part / f"{name}.tif", scene[place], imagej=True, resolution=across, metadata=facts
            )


def _write_people(folder: Path, scenes: dict[str, Scene]) -> None:
    for name, (image, _) in scenes.items():
        Image.fromarray(image).save(folder / f"{name}.jpg", quality=85)
    write_coco(folder, {f"{name}.jpg": Instances.of_labels(ids) for name, (_, ids) in scenes.items()}, ["person"])


KINDS: dict[str, tuple[Callable[[np.random.Generator], Scene], int, int]] = {  # with the size of each split
    "people": (draw_street, 120, 40),
    "worms": (draw_worms, 40, 15),
    "packed": (draw_packed, 20, 8),
    "blobs3d": (draw_blobs, 12, 4),
    "dots": (draw_dots, 6, 2),
}


def write_scenes(kind: str, folder: Path) -> None:
    draw, *counts = KINDS[kind]
    for seed, (split, count) in enumerate(zip(("train", "val"), counts, strict=True)):
        (folder / split).mkdir(parents=True)
        scenes = {f"{split}{number:03}": draw(np.random.default_rng([seed, number])) for number in range(count)}
        (_write_people if kind == "people" else _write_numbered)(folder / split, scenes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.folder.is_dir() and any(arguments.folder.iterdir()):
        parser.error(f"{arguments.folder} is not empty.")
    write_scenes(arguments.kind, arguments.folder)


if __name__ == "__main__":
    main()
