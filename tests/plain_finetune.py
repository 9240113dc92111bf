"""Fine-tuning as a tutorial would write it: transformers' processor and model, and the encoder at every step."""

import torch
from monai.losses import DiceCELoss

from segtui.data.images import read_image
from segtui.workloads.finetune.samples import EpochOrder, target_for


class PlainLoop:
    """It takes the workload's order and targets, so that the losses of the two can be compared step by step."""

    def __init__(self, model, processor, images, lr=1e-4):
        self.model, self.processor = model.train(), processor
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith("mask_decoder") and "conv_s" not in name)
        self.optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=lr)
        self.criterion = DiceCELoss(sigmoid=True, squared_pred=True)
        self.objects = [(image, number) for image in images for number in range(image.count)]

    def step(self, objects):
        masks = [next(image.masks([number])) for image, number in objects]
        corners = [
            [[int(xs.min()), int(ys.min()), int(xs.max()), int(ys.max())]] for ys, xs in (m.nonzero() for m in masks)
        ]
        pictures = [read_image(image.slice.path) for image, _ in objects]
        inputs = self.processor(images=pictures, input_boxes=corners, return_tensors="pt").to(self.model.device)
        logits = self.model(
            inputs["pixel_values"], input_boxes=inputs["input_boxes"], multimask_output=False
        ).pred_masks
        targets = torch.stack([target_for(mask, logits.shape[-1])[None] for mask in masks])
        loss = self.criterion(logits[:, 0], targets.to(logits.device))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def epoch(self, number, batch_size=1):
        """Yields each step's loss."""
        order = EpochOrder(len(self.objects), seed=0)
        order.begin(number)
        shuffled = [self.objects[index % len(self.objects)] for index in order]
        for start in range(0, len(shuffled), batch_size):
            yield self.step(shuffled[start : start + batch_size])
