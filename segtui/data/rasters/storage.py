"""Which files make up a scan: a header with its data files, or a folder of DICOM slices. It decodes nothing."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from segtui.data.images import is_hidden, naming_damage, natural_key

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")

_MOST_HEADER_BYTES = 1 << 22
_DICOM_NAME = re.compile(r"(^[^.]*|\.\d+|\.dcm|\.dicom|\.ima)$", re.I)  # scanners also name files by number or UID
_STORED_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(\d+)")
_DICOMDIR = b"1.2.840.10008.1.3.10"
# Waveforms, presentation states, segmentations and raw data, reports, documents, and radiotherapy.
_NO_SCANS = (b"9", b"11", b"66", b"88", b"104", b"481")


def text_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields of an NRRD or MetaImage header, by name in lower case and without spaces, and where it ends."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
        end = rb"\n\r?\n" if head.startswith(b"NRRD") else rb"ElementDataFile *= *(?i:local)\s*?\n"
        if not re.search(end, head):
            head += file.read(_MOST_HEADER_BYTES)
    length = found.end() if (found := re.search(end, head)) else len(head)
    text = head[:length].decode(errors="replace")
    pairs = re.findall(r"^(\w[\w ]{0,80}?) *(?::=|:|=)(.*)", text, re.M)
    fields = {key.lower().replace(" ", ""): value.strip() for key, value in pairs}
    return fields | {"listed": re.split(r"(?i)data ?file *[:=] *LIST.*\n", text + "\n", maxsplit=1)[-1]}, length


def data_files(path: Path) -> list[Path]:
    """Those that a header names: one, a list, or a numbered run such as `slice%03d.raw 1 40 1`."""
    fields, _ = text_header(path)
    name = fields.get("datafile") or fields.get("elementdatafile") or "local"
    if name.lower() == "local":
        return []
    if name.upper().split()[0] == "LIST":
        return [path.parent / line.strip() for line in fields["listed"].splitlines() if line.strip()]
    if run := re.fullmatch(r"([^%]*%\d{0,2}d[^%]*?) +(\d{1,5}) +(\d{1,5}) +(-?[1-9]\d*)( +\d)?", name):
        first, last, step = map(int, run.group(2, 3, 4))
        return [path.parent / (run[1] % number) for number in range(first, last + (1 if step > 0 else -1), step)]
    return [path.parent / name]


def stored_files(path: Path) -> list[Path]:
    """All that hold the image at this path, for digests."""
    if path.is_dir():
        return dicom_files(path) or [path]
    if path.name.lower().endswith((*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES)):
        with contextlib.suppress(OSError):  # reading it names the problem
            return [path, *(file for file in data_files(path) if file.is_file())]
    return [path]


def version(path: Path) -> tuple[int, int]:
    """When a file was last changed, and its size."""
    with naming_damage(path):
        return (status := path.stat()).st_mtime_ns, status.st_size


def may_be_dicom(name: str) -> bool:
    return _DICOM_NAME.search(name) is not None and not is_hidden(name)


def is_dicom_image(path: Path) -> bool:
    """By its first bytes. A file that is named as DICOM and is damaged counts, so that it is not passed over."""
    head = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(1024)
        elif path.exists():
            return False
    if _DICOMDIR in head:
        return False
    has_mark = head[128:132] == b"DICM"
    if (stored := _STORED_CLASS.search(head)) and (has_mark or head[:2] in (b"\2\0", b"\x08\0")):
        return stored[1] not in _NO_SCANS
    return path.name.lower().endswith(DICOM_SUFFIXES) and not (has_mark and len(head) == 1024)


def dicom_files(folder: Path, most: int | None = None) -> list[Path]:
    """The images right in this folder, without DICOMDIR, contours, reports and files of other kinds."""
    found: list[Path] = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for name in sorted((entry.name for entry in entries if may_be_dicom(entry.name)), key=natural_key):
            if len(found) != most and is_dicom_image(folder / name):
                found.append(folder / name)
    return found
