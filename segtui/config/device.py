"""Device names, checked without torch."""

from __future__ import annotations

import re

from segtui.errors import InputError, did_you_mean

DEVICES = ("auto", "cpu", "mps", "cuda")


def parse_device(value: object) -> str:
    name = str(value).strip().lower()
    if name in DEVICES or re.fullmatch(r"cuda:(0|[1-9][0-9]{0,2})", name):
        return name
    # "gpu" is spelt much like "cpu", and means the opposite.
    gpu = re.fullmatch(r"(?:gpu|cuda|)[ :]*([0-9]{1,3})|gpu", name)
    meant = gpu and (f"cuda:{int(gpu[1])}" if gpu[1] else "cuda")
    guess = f'Did you mean "{meant}"?' if meant else did_you_mean(name, DEVICES)
    advice = f"{guess} Devices are auto, cpu, mps, cuda and cuda:N."
    raise InputError(f'"{value}" is not a device.', advice.strip())
