"""Rebuild the packaged fonts from Debian's fonts-jetbrains-mono and fonts-dejavu-core.

python scripts/subset_fonts.py [/usr/share/fonts/truetype]
"""

import sys
from pathlib import Path

from fontTools import subset
from fontTools.ttLib import TTFont

PACKAGED = Path(__file__).parent.parent / "segtui/report/picture/fonts"
DRAWN_AS_SHAPES = {*range(0x2500, 0x25A0), *range(0x2800, 0x2900)}
SYMBOLS = {*range(0x2010, 0x2C00), 0xFFFD}


def cut(source: Path, name: str, wanted: set[int]) -> set[int]:
    font = TTFont(source, recalcTimestamp=False)
    kept = (wanted & set(font.getBestCmap())) - DRAWN_AS_SHAPES
    # Ligatures and hinting are most of the size, and outlines placed cell by cell use neither.
    options = subset.Options(layout_features=[], hinting=False, notdef_outline=True, name_IDs=["*"])
    cutter = subset.Subsetter(options)
    cutter.populate(unicodes=kept)
    cutter.subset(font)
    font.save(PACKAGED / name)
    return kept


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/fonts/truetype")
    everything = set(range(0x20, 0x2C00))
    cut(root / "jetbrains-mono/JetBrainsMono-Bold.ttf", "bold.ttf", everything)
    covered = cut(root / "jetbrains-mono/JetBrainsMono-Regular.ttf", "regular.ttf", everything)
    cut(root / "dejavu/DejaVuSansMono.ttf", "symbols.ttf", SYMBOLS - covered)


if __name__ == "__main__":
    main()
