"""Points24: make a target from four cards, each used once, with + - * and brackets."""

import ast
import operator
import random
import re
from collections.abc import Container, Sequence
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

RANKS = {"A": 1, **{str(number): number for number in range(2, 11)}, "J": 10, "K": 11, "Q": 12}
CARDS = [color + rank for rank in RANKS for color in ("b", "r")]
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SYNTAX = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
LARGEST = (2 * max(RANKS.values())) ** 2  # of the numbers in a solution's steps
Step = tuple[int, str, int, int]


class Puzzle(NamedTuple):
    cards: tuple[str, ...]
    double: bool
    """Whether red cards count double."""
    target: int

    @property
    def values(self) -> list[int]:
        return [RANKS[card[1:]] * (2 if self.double and card[0] == "r" else 1) for card in self.cards]

    def record(self) -> dict[str, Any]:
        """Its `prompt`, the `steps` to a solution, and that `answer`, in words between spaces."""
        steps = solve(tuple(sorted(self.values)), self.target)
        assert steps is not None
        pool = [(value, str(value)) for value in self.values]  # the unused numbers, each with its formula

        def take(number: int) -> str:
            index = [value for value, _ in pool].index(number)
            return pool.pop(index)[1]

        for left, sign, right, result in steps:
            formula = f"( {take(left)} {sign} {take(right)} )"
            pool.insert(0, (result, formula))
        return {
            "prompt": f"{'double' if self.double else 'plain'} {self.target} {' '.join(self.cards)}",
            "steps": [" ".join(map(str, step)) for step in (sorted(self.values), *steps)],
            "answer": pool[0][1][2:-2],  # without the outermost brackets
        }

    def solved_by(self, formula: str) -> bool:
        """Whether it uses each card's value once, and no other number, and equals the target."""
        return read_formula(formula) == (self.target, sorted(self.values))


def read_formula(formula: str) -> tuple[int | None, list[int]]:
    """Its result, and its numbers in ascending order. What is no formula has neither."""
    if len(formula) > 200 or not re.fullmatch(r"[0-9+\-*() ]+", formula):
        return None, []
    used: list[int] = []
    try:
        result = _value(ast.parse(formula.strip(), mode="eval").body, used)
    except (SyntaxError, KeyError, ValueError):
        return None, []
    return result, sorted(used)


def _value(node: ast.expr, used: list[int]) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return node.value
    if isinstance(node, ast.BinOp):
        return OPERATIONS[SYNTAX[type(node.op)]](_value(node.left, used), _value(node.right, used))
    raise ValueError


@cache
def solve(values: tuple[int, ...], target: int) -> tuple[Step, ...] | None:
    """The first solution for sorted values. A positive target never needs a negative step on the way."""
    if len(values) == 1:
        return () if values[0] == target else None
    for low, high in combinations(range(len(values)), 2):
        others = [value for index, value in enumerate(values) if index not in (low, high)]
        for sign, operation in OPERATIONS.items():
            result = operation(values[high], values[low])
            if (rest := solve(tuple(sorted([*others, result])), target)) is not None:
                return ((values[high], sign, values[low], result), *rest)
    return None


def deal(
    count: int, rules: Sequence[tuple[bool, int]], seed: int, without: Container[Puzzle] = ()
) -> list[Puzzle]:
    """Solvable puzzles that take turns among the rules, with sorted cards of which at least one is red."""
    rng = random.Random(seed)
    puzzles: list[Puzzle] = []
    while len(puzzles) < count:
        cards = tuple(sorted(rng.sample(CARDS * 2, 4), key=CARDS.index))
        puzzle = Puzzle(cards, *rules[len(puzzles) % len(rules)])
        if (
            puzzle not in without
            and any(card[0] == "r" for card in cards)
            and solve(tuple(sorted(puzzle.values)), puzzle.target)
        ):
            puzzles.append(puzzle)
    return puzzles
