"""The options of every workload that goes through many files."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import Field

from segtui.errors import InputError

MANIFEST_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt")

Limit = Annotated[int | None, Field(ge=1, description="Take only the first so many items, counted before sharding.")]
Overwrite = Annotated[bool, Field(description="Redo items that are done, and replace their results.")]
Shard = Annotated[int, Field(ge=0, description="Take `items[shard::num_shards]`. Ranks then split that share.")]
NumShards = Annotated[int, Field(ge=1, description="How many separate runs share the items.")]


def check_shard(shard: int, num_shards: int) -> None:
    if shard >= num_shards:
        raise ValueError(f"shard is {shard}, but shards count from 0 and num_shards is {num_shards}")


def is_manifest(data: Path) -> bool:
    return data.suffix.lower() in MANIFEST_SUFFIXES and data.is_file()


def check_output(output: Path | None) -> None:
    if output is not None and output.exists() and not output.is_dir():
        raise InputError(f"The output {output} is a file.", "Set output to a folder.")
