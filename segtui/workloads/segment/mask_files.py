"""The files of one item under `output`: a picture of ids, a list of masks, and perhaps an overlay."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from segtui.data.images import IDS_SUFFIX, MASKS_SUFFIX, OVERLAY_SUFFIX, opened
from segtui.data.instances import Instances
from segtui.data.masks import write_id_png
from segtui.data.overlay import object_overlay
from segtui.errors import InputError
from segtui.inference.items.provenance import Provenance
from segtui.inference.items.receipts import Receipt
from segtui.inference.outputs.folder import Draft
from segtui.record.storage.files import read_json

SCHEMA = 1
HEADER_BYTES = 1 << 16


def write_mask_files(draft: Draft, frame: np.ndarray, masks: Instances, facts: dict[str, Any]) -> None:
    """`facts` are those of the source, the settings and the run. If the ids or the list were edited, both are kept."""
    # The source's own extension stays in the name, so a.jpg and a.png cannot collide.
    name = draft.receipt.name
    pair = ids_name, list_name = name + IDS_SUFFIX, name + MASKS_SUFFIX
    corrected = any(file in pair for file in draft.receipt.edited())
    ids = _stored_ids(draft.folder.path / ids_name) if corrected else masks.id_map()
    if "overlays" in draft.formats and ids.shape == masks.shape:
        path = draft.staging.add("overlays", name + OVERLAY_SUFFIX)
        Image.fromarray(object_overlay(frame, ids)).save(path, format="JPEG", quality=90)
    if not corrected:
        with draft.staging.add("masks", ids_name).open("wb") as file:
            write_id_png(file, ids)
        header = {"schema": SCHEMA, "source": name, "width": masks.shape[1], "height": masks.shape[0], **facts}
        stabilities = masks.properties.get("stability", np.full(len(masks), None)).tolist()
        rows = ",\n".join(
            json.dumps({"id": index + 1, "score": one.score, "stability": stabilities[index], **one.mask.to_coco()})
            for index, one in enumerate(masks)
        )
        # One JSON document, whose first line says all but the masks.
        draft.staging.add("masks", list_name).write_text(f'{json.dumps(header)[:-1]},\n"masks": [\n{rows}\n]}}\n')
    draft.commit(name, facts, keep=pair if corrected else ())


class MaskReceipt(Receipt):
    """Earlier releases wrote no receipts, and a copy may lack them. The list of masks then says how it was made."""

    WORKLOAD, ROOT = "segment", f"{Receipt.ROOT}/segment"

    @classmethod
    def of_every_item(cls, output: Path, in_order: bool = True) -> Iterator[Receipt]:
        paths = output.rglob(f"*{MASKS_SUFFIX}")
        for path in sorted(paths) if in_order else paths:
            receipt = cls.of_item(output, name := path.relative_to(output).as_posix().removesuffix(MASKS_SUFFIX))
            if (receipt.header() or {}).get("source") == name:  # or else it belongs to an output inside this one
                yield receipt

    def header(self) -> dict[str, Any] | None:
        if header := super().header():
            return header
        if not Provenance.read(header := _list_header(self.output / (self.name + MASKS_SUFFIX))).settings:
            return None
        overlay = self.name + OVERLAY_SUFFIX
        files = {"overlays": {overlay: ""}} if (self.output / overlay).exists() else {}
        files["masks"] = {self.name + IDS_SUFFIX: "", self.name + MASKS_SUFFIX: ""}
        return {"run": None, **header, "files": files}

    def _changed(self, present: Mapping[str, str], recorded: Mapping[str, str]) -> list[str]:
        """With no digests to go by, the ids and the list are unchanged if they still show the same masks."""
        if super().header():
            return super()._changed(present, recorded)
        ids_name, list_name = self.name + IDS_SUFFIX, self.name + MASKS_SUFFIX
        document = read_json(self.output / list_name) or {}  # an edit may have left it no longer JSON
        with contextlib.suppress(KeyError, TypeError, ValueError):
            rles = (one["segmentation"] for one in document["masks"])
            listed = Instances.of_coco(rles, (document["height"], document["width"]))
            if ids_name not in present or np.array_equal(listed.id_map(), _stored_ids(self.output / ids_name)):
                return []
        return [name for name in (ids_name, list_name) if name in present and name in recorded]


def _list_header(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(HEADER_BYTES).rstrip().removesuffix(b",") + b"}")
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError):
        header = {}
    return header if "settings" in header else read_json(path)  # somebody has reformatted it


def _stored_ids(path: Path) -> np.ndarray:
    """Empty if the picture is missing or unreadable."""
    with contextlib.suppress(InputError), opened(path) as picture:
        return np.asarray(picture)
    return np.zeros((0, 0), np.uint8)
