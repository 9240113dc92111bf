"""A folder of results in any format. It never mixes results of other settings, and never replaces an edited file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from segtui.errors import InputError
from segtui.inference.items.claim import PREFIX, holding, writing
from segtui.inference.items.provenance import Content, OtherSettings, Provenance
from segtui.inference.items.receipts import Receipt, Staging
from segtui.record.storage.claim import Owner, Taken, claim
from segtui.units import some_names
from segtui.worker.job import Job


@dataclass
class OutputFolder:
    path: Path
    job: Job
    provenance: Provenance
    overwrite: bool
    receipts: type[Receipt] = Receipt
    # Settings that bear only on some formats, and those formats. Items may differ in these.
    format_settings: Mapping[str, Collection[str]] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)  # files that somebody changed, which this run left alone
    other_writer: Owner | None = None  # a worker that still held the folder when this one left it

    @contextmanager
    def claimed(self) -> Iterator[Self]:
        """Other workers with the same settings may share the folder. The last to leave clears up."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            advice = "Set output to a folder that you can write to."
            raise InputError(f"The output {self.path} cannot be made: {error.strerror}.", advice) from None
        self.job.report.artifact(self.path)
        self.job.report.results(output=str(self.path))
        with holding(self.path, self.receipts.WORKLOAD, self.provenance, self.job.folder):
            self._refuse_other_settings()
            yield self
        try:
            with claim(self.path / f"{PREFIX}{self.receipts.WORKLOAD}", self.job.folder.id):
                Staging.clear(self.path / self.receipts.ROOT)
        except Taken as taken:
            self.other_writer = taken.owner

    def _refuse_other_settings(self) -> None:
        """Checks one earlier item, so that new images are not added to the results of other settings."""
        for receipt in () if self.overwrite else self.receipts.of_every_item(self.path, in_order=False):
            if (header := receipt.header()) and not receipt.was_deleted(header):
                if difference := self.provenance.difference(Provenance.read(header), self.format_settings):
                    raise OtherSettings(self.path, header["source"], difference)
                return

    def draft(self, name: str, content: Content, formats: Collection[str], **settings: Any) -> Draft | None:
        """Where to write the item's files, or None if it is done. `settings` are those of this item alone."""
        provenance = replace(self.provenance, settings=self.provenance.settings | settings)
        receipt = self.receipts.of_item(self.path, name)
        if not (header := receipt.header()):
            return Draft(self, receipt, provenance, set(formats), None)
        exist = {kind: [(self.path / file).exists() for file in files] for kind, files in header["files"].items()}
        redo = self.overwrite and header["run"] != provenance.run
        if not redo and not receipt.was_deleted(header):
            if not content.matches(header):
                advice = "Set overwrite=true to replace them, or choose another output."
                raise InputError(f"Its masks in {self.path} were made from another file of the same name.", advice)
            unused = [setting for setting, kinds in self.format_settings.items() if exist.keys().isdisjoint(kinds)]
            if difference := provenance.difference(Provenance.read(header), unused):
                raise OtherSettings(self.path, name, difference)
            if all(kind in exist and all(exist[kind]) for kind in formats):
                return None
        # Formats from earlier runs are made again too, so that an item's files always show the same masks.
        remaining = {kind for kind, each in exist.items() if any(each) or not each}  # COCO may have no file of its own
        return Draft(self, receipt, provenance, {*formats, *remaining}, header["run"])

    def warn_of_edits(self) -> None:
        if self.edited:
            self.job.report.warn("edited", f"Files that were edited are kept as they are: {some_names(self.edited)}.")


@dataclass
class Draft:
    """One item's new files. They wait in `staging` until `commit` moves them all into place."""

    folder: OutputFolder
    receipt: Receipt
    provenance: Provenance
    formats: set[str]
    earlier_run: str | None  # whose result it is to replace

    def __post_init__(self) -> None:
        self.staging = Staging(self.folder.path / self.receipt.ROOT)

    def commit(
        self, stem: str, facts: dict[str, Any], lines: Path | None = None, keep: Collection[str] = frozenset()
    ) -> None:
        """Two items whose files have the same `stem`, such as a.jpg and a.png, take turns. See `Receipt.commit`."""
        header = {"source": self.receipt.name, **asdict(self.provenance), "formats": sorted(self.formats), **facts}
        with writing(self.folder.path, stem, self.provenance.run):
            if (other := (self.receipt.header() or {}).get("run")) not in (None, self.provenance.run, self.earlier_run):
                raise InputError(
                    f"The run {other} has meanwhile written masks for {stem} to {self.folder.path}, and they are kept.",
                    "Give each run images of its own, or an output of its own.",
                )
            self.folder.edited += self.receipt.commit(header, self.staging, lines, keep)
