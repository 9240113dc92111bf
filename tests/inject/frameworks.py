"""The real loops of Lightning, Hugging Face, MONAI and ultralytics. Each returns its own count of steps."""

import hashlib
import importlib.util
import os
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(Path.cwd()), HF_HUB_OFFLINE="1")

import torch
import torch._dynamo
from torch import nn
from torch.utils.data import DataLoader


def digest(model):
    return hashlib.sha256(b"".join(value.numpy().tobytes() for value in model.state_dict().values())).hexdigest()


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", self.layer(batch).square().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Module()
    trainer = lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, limit_val_batches=3, logger=False)
    trainer.fit(module, DataLoader(torch.rand(40, 4), 4, shuffle=True), DataLoader(torch.rand(20, 4), 4))
    return {"steps": trainer.global_step, "samples": 80, "epoch": 5, "weights": digest(module)}


def hugging_face():
    from transformers import Trainer, TrainingArguments

    class Model(nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    model, data = Model(4, 1), [{"x": x} for x in torch.rand(48, 4)]
    arguments = TrainingArguments(
        "trainer",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=3,
        eval_strategy="steps",
        eval_steps=3,
        use_cpu=True,
    )
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16])
    trainer.train()
    return {"steps": trainer.state.global_step, "samples": 96, "epoch": 4, "weights": digest(model)}


def monai():
    import monai

    monai.utils.set_determinism(0)
    items = [{"image": torch.rand(1, 8, 8), "label": torch.rand(1, 8, 8).round()} for _ in range(12)]
    data = monai.data.CacheDataset(items, monai.transforms.RandFlipd(["image", "label"], 0.5), progress=False)
    model, dice = monai.networks.nets.UNet(2, 1, 1, (2, 4), (2,)), monai.losses.DiceLoss(sigmoid=True)
    optimizer, steps = torch.optim.Adam(model.parameters()), 0
    for _ in range(2):
        for batch in monai.data.DataLoader(data, batch_size=2, shuffle=True, num_workers=1):
            optimizer.zero_grad()
            dice(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
            steps += 1
        with torch.no_grad():
            for batch in monai.data.DataLoader(data, batch_size=6):
                monai.inferers.sliding_window_inference(batch["image"], (4, 4), 4, model)
    return {"steps": steps, "samples": 24, "epoch": 6, "weights": digest(model)}


def ultralytics():
    import numpy as np
    import ultralytics.data.utils
    from PIL import Image

    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (8, 32, 32, 3), dtype="uint8")):
        for kind in ("images", "labels"):
            Path(f"tiles/{kind}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"tiles/images/{index}.png")
        Path(f"tiles/labels/{index}.txt").write_text("0 0.2 0.2 0.8 0.2 0.8 0.8 0.2 0.8\n")
    Path("tiles.yaml").write_text(f"path: {Path.cwd()}/tiles\ntrain: images\nval: images\nnames: [tile]\n")
    ultralytics.data.utils.check_font = lambda *_: None  # it would download one
    model, batches = ultralytics.YOLO("yolov8n-seg.yaml"), []
    model.add_callback("on_train_batch_end", batches.append)
    settings = {"imgsz": 32, "batch": 2, "nbs": 2, "workers": 0, "plots": False, "amp": False, "pretrained": False}
    model.train(data="tiles.yaml", epochs=2, project=str(Path.cwd() / "yolo"), **settings)
    return {"steps": len(batches), "samples": 16, "epoch": 4, "weights": digest(batches[0].model)}


LOOPS = {loop.__name__: loop for loop in (lightning, hugging_face, monai)}
if importlib.util.find_spec("ultralytics"):
    LOOPS["ultralytics"] = ultralytics
