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
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.samples import StretchedImages


class Embeddings:
    def __init__(self, step: TrainingStep, options: FinetuneOptions, job: Job) -> None:
        self._step, self._report, self._size = step, job.report, input_size(step.model.config)
        self._cache: EmbeddingCache | None = None
        if options.caches:
            config = step.model.config.vision_config.to_json_string()
            settings = (config, self._size, step.precision, transformers.__version__)
            encoder = fingerprint(encoder_parameters(step.model), *settings)
            self._cache = open_cache(encoder, job, options.cache_ram, options.cache_disk)

    def of(self, image: ObjectImage) -> list[torch.Tensor]:
        cached = self._cache.get(image.pixels_digest) if self._cache is not None else None
        return cached or self._step.encode(to_pixel_values(image.read_rgb(), self._size, self._step.device))

    def batch(self, images: Sequence[ObjectImage]) -> list[torch.Tensor]:
        if len(images) == 1:
            return self.of(images[0])
        return [torch.cat(level) for level in zip(*map(self.of, images), strict=True)]

    def fill(self, images: Sequence[ObjectImage], workers: int) -> None:
        """Encodes each image that the cache lacks, until it is full, and reports how the cache stands."""
        assert self._cache is not None
        cache, began = self._cache, time.perf_counter()
        distinct = list({image.pixels_digest: image for image in images}.values())
        self._report.info(filling_cache=True)  # RAM grows steadily now, and that is no leak
        try:
            if missing := [image for image in distinct if not cache.adopt(image.pixels_digest)]:
                self._encode_into(cache, missing, len(distinct), workers)
            cache.trim()
        finally:
            self._report.info(filling_cache=False)
        reused = len(distinct) - len(missing)
        print(f"embeddings: {reused} of {len(distinct)} images were cached by an earlier run", flush=True)
        self._report.results(cache={**cache.counts(), "reused": reused, "encode_s": time.perf_counter() - began})

    def _encode_into(self, cache: EmbeddingCache, missing: Sequence[ObjectImage], total: int, workers: int) -> None:
        self._report.phase("encode", len(missing), "images")
        with RingLoader(StretchedImages(missing, self._size), num_workers=workers, device=self._step.device) as ring:
            for done, (image, pixels) in enumerate(zip(missing, ring, strict=True)):
                embeddings = self._step.encode(normalise(pixels))
                if not cache.put(image.pixels_digest, embeddings):
                    left = len(missing) - done
                    needed = format_bytes(left * sum(level.nbytes for level in embeddings))
                    self._report.warn(
                        "cache-full",
                        f"The embedding cache has no room for {left} of {total} images, which are encoded at every "
                        f"use. They need {needed} more: raise cache_disk or cache_ram, or free disk space.",
                    )
                    return
                self._report.step()
