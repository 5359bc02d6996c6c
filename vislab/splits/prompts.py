"""The prompts that ask a text-to-image model for every cell of a split."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from vislab.errors import listing, require, require_seed
from vislab.io.digests import fingerprint
from vislab.limits import check_limit
from vislab.splits.templates import Templates

KEYS = ("file_name", "prompt", "seed", "cell")


class Prompt(NamedTuple):
    file_name: str
    text: str
    seed: int
    cell: int
    """Its number in the space."""


class Prompts:
    """n prompts of each cell, in rounds over all cells, so that a higher n only adds prompts at the end.

    Each round takes the next template.
    """

    def __init__(self, templates: Templates, n: int, seed: int = 0) -> None:
        require(type(n) is int and n > 0, f"n must be a whole number above 0, but is {n!r}.")
        require(n >= len(templates), f"n is {n}, too few to use each of the {len(templates)} templates.")
        require_seed("The prompts", seed)
        self.templates, self.space, self.n, self.seed = templates, templates.space, n, seed
        check_limit("samples", len(self), "The list of prompts")
        taken = [name for name in self.space.names if name.lower() in KEYS]
        require(not taken, f"A list of prompts has a column {listing(taken)} of its own. Rename that factor.")

    def __len__(self) -> int:
        return self.n * len(self.space)

    def __getitem__(self, number: int) -> Prompt:
        round_number, cell = divmod(number, len(self.space))
        text = self.templates.fill(self.space.cell_at(cell), round_number)
        seed = int(fingerprint("prompt", self.seed, number), 16) % 2**31
        return Prompt(f"{number:06d}.png", text, seed, cell)

    def json_lines(self) -> Iterator[str]:
        """As the `metadata.jsonl` of a labelled folder, with a key for each factor."""
        for number in range(len(self)):
            prompt = self[number]
            cell = self.space.cell_at(prompt.cell)
            values = (prompt.file_name, prompt.text, prompt.seed, self.space.format(cell))
            yield json.dumps(dict(zip(KEYS, values, strict=True)) | cell) + "\n"
