"""The keys that change what a viewer shows: its zoom, its layer, its slice and its contrast."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from textual import work
from textual.binding import Binding
from textual.containers import Horizontal

from segtui.review.planes import planes_through
from segtui.review.scan import ALL_VALUES, Shown
from segtui.tui.review.captions import levels_text
from segtui.tui.review.slicing import in_plane
from segtui.tui.review.view import zoomed
from segtui.tui.review.viewer import Viewer
from segtui.tui.screens.dialogs import ListDialog
from segtui.tui.text.styled import ink
from segtui.tui.text.styles import MUTED

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

WIDER, LEVEL_SHARE = 1.25, 0.1  # of one key press
ARROWS = {"left": "0, -1", "right": "0, 1", "up": "-1, 0", "down": "1, 0"}

# Each page gives these three their place in its footer.
SLICE_KEY = Binding("comma", "slices(-1)", "slice", key_display=", .", tooltip="The previous slice")
WINDOW_KEY = Binding("W", "choose_window(True)", "window", tooltip="Reset the window and level, or choose a preset")
ZOOM_KEY = Binding("plus,equals_sign", "zoom(True)", "zoom", key_display="+ -", tooltip="Zoom in")
VIEW_KEYS = [
    Binding("W", "choose_window(False)", show=False),
    Binding("b", "blocks", "blocks or pixels", show=False, tooltip="Draw with blocks, or with real pixels"),
    Binding("i", "next_band", "next band", show=False, tooltip="Show another band of the image"),
    Binding("full_stop", "slices(1)", show=False),
    Binding("less_than_sign", "slices(-10)", show=False),
    Binding("greater_than_sign", "slices(10)", show=False),
    Binding("left_curly_bracket", "window(-1, 0)", show=False),
    Binding("right_curly_bracket", "window(1, 0)", show=False),
    Binding("left_parenthesis", "window(0, -1)", show=False),
    Binding("right_parenthesis", "window(0, 1)", show=False),
    Binding("minus", "zoom(False)", show=False),
    Binding("0", "reset", show=False),
]


class ViewerPage(Horizontal, can_focus=True):
    app: Dashboard
    viewer: Viewer

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        entry, shown = self.viewer.entry, self.viewer.shown
        planes = len(planes_through(entry)) if entry else 0
        offered = {
            "next_band": bool(shown and shown.band),
            "slices": planes > 0,
            "choose_window": parameters == (planes > 0,),
            "next_plane": planes > 1,
        }
        return offered.get(action, True)

    def action_flip(self, step: int) -> None:
        view = self.viewer.view
        step *= not view.side_by_side or self.viewer.shows_three
        self.viewer.action_layer(view.layers[(view.layers.index(view.layer) + step) % len(view.layers)])

    def action_slices(self, count: int) -> None:
        self.viewer.scroll_slices(count)

    def action_next_plane(self) -> None:
        if entry := self.viewer.entry:
            self.viewer.show_view(in_plane(entry, self.viewer.view, (self.viewer.view.plane + 1) % 3))

    def action_window(self, wider: int, higher: int) -> None:
        if shown := self._window():
            chosen = self.viewer.view.contrast  # ahead of what is shown, while a key is held down
            width, level = chosen.levels if chosen.levels and chosen.in_hu == shown.is_ct else shown.levels
            whole = shown.presets[ALL_VALUES][0]
            width = min(max(width * WIDER**wider, whole / 10_000), whole * 100)
            self._set_contrast(levels=(width, level + higher * width * LEVEL_SHARE), in_hu=shown.is_ct)

    @work
    async def action_choose_window(self, of_volume: bool) -> None:
        if shown := self._window():
            rows = [[[ink(name)], [ink(levels_text(levels), MUTED)]] for name, levels in shown.presets.items()]
            offered = list(shown.presets.values())
            current = offered.index(shown.levels) if shown.levels in offered else 0
            if (place := await ListDialog("Window and level", rows, current).ask()) is not None:
                self._set_contrast(levels=offered[place] if place else None, in_hu=shown.is_ct)

    def action_next_band(self) -> None:
        self._set_contrast(levels=None, band=self.viewer.view.contrast.band + 1)

    def _window(self) -> Shown | None:
        if self.viewer.shown is None:
            self.app.tell("The window needs the image's own file, which has not been read. A large one is, on zooming.")
        return self.viewer.shown

    def _set_contrast(self, **changes: Any) -> None:
        self.viewer.show_view(replace(self.viewer.view, contrast=replace(self.viewer.view.contrast, **changes)))

    def action_reset(self) -> None:
        self.viewer.view = self.viewer.view.whole()
        self._set_contrast(levels=None)

    def action_zoom(self, closer: bool) -> None:
        if layout := self.viewer.placing:
            self.viewer.show_view(zoomed(self.viewer.view, layout, closer))

    def action_whole(self) -> None:
        self.viewer.show_view(self.viewer.view.whole())

    def action_blocks(self) -> None:
        if why_not := self.viewer.canvas.support.why_not:
            self.app.tell(why_not)
        else:
            self.viewer.blocks_only = not self.viewer.blocks_only
            self.viewer.show_view(self.viewer.view)
