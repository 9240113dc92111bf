"""The peer of `volumes`: nnU-Net with its own plans and its `3d_fullres` configuration, on the CPU for a given time.

Run it with the Python of an environment that has `nnunetv2`. It uses none of segtui's code. It leaves its masks of the
validation cases in `FOLDER/masks`, and its steps and times in `FOLDER/peer.json`.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

DATASET_ID, CONFIGURATION, ENDING = 1, "3d_fullres", ".nii.gz"
DATASET = f"Dataset{DATASET_ID:03}_Peer"
FOLD = "all"  # every training case is trained on, as the validation cases are in a split of their own


def copy_dataset(data: Path, raw: Path) -> None:
    """The training split of a set of MRI scans, in nnU-Net's layout."""
    images = sorted((data / "train/images").glob(f"*{ENDING}"))
    shutil.copytree(data / "train/masks", raw / "labelsTr", copy_function=shutil.copyfile)
    (raw / "imagesTr").mkdir()
    for image in images:
        shutil.copyfile(image, raw / "imagesTr" / f"{image.name.removesuffix(ENDING)}_0000{ENDING}")
    labels = {name: number for number, name in enumerate((data / "classes.txt").read_text().splitlines())}
    facts = {"channel_names": {"0": "MRI"}, "labels": labels, "numTraining": len(images), "file_ending": ENDING}
    (raw / "dataset.json").write_text(json.dumps(facts))


def plan(cores: int) -> None:
    from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments, preprocess

    extract_fingerprints([DATASET_ID], num_processes=cores, verbose=False)
    preprocess([DATASET_ID], plan_experiments([DATASET_ID]), [CONFIGURATION], [cores])


def train(seconds: float) -> tuple[str, dict[str, Any]]:
    """The stock trainer's own steps, with its schedule fitted to the clock and no time spent on validation."""
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(DATASET, CONFIGURATION, FOLD, device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        trainer.lr_scheduler.step(trainer.num_epochs * elapsed / seconds)
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        print(f"nnU-Net step {steps}: loss {loss:.3f}", flush=True)
    trainer.on_train_end()
    return trainer.output_folder_base, {
        "steps": steps,
        "train_s": elapsed,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "patch": trainer.configuration_manager.patch_size,
        "batch_size": trainer.batch_size,
    }


def predict(model: str, images: list[Path], masks: Path, mirror: bool) -> None:
    import torch
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(use_mirroring=mirror, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model, [FOLD])
    masks.mkdir()
    predictor.predict_from_files_sequential(
        [[str(image)] for image in images], [str(masks / image.name.removesuffix(ENDING)) for image in images]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("cores", type=int)
    parser.add_argument("--no-mirroring", action="store_true")
    arguments = parser.parse_args()
    data, folder, cores = arguments.data, arguments.folder, arguments.cores
    # nnU-Net reads some of these as it is imported, so the functions above import it late.
    os.environ |= {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
    os.environ |= {"nnUNet_compile": "false", "nnUNet_def_n_proc": str(cores), "nnUNet_n_proc_DA": str(min(cores, 12))}
    import torch

    torch.set_num_threads(cores)
    copy_dataset(data, folder / "raw" / DATASET)
    start = time.perf_counter()
    plan(cores)
    facts = {"version": version("nnunetv2"), "cores": cores, "plan_s": time.perf_counter() - start}
    model, trained = train(arguments.seconds)
    start = time.perf_counter()
    predict(model, sorted((data / "val/images").glob(f"*{ENDING}")), folder / "masks", not arguments.no_mirroring)
    facts |= trained | {"mirrored": not arguments.no_mirroring, "predict_s": time.perf_counter() - start}
    (folder / "peer.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
