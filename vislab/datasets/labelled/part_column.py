"""A column that says which images are for training and which for testing, in labels of any format."""

import re
from collections.abc import Callable, Collection, Sequence

from vislab.errors import VislabError, listing, require, require_known

TRAIN, VALID, TEST = range(3)
PART_WORDS = {  # Hugging Face's
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev"], VALID),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], TEST),
}
PARTS_NAME = re.compile(
    r"((data(set)?|eval(uation)?|train[ _-]?test)[ _-]?)?(split|partition|subset)([ _-]?(id|name))?"
)
FLAG_NAME = re.compile(rf"(is|for|in)?[ _-]?(?P<part>{'|'.join(PART_WORDS)})([ _-]?(set|data|images?|img))?")
HEAD_ROWS = 200  # only a column with a part's name in these is read to its end
TRUTH = {
    **dict.fromkeys(["true", "t", "1", "1.0", "yes", "y"], True),
    **dict.fromkeys(["false", "f", "0", "0.0", "no", "n"], False),
}
AUTO, NONE = "auto", "none"
WAY_OUT = "If it says nothing of the parts, set the dataset option part_column=none."

Texts = Callable[[str, int | None], Sequence[str]]
"""Gives a column's text in each row, or in the first so many."""


def part_columns(columns: Collection[str], choice: str, texts: Texts) -> list[str]:
    """Those that the option `part_column` means: by default all that are named or filled like one."""
    choice = choice.lower()
    if choice == NONE:
        return []
    if choice != AUTO:
        require_known("part_column", [choice], [AUTO, NONE, *columns])
        return [choice]
    return [name for name in columns if _gives_parts(name, texts)]


def _gives_parts(name: str, texts: Texts) -> bool:
    flag = FLAG_NAME.fullmatch(name)
    if flag and PART_WORDS[flag["part"]] == VALID:  # `valid` may mean sound, and is then true of most rows
        marks = [TRUTH.get(text.lower(), True) for text in texts(name, None)]
        return 2 * sum(marks) < len(marks)
    if flag or PARTS_NAME.fullmatch(name):
        return True
    if PART_WORDS.keys().isdisjoint(map(str.lower, texts(name, HEAD_ROWS))):
        return False
    parts = {PART_WORDS.get(text.lower()) for text in texts(name, None)}
    return None not in parts or (TRAIN in parts and bool(parts & {VALID, TEST}))


def read_parts(title: str, columns: Sequence[str], texts: Texts) -> list[int] | None:
    """Each row's part, or None without such a column. A row trains only if every column lets it."""
    by_column = [_parts(title, name, texts(name, None)) for name in columns]
    return [max(parts) for parts in zip(*by_column, strict=True)] if columns else None


def _parts(title: str, name: str, texts: Sequence[str]) -> list[int]:
    spellings = {text.lower() for text in texts}
    if spellings <= PART_WORDS.keys():
        return [PART_WORDS[text.lower()] for text in texts]
    if not (flag := FLAG_NAME.fullmatch(name)):
        strange = listing(map(repr, sorted(spellings - PART_WORDS.keys())), 3)
        raise VislabError(
            f"{title}: the column {name!r} seems to say which images are for training, but holds {strange}. "
            f"Write train, validation or test in each row. {WAY_OUT}"
        )
    require(
        spellings <= TRUTH.keys(),
        f"{title}: the column {name!r} seems to say which images are for training, but holds "
        f"{listing(map(repr, sorted(spellings - TRUTH.keys())), 3)}. Write true or false. {WAY_OUT}",
    )
    part = PART_WORDS[flag["part"]]
    otherwise = TEST if part == TRAIN else TRAIN
    return [part if TRUTH[text.lower()] else otherwise for text in texts]
