"""A workload that lives outside segtui: it counts the objects in a folder of masks."""

from pydantic import Field

from segtui.config.options import ExistingPath, Options
from segtui.config.workload import Workload
from segtui.errors import InputError
from segtui.worker.job import Job


class AuditOptions(Options):
    masks: ExistingPath = Field(description="A folder of masks.")
    least_pixels: int = Field(10, ge=1, description="An object with fewer pixels than this is a speck.")


def run(options: AuditOptions, job: Job) -> dict[str, int]:
    import numpy as np  # slow imports go here: the command line loads this module too

    from segtui.data.images import list_images
    from segtui.data.masks import read_mask

    if not (paths := list_images(options.masks)):
        raise InputError(f"{options.masks} holds no masks.", "Set masks to a folder of PNG files.")
    paths = paths[job.shard :: job.num_shards]
    job.report.phase("audit", total=len(paths), unit="masks")
    objects = specks = 0
    for path in paths:
        ids = read_mask(path)
        areas = np.unique(ids[ids > 0], return_counts=True)[1]
        objects += len(areas)
        specks += int((areas < options.least_pixels).sum())
        job.report.step(items=1, objects=len(areas))
    job.report.check("no-specks", specks == 0, f"{specks} objects are under {options.least_pixels} pixels.")
    return {"objects": objects, "specks": specks}


WORKLOAD = Workload(
    name="mask-audit",
    summary="Count the objects in a folder of masks",
    options=AuditOptions,
    run="mask_audit:run",
    headline=("objects",),
    summed=("objects", "specks"),
    shardable=True,
)
