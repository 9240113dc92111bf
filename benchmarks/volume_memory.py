"""The peak RAM of `predict` on a generated 512x512x600 CT, with a model of 20 classes besides the background.

The model is trained briefly with the defaults, on small generated volumes. Their spacing decides how much the CT is
shrunk for the network, and whether that network is 3D. How right its masks are is not measured.
"""

from __future__ import annotations

import argparse
import itertools
import math
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.harness import Figure, finish
from benchmarks.predict import segtui

Shape = tuple[int, int, int]
Spacing = tuple[float, float, float]

TARGET_GB = 4
CT_SPACING, COARSE_SPACING, THICK_MM = (0.8, 0.8, 1.0), (3.0, 3.0, 3.0), 10.0
SIDE = 96  # of a training volume: `train` would coarsen a larger one in so short a run
SPLITS = {"train": 4, "val": 2}
# The organs are ellipsoids in a body whose axes each run from -1 to 1.
CENTRES = np.array(list(itertools.product((-0.35, 0.35), (-0.3, 0.3), (-0.8, -0.4, 0, 0.4, 0.8))))
RADII = np.array([0.3, 0.25, 0.18])
AIR_HU, FAT_HU, NOISE_HU = -1000, -100, 12
ORGAN_HU = np.linspace(0, 760, len(CENTRES)).astype(np.int16)


def phantom(shape: Shape, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A body in Hounsfield units and its labels, made a slice at a time so that a large one is cheap."""
    random = np.random.default_rng(seed)
    centres = CENTRES + random.uniform(-0.02, 0.02, CENTRES.shape)
    x, y, heights = (np.linspace(-1, 1, side, dtype=np.float32) for side in shape)
    body = (x[:, None] / 0.9) ** 2 + (y / 0.8) ** 2 < 1
    in_plane = [((x[:, None] - at[0]) / RADII[0]) ** 2 + ((y - at[1]) / RADII[1]) ** 2 for at in centres]
    noise = random.normal(0, NOISE_HU, (7, *shape[:2])).astype(np.int16)
    tissue = np.array([FAT_HU, *ORGAN_HU], np.int16)
    image, labels = np.empty(shape, np.int16, order="F"), np.zeros(shape, np.uint8, order="F")
    for z, height in enumerate(heights):
        reach = 1 - ((height - centres[:, 2]) / RADII[2]) ** 2
        for organ in np.flatnonzero(reach > 0):
            labels[..., z][in_plane[organ] < reach[organ]] = organ + 1
        image[..., z] = np.where(body, tissue[labels[..., z]], AIR_HU) + noise[z % len(noise)]
    return image, labels


def save(path: Path, voxels: np.ndarray, spacing: Spacing) -> None:
    """In LPS and off the origin, as scanners store it."""
    affine = np.diag([-spacing[0], -spacing[1], spacing[2], 1])
    affine[:3, 3] = (200, 180, -350)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)


def save_dataset(folder: Path, shape: Shape, spacing: Spacing) -> None:
    splits = [split for split, count in SPLITS.items() for _ in range(count)]
    for seed, split in enumerate(splits, 1):
        for kind, voxels in zip(("images", "masks"), phantom(shape, seed), strict=True):
            save(folder / split / kind / f"case_{seed}.nii.gz", voxels, spacing)
    names = ["background", *(f"organ {number + 1}" for number in range(len(CENTRES)))]
    (folder / "classes.txt").write_text("\n".join(names))


def classes_found(ct: Path, output: Path) -> int:
    """How many organs the mask has. It exits if the mask is not on the CT's grid, or if the table is missing."""
    (path,) = output.rglob(ct.name)
    source, mask = nibabel.load(ct), nibabel.load(path)
    if mask.shape != source.shape or not np.allclose(mask.affine, source.affine):
        sys.exit(f"The mask is {mask.shape} with\n{mask.affine}\nbut the CT is {source.shape} with\n{source.affine}")
    if ct.name not in (output / "images.csv").read_text():
        sys.exit("The table has no row for the CT.")
    return int(np.count_nonzero(np.unique(np.asarray(mask.dataobj))))


def parse_shape(text: str) -> Shape:
    width, height, depth = map(int, text.split("x"))
    return width, height, depth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=parse_shape, default="512x512x600", help="The CT's size in voxels.")
    parser.add_argument("--time", type=int, default=20, help="The seconds to train for.")
    parser.add_argument(
        "--own-spacing", action="store_true", help="Train at the CT's own spacing, so that it is not shrunk."
    )
    parser.add_argument("--thick", action="store_true", help=f"Train on slices {THICK_MM:g} mm thick.")
    arguments = parser.parse_args()
    shape, spacing = (SIDE, SIDE, SIDE), CT_SPACING if arguments.own_spacing else COARSE_SPACING
    if arguments.thick:
        shape, spacing = (SIDE, SIDE, 15), (spacing[0], spacing[1], THICK_MM)
    with tempfile.TemporaryDirectory() as folder:
        home, data, ct, output = (Path(folder, name) for name in ("home", "data", "ct.nii.gz", "output"))
        save_dataset(data, shape, spacing)
        trained = segtui(home, "train", data, f"--set=train_time={arguments.time}")["results"]
        save(ct, phantom(arguments.shape, seed=0)[0], CT_SPACING)
        start = time.perf_counter()
        run = segtui(home, "predict", trained["checkpoint"], ct, f"--set=output={output}", "--set=formats=png,table")
        wall_s = time.perf_counter() - start
        found = classes_found(ct, output)
    peak_gb, ct_gb = run["peak_bytes"] / 1e9, math.prod(arguments.shape) * np.dtype(np.int16).itemsize / 1e9
    finish(
        "volume_memory",
        Figure(f"predict on a {'x'.join(map(str, arguments.shape))} CT: peak RAM in GB", peak_gb, at_most=TARGET_GB),
        Figure("peak RAM over the target", peak_gb / TARGET_GB),
        Figure("peak RAM over the CT's own bytes", peak_gb / ct_gb),
        Figure("seconds from launch to exit", wall_s),
        training={"shape": shape, "spacing": spacing, "steps": trained["steps"], "chosen": trained.get("chosen")},
        classes_found=found,
    )


if __name__ == "__main__":
    main()
