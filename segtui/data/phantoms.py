"""Generated MRI-like volumes of a small body, labelled by organ, to try scans on."""

from __future__ import annotations

from pathlib import Path

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

NAMES = ("background", "liver", "left kidney", "right kidney", "spine", "lesion")
COUNTS = {"train": 12, "val": 4, "new": 3}
MISLABELLED = "val-03"  # the upper half of its liver was never painted, for the review to find

_SHAPE = (56, 48, 40)  # towards the right, the front and the head
_ORIENTATIONS = ("RAS", "LPS", "LAS", "PIR", "RSP")
# The class, centre, radii and brightness of each part. The body spans about -1 to 1, and later parts cover earlier.
_PARTS = (
    (0, (0, 0, 0), (0.9, 0.86, 4), 0.62),  # fat
    (0, (0, 0, 0), (0.82, 0.76, 4), 0.3),
    (0, (-0.42, 0.3, 0.3), (0.22, 0.22, 0.36), 0.12),  # stomach
    (1, (0.3, 0.22, 0.22), (0.4, 0.38, 0.56), 0.55),
    (2, (-0.44, -0.32, -0.22), (0.18, 0.21, 0.4), 0.82),
    (3, (0.44, -0.32, -0.36), (0.18, 0.21, 0.4), 0.82),
    (4, (0, -0.46, 0), (0.14, 0.17, 4), 1.0),
)


def write_phantoms(folder: Path) -> None:
    """Writes `labelled/train`, `labelled/val` and `new`, which has no labels. They are the same every time."""
    for seed, (part, count) in enumerate(COUNTS.items()):
        for number in range(1, count + 1):
            name, rng = f"{part}-{number:02}", np.random.default_rng([seed, number])
            image, labels = draw_phantom(rng, with_lesion=number % 2 == 0)
            if name == MISLABELLED:
                labels[(labels == 1) & (np.arange(_SHAPE[2]) >= 0.6 * _SHAPE[2])] = 0
            affine = nibabel.affines.from_matvec(np.diag(np.array([2, 2, 2.4]) * rng.uniform(0.93, 1.07)))
            turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(_ORIENTATIONS[(number - 1) % len(_ORIENTATIONS)]))
            own = folder / "labelled" / part
            files = [(folder / "new", image)] if part == "new" else [(own / "images", image), (own / "masks", labels)]
            for place, voxels in files:
                place.mkdir(parents=True, exist_ok=True)
                volume = nibabel.Nifti1Image(voxels, affine).as_reoriented(turn)
                volume.header.set_xyzt_units("mm")
                nibabel.save(volume, place / f"{name}.nii.gz")
    (folder / "labelled" / "classes.txt").write_text("".join(f"{name}\n" for name in NAMES), encoding="utf-8")


def draw_phantom(rng: np.random.Generator, *, with_lesion: bool) -> tuple[np.ndarray, np.ndarray]:
    """The image and its labels. The kidneys look alike, so only their sides tell them apart."""
    grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in _SHAPE), indexing="ij"), axis=-1)
    bent = grid + 0.035 * np.sin(grid @ rng.normal(0, 2.5, (3, 3)) + rng.uniform(0, 7, 3))
    lesion = [(5, rng.normal(_PARTS[3][1], 0.07), (0.12, 0.14, 0.14), 0.95)] * with_lesion
    image, labels = np.zeros(_SHAPE), np.zeros(_SHAPE, np.uint8)
    for label, centre, radii, brightness in (*_PARTS, *lesion):
        moved = bent - np.asarray(centre) - rng.normal(0, 0.025 if label else 0.008, 3)
        distance = np.linalg.norm(moved / radii, axis=-1) / (rng.uniform(0.88, 1.1) if label else 1)
        cover = np.clip(0.5 + (1 - distance) * min(radii) / 0.05, 0, 1)  # edges are soft, as in a scan
        image += cover * (brightness * rng.uniform(0.95, 1.05) - image)
        labels[distance < 1] = label
    image *= np.exp(grid @ rng.normal(0, 0.08, 3))  # the coil is more sensitive on one side
    image = np.hypot(image + rng.normal(0, 0.03, _SHAPE), rng.normal(0, 0.03, _SHAPE))
    return (image * 10 ** rng.uniform(2.3, 4)).astype(np.int16), labels
