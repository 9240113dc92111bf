"""Small scans in each medical format. DICOM is written by hand, so that its tags are just what a test asks for."""

import struct

import nibabel
import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

PATIENT = "Quixote^Alonso"
SHAPE = (6, 10, 12)  # slices, rows, columns
FLIP = np.diag([-1.0, -1, 1, 1])
CT, ENHANCED_CT, RTSTRUCT, SEG = (f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "481.3", "66.4"))

OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = Rotation.from_euler("xyz", (10, -20, 170), degrees=True).as_matrix() * (0.7, 0.9, 2.5)
OBLIQUE[:3, 3] = 12, -30, 4
AXIAL = FLIP @ np.array([[0.7, 0, 0, -5], [0, 0.9, 0, -8], [0, 0, 2.5, 10], [0, 0, 0, 1]])


def voxels(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(-1000, 2000, shape).astype(np.int16)


def labels():
    ids = np.zeros(SHAPE, np.uint8)
    ids[1:3, 1:5, 2:6], ids[3:5, 5:9, 6:9] = 1, 2
    return ids


def whole(raster):
    """[slices, H, W], with the bands last if there are several."""
    stack = np.stack([raster.read(index) for index in range(raster.slices)])
    return stack if raster.bands > 1 else stack[..., 0]


def save(path, stack, affine=OBLIQUE, fields=None, compress=False):
    """In the format of the suffix, or else as a folder of DICOM slices."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(stack.swapaxes(0, 2), affine), path)
    elif path.suffix in (".nrrd", ".nhdr", ".mha", ".mhd"):
        image, place = sitk.GetImageFromArray(stack, isVector=stack.ndim == 4), FLIP @ affine
        image.SetSpacing(steps := np.linalg.norm(place[:3, :3], axis=0))
        image.SetDirection((place[:3, :3] / steps).ravel())
        image.SetOrigin(place[:3, 3])
        for key, value in (fields or {}).items():
            image.SetMetaData(key, str(value))
        sitk.WriteImage(image, str(path), compress)
    else:
        save_series(path, stack, affine)
    return path


def itk_affine(image):
    place = np.eye(4)
    place[:3, :3], place[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return FLIP @ place


def grid_tags(affine, depth):
    place = FLIP @ affine
    steps = np.linalg.norm(place[:3, :2], axis=0)
    return {
        0x00200032: ("DS", (place @ (0, 0, depth, 1))[:3]),
        0x00200037: ("DS", (place[:3, :2] / steps).T.ravel()),
        0x00280030: ("DS", steps[::-1]),
    }


def save_series(folder, stack, affine=OBLIQUE, *, name="{}.dcm", depths=None, series="1.2.3", tags=None):
    """Names are in no order. Stored values start at 0, as a CT's do. `tags` gives more tags for a slice's index."""
    order = np.random.default_rng(0).permutation(len(stack))
    paths = [folder / name.format(number) for number in order]
    for index, (path, depth) in enumerate(zip(paths, depths or range(len(stack)), strict=True)):
        own = {0x0020000E: ("UI", series), 0x00281052: ("DS", [-1024]), 0x00281053: ("DS", [1])}
        save_dicom(path, stack[index] + 1024, own | grid_tags(affine, depth) | (tags(index) if tags else {}))
    return paths


def save_frames(path, stack, affine=OBLIQUE, *, depths=None, slopes=None, series="1.2.3"):
    """One enhanced CT file."""
    grid = grid_tags(affine, 0)
    frames = [
        {
            0x00209113: ("SQ", [{0x00200032: grid_tags(affine, depth)[0x00200032]}]),
            0x00289145: ("SQ", [{0x00281052: ("DS", [-1024]), 0x00281053: ("DS", [slope])}]),
        }
        for depth, slope in zip(depths or range(len(stack)), slopes or [1] * len(stack), strict=True)
    ]
    shared = {
        0x00209116: ("SQ", [{0x00200037: grid[0x00200037]}]),
        0x00289110: ("SQ", [{0x00280030: grid[0x00280030]}]),
    }
    tags = {0x00280008: ("IS", str(len(stack))), 0x52009229: ("SQ", [shared]), 0x52009230: ("SQ", frames)}
    return save_dicom(path, stack + 1024, tags | {0x0020000E: ("UI", series)}, ENHANCED_CT)


def save_dicom(path, pixels, tags, stored_class=CT):
    numbers = {
        0x0002: 1,
        0x0010: pixels.shape[-2],
        0x0011: pixels.shape[-1],
        0x0100: 16,
        0x0101: 16,
        0x0102: 15,
        0x0103: 0,
    }
    data = {0x00280000 + element: ("US", struct.pack("<H", number)) for element, number in numbers.items()}
    data |= {0x00080016: ("UI", stored_class), 0x00080018: ("UI", "1.2.3.4"), 0x00080060: ("CS", "CT")}
    data |= {0x00100010: ("PN", PATIENT), 0x00280004: ("CS", "MONOCHROME2")}
    data |= {0x7FE00010: ("OW", pixels.astype("<u2").tobytes())} | tags
    meta = _encoded({0x00020002: ("UI", stored_class), 0x00020010: ("UI", "1.2.840.10008.1.2.1")})
    length = _encoded({0x00020000: ("UL", struct.pack("<I", len(meta)))})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(128) + b"DICM" + length + meta + _encoded({tag: one for tag, one in data.items() if one}))
    return path


def _encoded(tags):
    parts = []
    for tag, (kind, value) in sorted(tags.items()):
        if kind == "SQ":
            value = b"".join(b"\xfe\xff\0\xe0" + struct.pack("<I", len(item)) + item for item in map(_encoded, value))
        elif kind == "DS":
            value = "\\".join(f"{number:.6f}" for number in value)
        if isinstance(value, str):
            value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        size = struct.pack("<HI", 0, len(value)) if kind in ("SQ", "OW") else struct.pack("<H", len(value))
        parts.append(struct.pack("<HH", tag >> 16, tag & 0xFFFF) + kind.encode() + size + value)
    return b"".join(parts)
