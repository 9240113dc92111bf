"""Segment-everything with nothing of ours in it: `Sam2Model`'s forward pass and transformers' own mask filters."""

import torch
from transformers import Sam2ImageProcessor


@torch.inference_mode()
def plain_masks(model, image, grid, batch=4):
    """Boolean masks [H, W] and their scores, best first."""
    size, side = model.config.prompt_encoder_config.image_size, grid.points_per_side
    processor = Sam2ImageProcessor(size={"height": size, "width": size})
    height, width = image.shape[:2]
    pixel_values = processor(images=image, return_tensors="pt").pixel_values.to(model.device)
    embeddings = model.get_image_embeddings(pixel_values)
    points = [[[(x + 0.5) * size / side, (y + 0.5) * size / side]] for y in range(side) for x in range(side)]
    found, scores, boxes = [], [], []
    for chunk in torch.tensor(points, device=model.device).split(batch):
        output = model(image_embeddings=embeddings, input_points=chunk[None])
        passed = output.iou_scores > grid.conf
        if not passed.any():
            continue
        logits = processor.post_process_masks([output.pred_masks[passed][None]], [(height, width)], binarize=False)[0]
        whole = [0, 0, width, height]
        kept = processor.filter_masks(
            logits.cpu(), output.iou_scores[passed][None].cpu(), (height, width), whole, grid.conf, grid.stability
        )
        found += kept[0]
        scores.append(kept[1])
        boxes.append(kept[2])
    if not found:
        return [], []
    masks, scores, _, _ = processor.post_process_for_mask_generation(
        found, torch.cat(scores), torch.cat(boxes), grid.iou
    )
    return [torch.as_tensor(mask).numpy() for mask in masks], scores.tolist()
