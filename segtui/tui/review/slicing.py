"""Moving through a volume, and where its planes go among the cells."""

from __future__ import annotations

from dataclasses import replace

from segtui.review.index import ScoredImage, Voxel
from segtui.review.planes import Plane, planes_through
from segtui.tui.review.view import GUTTER, Layout, View, lay_out

_ARRANGEMENTS = (((0,), (1, 2)), ((0,), (1,), (2,)), ((0, 1), (2,)), ((0, 1, 2),))  # the planes in each column


def plane_of(entry: ScoredImage, view: View) -> Plane | None:
    """The one that keys and the cursor act on."""
    return planes_through(entry, view.voxel)[view.plane] if entry.volume else None


def at_voxel(entry: ScoredImage, view: View, voxel: Voxel) -> View:
    """A cursor goes along."""
    plane = planes_through(entry, voxel)[view.plane]
    return replace(view, voxel=voxel, cursor=view.cursor and plane.pixel(voxel), patch=None)


def at_position(entry: ScoredImage, view: View, position: int) -> View:
    assert entry.volume
    plane = planes_through(entry, view.voxel)[view.plane]
    plane = plane.at(min(max(position, 0), (entry.volume.slices, *entry.shape)[plane.axes[0]] - 1))
    return at_voxel(entry, view, plane.voxel(plane.pixel(view.voxel or entry.volume.worst)))


def in_plane(entry: ScoredImage, view: View, number: int) -> View:
    """Another plane through the same voxel, at the same scale."""
    assert entry.volume
    planes = planes_through(entry, view.voxel)
    step = view.step and view.step * planes[view.plane].pixel_size[1] / planes[number].pixel_size[1]
    return at_voxel(entry, replace(view, plane=number, step=step), view.voxel or entry.volume.worst)


def lay_out_entry(entry: ScoredImage, view: View, columns: int, rows: int, aspect: float) -> tuple[Layout, ...]:
    """One layout, or one for each of three planes. These share a scale, so that a millimetre is as long in each."""
    planes = planes_through(entry, view.voxel)
    if entry.volume is None:
        return (lay_out(view, entry.shape, columns, rows, aspect),)
    voxel = view.voxel or entry.volume.worst

    def placed(number: int, own: View, left: int, top: int, wide: int, tall: int) -> Layout:
        plane = planes[number]
        layout = lay_out(own, plane.shape, wide, tall, aspect * plane.pixel_size[1] / plane.pixel_size[0])
        places = tuple((layer, left + x, top + y) for layer, x, y in layout.places)
        return replace(layout, plane=plane, places=places, focus=plane.pixel(voxel))

    if not view.three_planes or len(planes) == 1:
        return (placed(view.plane, view, 0, 0, columns, rows),)
    heights = [plane.shape[0] * plane.pixel_size[0] / aspect for plane in planes]
    widths = [plane.shape[1] * plane.pixel_size[1] for plane in planes]

    def scale(stacks: tuple[tuple[int, ...], ...]) -> float:
        across = (columns - GUTTER * (len(stacks) - 1)) / sum(max(widths[n] for n in stack) for stack in stacks)
        return min(across, *((rows - len(stack)) / sum(heights[n] for n in stack) for stack in stacks))

    stacks = max(_ARRANGEMENTS, key=scale)
    wide, tall = ([max(int(each * scale(stacks) + 1e-6), 1) for each in sizes] for sizes in (widths, heights))
    left = max(columns + GUTTER - sum(max(wide[n] for n in stack) + GUTTER for stack in stacks), 0) // 2
    heights_used = [sum(tall[n] + 1 for n in stack) for stack in stacks]
    layouts = {}
    for stack, used in zip(stacks, heights_used, strict=True):
        # Zoomed in, there is more to show, so the planes share the rows that are left.
        spare = max(rows - used, 0) // len(stack) if view.step else 0
        width, top = max(wide[n] for n in stack), 0 if view.step else max(rows - max(heights_used), 0) // 2
        for number in stack:
            own = replace(view if number == view.plane else in_plane(entry, view, number), side_by_side=False)
            layouts[number] = placed(number, own, left, top, wide[number], tall[number] + spare + 1)
            top += tall[number] + spare + 1
        left += width + GUTTER
    return tuple(layouts[number] for number in range(len(planes)))
