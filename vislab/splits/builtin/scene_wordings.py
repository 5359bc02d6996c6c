"""The captions of `binding`, `counting` and `relations`, as templates."""

from vislab.splits.builtin.scenes import LANDMARK_COLOR
from vislab.splits.space import FactorSpace

CIRCLE, SQUARE = "a/an {circle} circle", "a/an {square} square"
BINDING = (
    [
        f"{CIRCLE} and {SQUARE}",
        f"{SQUARE} and {CIRCLE}",
        f"a picture of {CIRCLE} with {SQUARE}",
        f"there is {SQUARE} and there is {CIRCLE}",
        "the circle is {circle} and the square is {square}",
        "the square is {square}, the circle is {circle}",
    ],
    [
        "one {circle} circle and one {square} square",
        f"a drawing that shows {SQUARE} near {CIRCLE}",
        f"two shapes: {CIRCLE}, {SQUARE}",
        "a square that is {square} and a circle that is {circle}",
    ],
)
LANDMARK = f"{LANDMARK_COLOR} square"
RELATIONS = (
    [
        f"a/an {{color}} circle {{relation}} a {LANDMARK}",
        f"the {{color}} circle is {{relation}} the {LANDMARK}",
        f"a picture of a/an {{color}} circle that is {{relation}} a {LANDMARK}",
        f"{{relation}} a {LANDMARK} there is a/an {{color}} circle",
    ],
    [
        f"one {{color}} circle {{relation}} one {LANDMARK}",
        f"a drawing in which a/an {{color}} circle lies {{relation}} a {LANDMARK}",
        f"the circle {{relation}} the {LANDMARK} is {{color}}",
    ],
)


def _counting(space: FactorSpace) -> tuple[list[str], list[str]]:
    nouns = ",".join(
        f"{count}={'circle' if count == 'one' else 'circles'}" for count in space.factors["count"]
    )
    circles = f"{{count:{nouns}}}"
    trained = [
        f"{{count}} {{color}} {circles}",
        f"a picture of {{count}} {{color}} {circles}",
        f"{{count}} {circles} in {{color}}",
        "the color is {color} and the number of circles is {count}",
    ]
    new = [
        f"exactly {{count}} {{color}} {circles}",
        f"a drawing that shows {{count}} {{color}} {circles} on white",
        "{color} circles, {count} of them",
    ]
    return trained, new


def scene_wordings(task: str, space: FactorSpace) -> tuple[list[str], list[str]]:
    """Return the templates to train on, and the new ones that test a model. Their word orders differ."""
    return _counting(space) if task == "counting" else {"binding": BINDING, "relations": RELATIONS}[task]
