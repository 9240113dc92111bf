"""Which build of torch suits this machine's GPUs and driver, and the command that installs it."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass

from segtui.system.gpu import Gpu, Nvml


@dataclass(frozen=True)
class Build:
    name: str
    driver: int  # the oldest that runs it
    capabilities: range  # as torch writes them: 70 for 7.0


# The capabilities are those of PYTORCH_RELEASES_CODE_CC in torch.cuda, and the drivers those of each major CUDA.
BUILDS = (Build("cu130", 580, range(75, 130)), Build("cu126", 525, range(50, 100)))


def _install(build: Build) -> str:
    packages = "--reinstall-package torch --reinstall-package torchvision torch torchvision"
    return f"`uv pip install --python {shlex.quote(sys.executable)} --torch-backend {build.name} {packages}`"


def remedy(nvml: Nvml, gpus: list[Gpu], installed_cuda: str | None) -> str:
    """What to do about GPUs that NVML sees and torch can't use. `installed_cuda` is `torch.version.cuda`."""
    major = (nvml.driver or "").partition(".")[0]
    capabilities = [found for gpu in gpus if (found := nvml.capability(gpu))]
    suited = [build for build in BUILDS if all(found in build.capabilities for found in capabilities)]
    if not suited:
        return "No current build of torch suits all these GPUs: choose among them with CUDA_VISIBLE_DEVICES."
    build = next((build for build in suited if not major.isdecimal() or int(major) >= build.driver), None)
    old_driver, build = build is None, build or suited[-1]
    installed = build.name == f"cu{(installed_cuda or '').replace('.', '')}"
    if old_driver:
        update = f"The NVIDIA driver is {nvml.driver}: update it to {build.driver} or newer"
        return f"{update}." if installed else f"{update}, and then run {_install(build)}"
    if installed:
        return "This build of torch suits the GPU, so look at the driver: in a container, pass `--gpus all`."
    return f"To install a build that can, run {_install(build)} (`pip install uv` gets uv)."
