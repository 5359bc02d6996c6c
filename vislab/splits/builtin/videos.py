"""The factors of the video datasets."""

from vislab.splits.space import FactorSpace

SHAPES, MATERIALS = ["cube", "cylinder", "sphere"], ["rubber", "metal"]
COLORS = ["blue", "brown", "cyan", "gray", "green", "purple", "red", "yellow"]

KUBRIC_VALUES = {
    "shape": SHAPES,
    "color": COLORS,
    "size": ["large", "small"],
    "material": MATERIALS,
    "direction": ["left", "right"],
}
KUBRIC = FactorSpace(
    {
        "shape": ["sphere", "cube"],
        "color": ["red", "blue"],
        "size": ["large", "small"],
        "direction": ["left", "right"],
    }
)
CLEVRER = FactorSpace({"shape": SHAPES, "color": COLORS, "material": MATERIALS})
COVLA = FactorSpace({"time": ["day", "night"], "turn": ["left", "straight", "right"]})
