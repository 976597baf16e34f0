"""The colour and the font in which a class's name is drawn."""

import zlib
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font
from PIL import ImageColor, ImageFont

# Each is the vivid colour that lies farthest, in CIELAB, from those before it.
PALETTE = (
    *("#ff2222", "#00ffff", "#0044ff", "#007722", "#ffdd00", "#ffbbff", "#0099cc", "#11dd55"),
    *("#ee22aa", "#aa8800", "#ffaa88", "#9988ff", "#00aa99", "#885533", "#884466", "#cceeaa"),
)
DEFAULT_FONT = str(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf")


def class_colour(name: str, classes: tuple[str, ...] = ()) -> str:
    """A colour that the name picks, the same in every process.

    Among `classes`, a name whose pick is taken moves on to a free colour, so none repeats until the
    palette runs out, and adding classes at the end changes no earlier one.
    """
    return _distinct_colours(classes).get(name) or _preferences(name)[0]


def ink_on(colour: str) -> str:
    """Black or white, whichever reads better on this colour."""
    return "black" if ImageColor.getcolor(colour, "L") > 110 else "white"  # type: ignore[operator]


@lru_cache(maxsize=1024)
def lettering(name: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """The text to draw for a name, and a font of `size` pixels that has all its characters.

    With no such font installed, missing characters become escapes: empty boxes would all look alike.
    """
    name = " ".join(name.split())
    for path in _font_paths():
        if _has_characters(path, name + "0."):
            return name, _font(path, size)
    spelled = (c if _has_characters(DEFAULT_FONT, c) else c.encode("unicode_escape").decode() for c in name)
    return "".join(spelled), _font(DEFAULT_FONT, size)


def _preferences(name: str) -> tuple[str, ...]:
    first = zlib.crc32(name.encode()) % len(PALETTE)  # `hash` differs between processes
    return PALETTE[first:] + PALETTE[:first]


@lru_cache(maxsize=16)
def _distinct_colours(classes: tuple[str, ...]) -> dict[str, str]:
    colours, uses = {}, dict.fromkeys(PALETTE, 0)
    for name in dict.fromkeys(classes):
        colours[name] = min(_preferences(name), key=uses.__getitem__)
        uses[colours[name]] += 1
    return colours


@cache
def _font_paths() -> list[str]:
    """Ours, then the installed ones, plainest first. "Last Resort" draws a placeholder for everything."""
    fonts = [font for font in fontManager.ttflist if "lastresort" not in font.name.replace(" ", "").lower()]
    fonts.sort(key=lambda font: (font.style != "normal", font.weight != 400, font.fname))
    return [DEFAULT_FONT, *(font.fname for font in fonts if Path(font.fname).is_file())]


def _has_characters(path: str, text: str) -> bool:
    face = FT2Font(path)
    return all(face.get_char_index(ord(character)) for character in text)


_font = lru_cache(maxsize=64)(ImageFont.truetype)
