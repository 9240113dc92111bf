"""The files of one item under `output`. The JSON is written last, so an item that has it is done."""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from segtui.data.images import opened
from segtui.data.instances import Instances
from segtui.data.masks import write_id_png
from segtui.data.rasters.header import strips
from segtui.errors import InputError
from segtui.inference.items.claim import writing_item
from segtui.inference.items.listing import IDS_SUFFIX, OVERLAY_SUFFIX
from segtui.inference.items.provenance import Provenance, short_digest
from segtui.inference.overlays import object_overlay
from segtui.record.storage.files import atomic_write, read_json
from segtui.workloads.segment.items import Clip

MASKS_SUFFIX = ".masks.json"
SCHEMA = 1
HEADER_BYTES = 1 << 16

_REDO = "Set overwrite=true to replace it, or choose another output."


class MaskFiles:
    def __init__(self, item: Clip, output: Path, provenance: Provenance, overlays: bool, kept: list[str]) -> None:
        """`kept` gains the item's name if its masks are found to have been edited."""
        self._item, self._provenance, self._overlays, self._kept = item, provenance, overlays, kept
        self._output = output
        self._earlier_run: str | None = None
        # The source's own extension stays in the name, so a.jpg and a.png cannot collide.
        self._masks, self._ids, self._overlay = (
            output / (item.name + suffix) for suffix in (MASKS_SUFFIX, IDS_SUFFIX, OVERLAY_SUFFIX)
        )

    def earlier(self, overwrite: bool) -> Provenance | None:
        """How the item was done, or None if it is yet to do."""
        try:
            header = self._header()
        except FileNotFoundError:
            return None
        provenance = Provenance.read(header)
        self._earlier_run = provenance.run
        if overwrite and provenance.run != self._provenance.run:
            return None
        if not provenance.settings:
            raise InputError(f"{self._masks} is in the way, and is not one of segtui's mask files.", _REDO)
        if not self._item.content.matches(header):
            raise InputError(f"{self._masks} was made from another file of the same name, or an older one.", _REDO)
        whole = self._ids.exists() and (not self._overlays or self._overlay.exists())
        return provenance if whole or self._provenance.difference(provenance) else None

    def _header(self) -> Any:
        with self._masks.open("rb") as file:
            line = file.readline(HEADER_BYTES)
            with contextlib.suppress(ValueError, RecursionError):
                if "settings" in (header := json.loads(line.rstrip().removesuffix(b",") + b"}")):
                    return header
            try:  # somebody has reformatted it
                return json.loads(line + file.read())
            except (ValueError, RecursionError):
                return None

    def _stored_ids(self) -> np.ndarray:
        """Empty if the picture is missing or unreadable."""
        with contextlib.suppress(InputError), opened(self._ids) as picture:
            return np.asarray(picture)
        return np.zeros((0, 0), np.uint8)

    def edited(self) -> bool:
        """Whether somebody has changed the picture of ids or the list of masks since segtui wrote them."""
        if not (self._masks.exists() and Provenance.read(self._header()).settings):
            return False
        document = read_json(self._masks) or {}  # an edit may have left it no longer JSON
        try:
            digests = document.get("digests") or _digests(_painted(document), document["masks"])
            now = _digests(self._stored_ids(), document["masks"])
            edited = now["masks"] != digests["masks"] or (self._ids.exists() and now["ids"] != digests["ids"])
        except (KeyError, TypeError, ValueError):
            edited = True
        self._kept += [self._item.name] * (edited and self._item.name not in self._kept)
        return edited

    def _made_by(self) -> str | None:
        return Provenance.read(self._header()).run if self._masks.exists() else None

    def prepare(self, frame: np.ndarray) -> None:
        self._masks.parent.mkdir(parents=True, exist_ok=True)

    def write(self, frame: np.ndarray, masks: Instances, source: dict[str, Any]) -> None:
        with writing_item(self._output, self._item.name, self._provenance.run, self._earlier_run, self._made_by):
            self._write(frame, masks, source)

    def _write(self, frame: np.ndarray, masks: Instances, source: dict[str, Any]) -> None:
        height, width = frame.shape[:2]
        ids = masks.id_map()
        if self.edited():
            stored = self._stored_ids()
            if self._overlays and stored.shape == ids.shape:
                self._write_overlay(frame, stored)
            return
        if self._ids.exists() and not self._masks.exists() and not np.array_equal(self._stored_ids(), ids):
            message = f"{self._ids} is in the way, with other masks than these and no list of them, so it is kept."
            raise InputError(message, "Move it, or choose another output.")
        # Stopped half-way through an overwrite, the item must not pass for done with pictures of other masks.
        for path in (self._ids, self._overlay, self._masks):
            path.unlink(missing_ok=True)
        with atomic_write(self._ids) as file:
            write_id_png(file, ids)
        if self._overlays:
            self._write_overlay(frame, ids)
        stabilities = masks.properties.get("stability", np.full(len(masks), None)).tolist()
        listed = [
            {"id": index + 1, "score": one.score, "stability": stabilities[index], **one.mask.to_coco()}
            for index, one in enumerate(masks)
        ]
        header = {"schema": SCHEMA, "source": self._item.name, **source}
        header |= {"width": width, "height": height, **asdict(self._provenance), "digests": _digests(ids, listed)}
        rows = ",\n".join(map(json.dumps, listed))
        with atomic_write(self._masks) as file:
            # One JSON document, whose first line is all that a rerun has to read.
            file.write(f'{json.dumps(header)[:-1]},\n"masks": [\n{rows}\n]}}\n'.encode())

    def _write_overlay(self, frame: np.ndarray, ids: np.ndarray) -> None:
        with atomic_write(self._overlay) as file:
            Image.fromarray(object_overlay(frame, ids)).save(file, format="JPEG", quality=90)


def _digests(ids: np.ndarray, listed: list[Any]) -> dict[str, str]:
    """Of the pixels and not of the file, which an optimiser may pack anew without changing it."""
    pixels = hashlib.sha256()
    for rows in strips(ids.shape):
        pixels.update(np.ascontiguousarray(ids[rows], "<u2").data)
    return {"ids": pixels.hexdigest()[:12], "masks": short_digest(listed)}


def _painted(document: dict[str, Any]) -> np.ndarray:
    """The picture of ids that goes with a list of masks. Files that record no digests are checked against it."""
    rles = (one["segmentation"] for one in document["masks"])
    return Instances.of_coco(rles, (document["height"], document["width"])).id_map()
