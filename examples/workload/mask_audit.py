"""A workload that lives outside segtui: it counts the objects in a folder of masks."""

from pydantic import Field

import segtui


class AuditOptions(segtui.Options):
    masks: segtui.ExistingPath = Field(description="A folder of grey or palette PNG files, with an id for each object.")
    least_pixels: int = Field(10, ge=1, description="An object with fewer pixels than this is a speck.")


def run(options: AuditOptions, job: segtui.Job) -> dict[str, int]:
    import numpy as np  # slow imports go here: the command line loads this module too
    from PIL import Image

    if not (paths := sorted(options.masks.glob("*.png"))):
        raise segtui.InputError(f"{options.masks} holds no masks.", "Set masks to a folder of PNG files.")
    paths = paths[job.shard :: job.num_shards]
    job.report.phase("audit", total=len(paths), unit="masks")
    objects = specks = 0
    for path in paths:
        ids = np.asarray(Image.open(path))
        if ids.ndim != 2:
            raise segtui.InputError(f"{path} holds colours, not ids.", "Save it as a grey or palette PNG.")
        areas = np.unique(ids[ids > 0], return_counts=True)[1]
        objects += len(areas)
        specks += int((areas < options.least_pixels).sum())
        job.report.step(items=1, objects=len(areas))
    job.report.check("no-specks", specks == 0, f"{specks} objects are under {options.least_pixels} pixels.")
    return {"objects": objects, "specks": specks}


WORKLOAD = segtui.Workload(
    name="mask-audit",
    summary="Count the objects in a folder of masks",
    options=AuditOptions,
    run="mask_audit:run",
    headline=("objects",),
    summed=("objects", "specks"),
    shardable=True,
)
