"""The caption of each image in a user's folder: from a column of its labels, or from a text file."""

from collections.abc import Sequence
from pathlib import Path

from vislab.datasets.labelled.label_table import LabelTable, clean
from vislab.datasets.labelled.parts import AUTO
from vislab.errors import listing, require
from vislab.io.text_files import read_text
from vislab.progress import note

COLUMNS = ("text", "caption", "captions", "prompt")


def read_captions(labels: LabelTable, files: Sequence[Path], column: str) -> list[str] | None:
    """Return the caption of each of the images' `files`, or None if `auto` finds none."""
    names = [name for name in COLUMNS if name in labels.table.column_names] if column == AUTO else [column]
    require(
        len(names) < 2,
        f"{labels.title} has the columns {listing(names)}. Name that of the captions as conditioning.column.",
    )
    if names:
        texts = labels.column(names[0])
        captions = texts.parse(_one_line)
        return [captions[position] for position in texts.positions]
    if (in_files := _from_text_files(files)) is None:
        note(
            f"{labels.title} has no column text, caption or prompt, so templates caption the images. "
            "If another column has their captions, name it as conditioning.column."
        )
    return in_files


def _from_text_files(files: Sequence[Path]) -> list[str] | None:
    """`001.txt` holds the caption of `001.png`."""
    paths = [file.with_suffix(".txt") for file in files]
    if not any(map(Path.is_file, paths)):
        return None
    captions = []
    for path in paths:
        require(path.is_file(), f"{path} is missing, and other images have their caption in such a file.")
        captions.append(_one_line(read_text(path)))
        require(captions[-1], f"{path} is empty. Write the image's caption into it.")
    return captions


def _one_line(text: str) -> str:
    return " ".join(clean(text).split())
