"""Templates that put a cell into words, such as "a photo of a {color} {object}"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from vislab.errors import VislabError, listing, require, require_known
from vislab.splits.space import CellLike, FactorSpace, parse_pairs

_PIECE = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")
_ARTICLE = re.compile(r"\b([Aa])/an(?= (.)|$)")


@dataclass(frozen=True)
class Slot:
    """The place of a factor in a template."""

    factor: str
    words: list[str]
    """What is written for each of the factor's values."""


class Templates:
    """One or more wordings of a cell. Each names every factor of the space in braces.

    A value is written as it is named, unless its slot gives other words: `{smiling:yes=happy,no=serious}`.
    Words may be empty. `a/an` becomes "an" before a vowel and "a" otherwise, and `{{` is a plain brace.
    """

    def __init__(self, templates: str | Sequence[str], space: FactorSpace) -> None:
        require(
            isinstance(templates, Sequence) and templates and all(isinstance(t, str) for t in templates),
            f'A template is text such as "{example(space)}", or a list of such texts. Got {templates!r}.',
        )
        self.space = space
        self.texts = [templates] if isinstance(templates, str) else list(templates)
        require(len(set(self.texts)) == len(self.texts), "A template is listed twice. Keep one.")
        self.pieces: list[list[str | Slot]] = []
        """Each template as its plain text and its slots, in order."""
        for text in self.texts:
            try:
                self.pieces.append(_read(text, space))
            except VislabError as error:
                raise VislabError(f"The template {text!r}: {error}") from None

    def __len__(self) -> int:
        return len(self.texts)

    def fill(self, cell: CellLike, index: int = 0) -> str:
        """The cell in the words of template number `index`. After the last template comes the first again."""
        return self.fill_partly(self.space.cell(self.space.codes(cell)), index)

    def fill_partly(self, cell: CellLike, index: int = 0) -> str:
        """The same for a cell that may leave factors out, whose slots stay empty."""
        codes = self.space.partial_codes(cell)
        pieces = [
            piece
            for piece in self.pieces[index % len(self)]
            if isinstance(piece, str) or piece.factor in codes
        ]
        parts = [piece.words[codes[piece.factor]] if isinstance(piece, Slot) else piece for piece in pieces]
        text = " ".join("".join(parts).split())  # empty words leave two spaces
        return _ARTICLE.sub(lambda found: found[1] + ("n" if found[2] in list("aeiouAEIOU") else ""), text)


def example(space: FactorSpace) -> str:
    """A template that fits the space, for messages."""
    return "a photo of a " + " ".join(f"{{{name}}}" for name in space.names)


def _read(text: str, space: FactorSpace) -> list[str | Slot]:
    pieces: list[str | Slot] = []
    for piece in _PIECE.findall(text):
        require(piece not in ("{", "}"), f"A {piece} has no partner. Write a plain brace as {piece * 2}.")
        if piece in ("{{", "}}"):
            pieces.append(piece[0])
        else:
            pieces.append(_read_slot(piece[1:-1], space) if piece.startswith("{") else piece)

    slots = [piece for piece in pieces if isinstance(piece, Slot)]
    missing = [f"{{{name}}}" for name in space.names if all(slot.factor != name for slot in slots)]
    require(not missing, f"It lacks {listing(missing)}, so different cells would get the same words.")
    for name in space.names:
        wordings = list(zip(*(slot.words for slot in slots if slot.factor == name), strict=True))
        require(len(set(wordings)) == len(wordings), f"It gives two values of {name} the same words.")
    return pieces


def _read_slot(inside: str, space: FactorSpace) -> Slot:
    """From `color` or `color:red=crimson,blue=navy`. A factor's own name may have a colon."""
    named = [name for name in space.names if inside == name or inside.startswith(f"{name}:")]
    factor = max(named, key=len, default=inside.partition(":")[0])
    require_known("factor", [factor], space.names)
    words = list(space.factors[factor])
    if inside == factor:
        return Slot(factor, words)
    try:
        pairs = parse_pairs(inside.removeprefix(f"{factor}:"))
    except VislabError:
        raise VislabError(f"Cannot read {{{inside}}}. Write {{{factor}:value=words,value=words}}.") from None
    codes = [space.partial_codes({factor: value})[factor] for value, _ in pairs]
    require(len(set(codes)) == len(codes), f"{{{inside}}} gives words for a value twice.")
    for code, (_, given) in zip(codes, pairs, strict=True):
        words[code] = given.strip()
    return Slot(factor, words)
