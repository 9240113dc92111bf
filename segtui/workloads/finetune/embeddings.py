"""Hands out image embeddings: from the cache where it has them, otherwise from the encoder."""

from __future__ import annotations

import time
from collections.abc import Sequence

import torch
import transformers

from segtui.data import RingLoader
from segtui.models.embedding_cache import EmbeddingCache, fingerprint
from segtui.models.sam2.image import input_size, normalise, to_pixel_values
from segtui.models.sam2.training import TrainingStep, encoder_parameters
from segtui.training.cache import open_cache
from segtui.units import format_bytes
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.samples import StretchedImages


def open_embedding_cache(step: TrainingStep, options: FinetuneOptions, job: Job) -> EmbeddingCache:
    config = step.model.config
    settings = (config.vision_config.to_json_string(), input_size(config), step.precision, transformers.__version__)
    encoder = fingerprint(encoder_parameters(step.model), *settings)
    return open_cache(encoder, job, options.cache_ram, options.cache_disk)


class Embeddings:
    def __init__(self, step: TrainingStep, cache: EmbeddingCache | None) -> None:
        self._step, self._cache = step, cache
        self._size = input_size(step.model.config)

    def of(self, image: ObjectImage) -> list[torch.Tensor]:
        cached = self._cache.get(image.pixels_digest) if self._cache is not None else None
        return cached or self._step.encode(to_pixel_values(image.read_rgb(), self._size, self._step.device))

    def batch(self, images: Sequence[ObjectImage]) -> list[torch.Tensor]:
        if len(images) == 1:
            return self.of(images[0])
        return [torch.cat(level) for level in zip(*map(self.of, images), strict=True)]

    def fill(self, images: Sequence[ObjectImage], workers: int, report: Reporter) -> dict[str, float]:
        """Encodes each image that the cache lacks, until it is full. Returns how the cache stands."""
        report.info(filling_cache=True)  # RAM grows steadily now, and that is no leak
        try:
            return self._fill(images, workers, report)
        finally:
            report.info(filling_cache=False)

    def _fill(self, images: Sequence[ObjectImage], workers: int, report: Reporter) -> dict[str, float]:
        assert self._cache is not None
        cache, began = self._cache, time.perf_counter()
        distinct = list({image.pixels_digest: image for image in images}.values())
        missing = [image for image in distinct if not cache.adopt(image.pixels_digest)]
        if missing:
            report.phase("encode", len(missing), "images")
            with RingLoader(
                StretchedImages(missing, self._size), num_workers=workers, device=self._step.device
            ) as ring:
                for image, pixels in zip(missing, ring, strict=True):
                    embeddings = self._step.encode(normalise(pixels))
                    if not cache.put(image.pixels_digest, embeddings):
                        self._warn_full(distinct, sum(level.nbytes for level in embeddings), report)
                        break
                    report.step()
        cache.trim()
        reused = len(distinct) - len(missing)
        print(f"embeddings: {reused} of {len(distinct)} images were cached by an earlier run", flush=True)
        return {**cache.counts(), "reused": reused, "encode_s": time.perf_counter() - began}

    def _warn_full(self, images: Sequence[ObjectImage], each_bytes: int, report: Reporter) -> None:
        left = sum(image.pixels_digest not in (self._cache or ()) for image in images)
        report.warn(
            "cache-full",
            f"The embedding cache has no room for {left} of {len(images)} images, which are encoded at every use. "
            f"They need {format_bytes(left * each_bytes)} more: raise cache_disk or cache_ram, or free disk space.",
        )
