"""What the model is fed. A sample is one object: its prompt and its mask, stretched as SAM2 stretches the image."""

from __future__ import annotations

import shutil
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from segtui.data.ring.memory import SHM_FOLDER
from segtui.data.rle import RunMask
from segtui.errors import SegtuiError
from segtui.models.sam2.image import stretch
from segtui.models.sam2.training import IGNORED
from segtui.units import format_bytes
from segtui.workloads.finetune.images import ObjectImage

KEPT_BYTES = 200_000_000  # of packed objects, in each process. An object takes a few kB.

PackedObject = tuple[RunMask, bytes]  # its mask, and its target compressed


def prompt_for(mask: RunMask, kind: str, size: int, rng: np.random.Generator | None = None) -> torch.Tensor:
    """The object's box or a point on it, in pixels of the size x size input: a random point, or else the deepest."""
    (rows, columns), crop = mask.cropped()
    top, left = rows.start, columns.start
    scale = np.array([size / mask.shape[1], size / mask.shape[0]])
    if kind == "box":
        box = [left, top, left + crop.shape[1] - 1, top + crop.shape[0] - 1]
        return torch.tensor(box * np.tile(scale, 2), dtype=torch.float32)
    if rng is None:
        place = ndimage.distance_transform_edt(np.pad(crop, 1))[1:-1, 1:-1].argmax()
    else:
        place = rng.choice(np.flatnonzero(crop))
    row, column = divmod(int(place), crop.shape[1])
    # SAM2 adds half a pixel of its own, so this lands on the centre of the pixel however far it is stretched.
    return torch.tensor((np.array([left + column, top + row]) + 0.5) * scale - 0.5, dtype=torch.float32)


def target_for(mask: np.ndarray, size: int) -> torch.Tensor:
    """The share of each of size x size cells that the object covers. Nearest-neighbour would break thin objects up."""

    def shares(region: np.ndarray) -> np.ndarray:
        small = Image.fromarray(region.view(np.uint8) * np.uint8(255)).resize((size, size), Image.Resampling.BOX)
        return np.asarray(small, np.float32) / 255

    target = shares(mask > 0)
    if (void := mask < 0).any():
        labelled = shares(~void)
        target = np.where((labelled < 0.5) & (target == 0), IGNORED, (target / np.maximum(labelled, 1e-6)).clip(0, 1))
    return torch.from_numpy(target.astype(np.float32))


class StretchedImages:
    """The encoder's input, as uint8 [3, size, size]."""

    def __init__(self, images: Sequence[ObjectImage], size: int) -> None:
        self.images, self.size = images, size

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> torch.Tensor:
        return stretch(self.images[index].read_rgb(), self.size)


class ObjectSamples:
    """Every object of the images. An image's labels are decoded when the first of its objects is asked for.

    Index `epoch * len(self) + n` is object n again. The index seeds its point, which therefore changes from epoch to
    epoch and does not depend on workers or on a resume.
    """

    def __init__(self, images: Sequence[ObjectImage], size: int, prompt: str, seed: int, *, pixels: bool) -> None:
        self.images, self.size, self.prompt, self.seed = images, size, prompt, seed
        self._pixels = StretchedImages(images, size) if pixels else None
        self._starts = np.cumsum([0, *(image.count for image in images)])
        self._kept: dict[int, list[PackedObject]] = {}  # by the number of their image
        self._room = KEPT_BYTES

    def __len__(self) -> int:
        return int(self._starts[-1])

    def image_of(self, index: int) -> ObjectImage:
        return self.images[self._image_number(index)]

    def _image_number(self, index: int) -> int:
        return int(np.searchsorted(self._starts, index % len(self), side="right")) - 1

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        number = self._image_number(index)
        mask, packed = self._object(number, int(index % len(self) - self._starts[number]))
        target = np.frombuffer(zlib.decompress(packed), np.float32).reshape(1, self.size // 4, -1)
        prompt = prompt_for(mask, self.prompt, self.size, np.random.default_rng([self.seed, index]))
        sample = {"prompt": prompt[None], "target": torch.tensor(target)}
        if self._pixels is not None:
            sample["pixels"] = self._pixels[number]
        return sample

    def _object(self, number: int, place: int) -> PackedObject:
        """The first images to come are kept. In a shuffled order, evicting them would pack a whole image each step."""
        image = self.images[number]
        if number not in self._kept:
            if self._room <= 0:
                return self._pack(image, [place])[0]
            self._kept[number] = self._pack(image, range(image.count))
            self._room -= sum(mask.edges.nbytes + len(target) for mask, target in self._kept[number])
        return self._kept[number][place]

    def _pack(self, image: ObjectImage, places: Sequence[int]) -> list[PackedObject]:
        return [
            (RunMask.from_array(mask > 0), zlib.compress(target_for(mask, self.size // 4).numpy().tobytes(), 1))
            for mask in image.masks(places)
        ]


class SharedSamples:
    """Samples decoded once into shared memory, where every worker reads the same copy."""

    def __init__(self, samples: ObjectSamples) -> None:
        self._count, first = len(samples), samples[0]
        needed = self._count * sum(part.nbytes for part in first.values())
        space = shutil.disk_usage(SHM_FOLDER) if SHM_FOLDER.is_dir() else None
        if space and space.total and needed > space.free:  # a tmpfs without a limit reports a total of 0
            raise SegtuiError(
                f"The {self._count} samples need {format_bytes(needed)} of shared memory, "
                f"but {SHM_FOLDER} has {format_bytes(space.free)} free.",
                f"Set shared_memory=false, or enlarge {SHM_FOLDER} (in Docker: --shm-size).",
                kind="shm-full",
            )
        self.tensors = {
            name: torch.empty(self._count, *part.shape, dtype=part.dtype).share_memory_()
            for name, part in first.items()
        }
        for index in range(self._count):
            for name, part in samples[index].items():
                self.tensors[name][index] = part

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: tensor[index % self._count] for name, tensor in self.tensors.items()}


class EpochOrder:
    """A sampler whose shuffle depends only on the seed and the epoch, so that a resumed run can join it anywhere."""

    def __init__(self, count: int, seed: int) -> None:
        self._count, self._seed = count, seed
        self.indices: list[int] = []
        self.begin(0)

    def begin(self, epoch: int, skip: int = 0) -> None:
        shuffled = np.random.default_rng([self._seed, epoch]).permutation(self._count)
        self.indices = (shuffled[skip:] + epoch * self._count).tolist()

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)
