"""The value that GeoTIFF masks declare for pixels that nobody labelled."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from segtui.config.labels import Mark
from segtui.data.dataset.scan import ScannedFile
from segtui.data.labels.class_tables import ClassTable
from segtui.errors import InputError

_VOID_ANYWAY = (255, 65535)


def no_data_values(
    files: Sequence[ScannedFile], table: ClassTable | None, ignore: Collection[Mark]
) -> tuple[list[int], dict[str, str]]:
    """The values to ignore, and a note of those that are classes after all. A class that has a name stays one.

    GIS tools declare 0 for the plain background between polygons, and copy an image's 255 to its black-and-white mask.
    """
    masks = [
        (file.mask, {marking.value for one in file.contents for marking in one.pixels}) for file in files if file.mask
    ]
    named = {value for entry in table.entries for value in entry.values} if table else set()
    present = set().union(*(values for _, values in masks))
    declared = {int(value) for mask, values in masks if (value := mask.geometry.nodata) is not None and value in values}
    ignored, notes = [], {}
    for value in sorted(value for value in declared - named - set(ignore) if value >= 0):
        if value == 0 or present <= {0, value}:
            notes["no-data"] = (
                f"The masks declare {value} as no-data, but it is read as the {'object' if value else 'background'}. "
                f"If those pixels are unlabelled, set ignore={value}. If not, naming it in classes hides this warning."
            )
            continue
        other = next((mask for mask, values in masks if value in values and mask.geometry.nodata != value), None)
        if other and value not in _VOID_ANYWAY:
            raise InputError(
                f"Some masks declare {value} as no-data, but {other.path} has that value and does not.",
                f"Set ignore={value} if it is unlabelled everywhere, or name it in classes.",
            )
        ignored.append(value)
    return ignored, notes
