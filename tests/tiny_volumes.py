"""Small labelled volumes, and random models of volumes whose masks follow the image."""

import itertools
from dataclasses import replace

import nibabel
import numpy as np
import tifffile
import torch
from scipy.ndimage import zoom
from scipy.spatial.transform import Rotation

from segtui.data.rasters.intensity import Intensity
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.checkpoint import save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, VolumeNetwork
from segtui.models.semantic.objective import ClassObjective
from tests.predictions import CLASSES
from tests.scans import save
from tests.tiny_semantic import tiny_dino

CASE_BY_CASE = Intensity((0,), (0.0,), (0.0,), 1, deep=True, each=(True,))
# As nibabel has them: for each of a file's axes, where it goes and whether it is flipped.
ORIENTATIONS = [
    np.c_[order, signs] for order in itertools.permutations(range(3)) for signs in itertools.product((1, -1), repeat=3)
]


def affine_of(spacing=(1, 1, 1), degrees=(0, 0, 0)):
    """For a spacing between slices, rows and columns."""
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(turn * spacing[::-1], (12, -30, 4))


def clouds(seed=0, shape=(14, 20, 18)):
    rng = np.random.default_rng(seed)
    return (zoom(rng.random((4, 4, 4)), np.divide(shape, 4), order=1) * 2000 + rng.random(shape) * 50).astype(np.int16)


def boxes(seed=0, shape=(16, 24, 20)):
    """A volume and its labels: a grey box (1) and a bright one (2) in the dark."""
    rng, labels = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for class_id, share in ((1, 2), (2, 3)):
        sides = [max(side // share, 1) for side in shape]
        starts = rng.integers(np.subtract(shape, sides) + 1)
        labels[tuple(map(slice, starts, starts + sides))] = class_id
    return (200 + 500 * labels.astype(int) + rng.normal(0, 30, shape)).astype(np.int16), labels


def save_unplaced(path, stack, spacing=(1, 1, 1)):
    """A NIfTI file that has a voxel size and no orientation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = nibabel.Nifti1Image(stack.T, None)
    volume.header.set_zooms(spacing[::-1])
    nibabel.save(volume, path)
    return path


def save_stack(path, stack, axes="ZYX", microns=None):
    """An ImageJ stack. `microns` are between slices, rows and columns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sizes = {"spacing": microns[0], "unit": "um"} if microns else {}
    resolution = (1 / microns[2], 1 / microns[1]) if microns else None
    values = stack if stack.dtype == np.uint8 else stack.astype(np.uint16)
    tifffile.imwrite(path, values, imagej=True, resolution=resolution, metadata={"axes": axes, **sizes})
    return path


def write_scans(folder, count=4, shape=(16, 24, 20), spacing=(1, 1, 1), suffix=".nii.gz"):
    """With no suffix, the images are DICOM series."""
    for number in range(count):
        image, labels = boxes(number, shape)
        save(folder / "images" / f"case{number}{suffix}", image, affine_of(spacing))
        save(folder / "masks" / f"case{number}.nii.gz", labels, affine_of(spacing))
    return folder


def volume_model(grid, intensity=CASE_BY_CASE, tile=16):
    if in_3d := grid.neighbours is None:
        grid = replace(grid, window=grid.window or (tile,) * 3)
    preprocessing = Preprocessing(intensity, tile=tile, grid=grid)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        if in_3d:
            network = VolumeNetwork(preprocessing.channels, len(CLASSES), (4, 8), [(2, 2, 2)] * 2)
        else:
            network = HeadNetwork(tiny_dino(), preprocessing.channels, len(CLASSES), 16, (4, 8, 8), grid.neighbours)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                layer.momentum = 1  # it needs statistics, or one class wins everywhere
        coarse = torch.rand(4, preprocessing.channels, *[4] * (2 + in_3d))
        network(torch.nn.functional.interpolate(coarse, 16 if in_3d else 32, mode="trilinear" if in_3d else "bilinear"))
    return SemanticModel(preprocessing, network.eval(), ClassObjective(CLASSES))


def save_volume_model(folder, grid, **settings):
    save_checkpoint(volume_model(grid, **settings), folder, {})
    return folder
