"""The words in which a captioned generator is asked for each cell of a dataset."""

from collections.abc import Sequence
from itertools import cycle, islice, product
from typing import NamedTuple

from vislab.datasets.source import Source
from vislab.errors import require
from vislab.splits import FactorSpace
from vislab.splits.templates import Templates, example

OWN_CAPTIONS = 8  # of a cell's images, by which it is asked for


class Wordings(NamedTuple):
    captions: list[list[str]]
    """For each cell: the usual wordings, and then the new ones, which training never shows."""
    trained: int
    new: int


def plain_templates(space: FactorSpace) -> tuple[list[str], list[str]]:
    """Return wordings that fit any factors: some to train on, and some new ones."""

    def listed(pattern: str, names: Sequence[str]) -> str:
        return ", ".join(pattern.format(name=name, value=f"{{{name}}}") for name in names)

    forwards, backwards = space.names, space.names[::-1]
    trained = [
        "a picture with " + listed("{name} {value}", forwards),
        "an image in which " + listed("the {name} is {value}", backwards),
        listed("{name}: {value}", forwards),
    ]
    new = [
        "a drawing whose " + listed("{name} is {value}", forwards),
        "this shows " + listed("{name} {value}", backwards),
    ]
    return trained, new


def wordings_of(
    source: Source,
    templates: Sequence[str] | None,
    new_templates: Sequence[str] | None,
    column: str,
    partial: bool,
) -> Wordings:
    """The arguments are those of `Captions`. With `partial`, each factor has a last class without words."""
    space, own = source.table.space, source.captions(column)
    require(
        own is None or not partial,
        "conditioning.dropout leaves words out of templates, and cannot do so in the images' own captions. "
        "Set it to 0, or conditioning.column to none.",
    )
    trained_default, new_default = source.wordings or plain_templates(space)
    if own is not None and templates is None:
        trained = _captions_by_cell(source, own)
    else:
        templates = trained_default if templates is None else templates
        trained = _filled(templates, space, partial)
    if new_templates is None:
        new_templates = [text for text in new_default if own is None and text not in (templates or ())]
    new = _filled(new_templates, space, partial) if new_templates else [[] for _ in trained]

    shown = set(own or (caption for captions in trained for caption in captions))
    for captions in _filled(new_templates, space, False) if new_templates else ():
        for template, caption in zip(new_templates, captions, strict=True):
            require(
                caption not in shown,
                f"The new template {template!r} gives {caption!r}, which the model trains on. Reword it.",
            )
    by_cell = [usual + unusual for usual, unusual in zip(trained, new, strict=True)]
    return Wordings(by_cell, len(trained[0]), len(new[0]))


def _filled(texts: Sequence[str], space: FactorSpace, partial: bool) -> list[list[str]]:
    """Return each cell in each wording. The null condition has no caption, so a dash stands in for it."""
    templates, filled = Templates(texts, space), []
    for values in product(*([*values, None] if partial else values for values in space.factors.values())):
        cell = {name: value for name, value in zip(space.names, values, strict=True) if value is not None}
        filled.append([templates.fill_partly(cell, i) if cell else "-" for i in range(len(templates))])
    return filled


def _captions_by_cell(source: Source, own: Sequence[str]) -> list[list[str]]:
    """Return captions of each cell's test images, or of any of its images if none is for testing."""
    table = source.table
    empty = table.counts == 0
    require(
        not empty.any(),
        f"{table.space.listing(empty)} has no image, and so no caption to ask for it by. Give "
        f'conditioning.templates in the style of your captions, such as ["{example(table.space)}"].',
    )
    by_cell: dict[int, list[str]] = {}
    for part in ("test", "all"):
        done = set(by_cell)
        for row in table.some_per_cell(part, OWN_CAPTIONS):
            if table.cells[row] not in done:
                by_cell.setdefault(table.cells[row], []).append(own[row])
    return [list(islice(cycle(by_cell[cell]), OWN_CAPTIONS)) for cell in range(len(table.space))]
