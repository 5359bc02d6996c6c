"""The one list of what can bar a verdict. Runs and scores store these values, and a report words them."""

from enum import StrEnum


class Fault(StrEnum):
    LEAK = "leak"
    SELECTION = "selected on held-out cells"
    COPIES = "copied samples"
    REPEATS = "repeated samples"
    SAME_SEEDS = "seeds repeat one result"
    BLIND_JUDGE = "blind judge"
    UNCHECKED_JUDGE = "unchecked judge"
    BLIND_RETRIEVAL = "blind retrieval"
    POOR_TOKENIZER = "poor tokenizer"
    UNCHECKED_TOKENIZER = "unchecked tokenizer"
    UNDERTRAINED = "undertrained"
    NOISE_WINS = "noise wins"
    UNMEASURED_FLOOR = "unmeasured floor"


ALWAYS_BAR = (
    Fault.LEAK,
    Fault.SELECTION,
    Fault.COPIES,
    Fault.REPEATS,
    Fault.SAME_SEEDS,
    Fault.BLIND_JUDGE,
    Fault.UNCHECKED_JUDGE,
    Fault.BLIND_RETRIEVAL,
)
"""Each other fault bars a verdict only if it could explain the gap."""
