"""Takes the terminal's answers out of its input, where Textual would read them as key presses.

So the terminal can be asked about graphics when a picture is first wanted, and start-up never waits for it.
"""

from __future__ import annotations

import re
from collections.abc import Callable

_REPLY = r"\x1b\[\?[\d;]*[cS]|\x1b\[6;\d+;\d+t|\x1b_G[ -~]*\x1b\\"
_UNFINISHED = r"\x1b(?:\[(?:\?[\d;]*|6(?:;[\d;]*)?)|_(?:G[ -~]{0,200}\x1b?)?)\Z"


class Replies:
    def __init__(self) -> None:
        self.listener: Callable[[str], None] | None = None  # called in the thread that reads the terminal
        self._held = ""

    def without(self, data: str) -> str:
        """What is left of the input. A reply that has only begun waits for its end."""
        if self.listener is None:
            return data
        data = self._held + data
        for reply in re.findall(_REPLY, data):
            self.listener(reply)
        data = re.sub(_REPLY, "", data)
        end = unfinished.start() if (unfinished := re.search(_UNFINISHED, data)) else len(data)
        self._held = data[end:]
        return data[:end]
