"""Device names, checked without torch."""

from __future__ import annotations

import re

from segtui.errors import InputError, did_you_mean

DEVICES = ("auto", "cpu", "mps", "cuda")


def parse_device(value: object) -> str:
    name = str(value).strip().lower()
    if name in DEVICES or re.fullmatch(r"cuda:(0|[1-9][0-9]{0,2})", name):
        return name
    advice = f"{did_you_mean(name, DEVICES)} Devices are auto, cpu, mps, cuda and cuda:N."
    raise InputError(f'"{value}" is not a device.', advice.strip())
