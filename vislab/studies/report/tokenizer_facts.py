"""What a reader must know of an arm's tokenizer: what it saw, and what it builds in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vislab.config.classes import import_class
from vislab.errors import VislabError
from vislab.runs.store.identity import Identity
from vislab.tokenizers import Tokenizer

CLASS = "tokenizer.model.tokenizer.class_path"
RECORDED = ("tokenizer_saw_held_out", "tokenizer_builds_in")
"""The keys of a run's provenance that `study.json` keeps for each arm, as they must outlast the runs."""


class TokenizerFacts(NamedTuple):
    name: str
    saw_held_out: bool | None
    """None where that is not known."""
    builds_in: str | None


def recorded(provenance: Mapping[str, Any]) -> dict[str, Any]:
    return {key: provenance[key] for key in RECORDED if key in provenance}


def tokenizer_facts(record: Mapping[str, Any], settings: Identity) -> TokenizerFacts:
    """From what was `recorded`. The arm's settings stand in for what was not."""
    class_path = settings.get(CLASS, "")
    saw_held_out = record.get("tokenizer_saw_held_out", _saw_held_out(settings))
    builds_in = record.get("tokenizer_builds_in") or _builds_in(class_path)
    return TokenizerFacts(class_path.rpartition(".")[2], saw_held_out, builds_in)


def _saw_held_out(settings: Identity) -> bool | None:
    is_trained = settings.get("tokenizer.trainer.max_steps")
    if not is_trained or settings.get("tokenizer.data.fingerprint") != settings.get("data.fingerprint"):
        return None
    return settings.get("tokenizer.data.split") != settings.get("data.split")


def _builds_in(class_path: str) -> str | None:
    try:
        return getattr(import_class(class_path, Tokenizer, trust=False), "builds_in", None)
    except VislabError:  # a user's class, whose code a report does not run
        return None
