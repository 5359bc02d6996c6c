"""Fonts in which pictures can show a user's labels. Letters that no installed font has become escapes."""

from collections.abc import Iterable
from pathlib import Path

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Escapes = dict[int, str]


def font_for(labels: Iterable[str]) -> tuple[str, Escapes]:
    """The file of a font that has the labels' letters, or else matplotlib's own and what it lacks."""
    from matplotlib import font_manager, get_data_path

    needed = {ord(letter) for label in labels for letter in label if not letter.isascii()}
    shipped = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))  # Latin, Greek, Cyrillic and more
    installed = {font.fname for font in font_manager.fontManager.ttflist}
    for file in [shipped, *sorted(file for file in installed if "LastResort" not in file)]:  # it draws boxes
        if Path(file).is_file() and {ord("a"), *needed} <= font_manager.get_font(file).get_charmap().keys():
            return file, {}
    lacking = needed - font_manager.get_font(shipped).get_charmap().keys()
    return shipped, {code: chr(code).encode("unicode_escape").decode() for code in lacking}


def legible(labels: list[str], size: int) -> tuple[list[str], Font]:
    """The labels for a contact sheet, and its font."""
    if all(map(str.isascii, labels)):
        return labels, ImageFont.load_default(size)
    file, escapes = font_for(labels)
    return [label.translate(escapes) for label in labels], ImageFont.truetype(file, size)
