"""Every object in an image, from an ultralytics `.pt` file: SAM, SAM2 or FastSAM. Loading one runs its code."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.models.mask_filter import STABILITY_OFFSET, Grid
from segtui.models.yolo.library import import_ultralytics, is_sam, loading

DEFAULT_SIZE = 1024
# Its SAM predictor holds three 1024 x 1024 floats a point, so its own batch of 64 costs a CPU gigabytes.
CPU_BATCH, GPU_BATCH = 8, 64


class UltralyticsSegmenter:
    decoder = "ultralytics"

    def __init__(self, weights: Path, grid: Grid, device: torch.device, size: int | None) -> None:
        ultralytics = import_ultralytics()
        shared = {"imgsz": size or DEFAULT_SIZE, "conf": grid.conf, "iou": grid.iou, "device": device}
        # `retina_masks` gives masks at frame size, where they would otherwise be the size of the padded input.
        shared |= {"retina_masks": True, "verbose": False, "save": False}
        self._arguments: dict[str, Any]
        advice = "ultralytics goes by the file's name: a SAM checkpoint must end like sam2.1_t.pt or sam_b.pt."
        with loading(weights, "SAM" if is_sam(weights) else "FastSAM", advice):
            if is_sam(weights):
                sam = ultralytics.SAM(str(weights))
                # Only the predictor takes the grid's options: `SAM.predict` would keep its own 0.88 whatever `conf` is.
                self._predict = sam.task_map["segment"]["predictor"](overrides={"model": str(weights), **shared})
                self._predict.setup_model(sam.model, verbose=False)
                self._arguments = {
                    "points_stride": grid.points_per_side,
                    "points_batch_size": CPU_BATCH if device.type == "cpu" else GPU_BATCH,
                    "conf_thres": grid.conf,
                    "stability_score_thresh": grid.stability,
                    "stability_score_offset": STABILITY_OFFSET,
                }
            else:
                fast_sam = ultralytics.FastSAM(str(weights))
                if fast_sam.task != "segment":
                    raise ValueError(f'its task is "{fast_sam.task}", which gives no masks')
                self._predict, self._arguments = fast_sam.predict, shared

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> Instances:
        """The masks of a uint8 RGB image, best score first."""
        result = self._predict(source=np.ascontiguousarray(image[..., ::-1]), **self._arguments)[0]
        if result.masks is None:
            return Instances.joined([], image.shape[:2])
        masks = [RunMask.from_array(pixels.cpu().numpy()) for pixels in result.masks.data]
        scores = np.array(result.boxes.conf.tolist())
        found = Instances.of_masks(masks, image.shape[:2], scores=scores).take(np.argsort(-scores, kind="stable"))
        return found.take(found.areas > 0)
