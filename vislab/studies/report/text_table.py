"""A table of text, which the report, LaTeX and the terminal all show."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)


def _greek_letter(name: str) -> str:
    case = "SMALL" if name.islower() else "CAPITAL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {_greek_letter(name): f"$\\{name}$" for name in GREEK.split()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": "$<$",
        ">": "$>$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "≈": r"$\approx$",
        "−": "$-$",
        "–": "--",
        "†": r"\dag{}",
    }
)


def _escape(text: str) -> str:
    return " ".join(text.split()).translate(LATEX)


def _latex_row(cells: list[str]) -> str:
    row = " & ".join(map(_escape, cells)) + r" \\"
    return re.sub(r"^[\[*]", r"{}\g<0>", row)  # or the end of the row before would take it as an argument


@dataclass
class TextTable:
    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    """Lines that stand under it in the report and the terminal."""

    def latex(self, marks: Sequence[str] = ()) -> str:
        """A tabular for the package booktabs, with the `marks` as footnotes."""
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        body = [
            r"\toprule",
            _latex_row(self.header),
            r"\midrule",
            *map(_latex_row, self.rows),
            r"\bottomrule",
        ]
        footnotes = [
            rf"\multicolumn{{{len(self.header)}}}{{l}}{{\footnotesize {_escape(text)}}} \\"
            for mark in marks
            for text in textwrap.wrap(mark, 90)
        ]
        comment = "% " + " ".join(self.caption.split())
        return "\n".join([comment, opening, *body, *footnotes, r"\end{tabular}", ""])

    def print(self, title: str, *, has_paragraphs: bool = False) -> None:
        columns = [Column(Text(name), overflow="fold") for name in self.header]
        terminal = Table(*columns, title=title, title_justify="left", show_lines=has_paragraphs)
        for row in self.rows:
            terminal.add_row(*map(Text, row))
        Console(width=None if Console().is_terminal else 200).print(terminal)
        for text in self.notes:
            print(text)
