"""What differs between the two arms of a claim, from their stored settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vislab.io.yaml_files import inline
from vislab.runs.store.identity import PHASES, STEPS, Identity, differences, is_under
from vislab.studies.consistency import OUTSIDE, only

TRAINING = (
    *("model.optimizer", "trainer.gradient_clip_val", "trainer.gradient_clip_algorithm"),
    *("data.batch_size", "trainer.accumulate_grad_batches", STEPS, PHASES, f"{OUTSIDE}.step"),
)
TASK_TRAINING = re.compile(r"(\w+_)?(steps|lr|batch_size)")
"""The settings of the optimiser and the length: of generators, and of tasks."""
IMPLIED = ("judge", "tokenizer.data.fingerprint", "tokenizer.data.coverage", "tokenizer.weights")
"""Keys that only follow from others."""
NAMES = {
    "data.fingerprint": "dataset",
    "tokenizer.model.cells": "tokenizer's cells",
    "tokenizer.data.split": "tokenizer's split",
    PHASES: "lengthened at",
    f"{OUTSIDE}.step": "steps",
}
SECTIONS = ("model", "trainer", "data", "optimizer", "class_path", OUTSIDE)
"""Parts of a key that a reader can do without."""


class Difference(NamedTuple):
    key: str
    first: Any
    second: Any

    def __str__(self) -> str:
        return f"{setting_name(self.key)} {self._shown(self.first)} vs {self._shown(self.second)}"

    def _shown(self, value: Any) -> str:
        if value is None:
            return "not stated" if is_under(self.key, OUTSIDE) else "unset"
        if self.key.endswith("class_path"):
            return value.rpartition(".")[2]
        if self.key == PHASES:
            return inline([phase["step"] for phase in value])
        return value if isinstance(value, str) and value else inline(value)


@dataclass(frozen=True)
class Differences:
    design: Sequence[Difference] = ()
    training: Sequence[Difference] = ()
    """Those of the optimiser and the length."""
    unknown: Sequence[str] = ()
    """The arms whose settings are not all known."""

    @property
    def only_in_tokenizer(self) -> bool:
        """Whether the tokenizer differs, and nothing else but the training."""
        keys = [difference.key for difference in self.design]
        return bool(keys) and not self.unknown and all(is_under(key, "tokenizer") for key in keys)

    @property
    def in_tokenizer(self) -> bool:
        """Whether the tokenizers differ, or may."""
        return bool(self.unknown) or any(is_under(difference.key, "tokenizer") for difference in self.design)

    def worded(self) -> tuple[str, str]:
        """The differences in design, and those in training."""
        design, training = list(map(str, self.design)), list(map(str, self.training))
        if self.unknown:
            design.append(f"not known: the design of {' and '.join(self.unknown)}")
        no_training = "not known" if self.unknown else "the same"
        return "; ".join(design) or "nothing", "; ".join(training) or no_training


def setting_name(key: str) -> str:
    """`model.backbone.depth` as `backbone depth`."""
    if is_under(key, f"{OUTSIDE}.setup"):
        return key.removeprefix(f"{OUTSIDE}.setup.")
    parts = dict.fromkeys(part for part in key.split(".") if part not in SECTIONS)
    return NAMES.get(key) or " ".join(parts).replace("max_steps", "steps").replace("_", " ") or key


def between(first: str, second: str, settings: dict[str, Identity]) -> Differences:
    """`settings` holds the identity of each arm for which it is known."""
    if unrecorded := [arm for arm in (first, second) if arm not in settings]:
        return Differences(unknown=unrecorded)
    outside = [arm for arm in (first, second) if only(settings[arm], OUTSIDE)]
    pair = [settings[first], settings[second]]
    if len(outside) == 1:
        pair = [_as_outside(identity) for identity in pair]
    changed = differences(*pair)
    if len(outside) == 1:  # a model that was given no step has an unknown length
        changed = {key: both for key, both in changed.items() if key != f"{OUTSIDE}.step" or all(both)}

    implied = [*IMPLIED, *(["tokenizer.data.split"] if "tokenizer.model.cells" in changed else [])]
    classes = [key.removesuffix(".class_path") for key in changed if key.endswith(".class_path")]

    def is_listed(key: str) -> bool:
        """A class that differs stands for all its arguments."""
        owners = [part for part in classes if is_under(key, part) and key != f"{part}.class_path"]
        return not is_under(key, *implied) and not set(owners) - {"model", "tokenizer.model"}

    listed = [Difference(key, *changed[key]) for key in changed if is_listed(key)]
    listed.sort(key=lambda difference: not difference.key.endswith(".class_path"))
    training = [item for item in listed if is_under(item.key, *TRAINING) or TASK_TRAINING.fullmatch(item.key)]
    return Differences([item for item in listed if item not in training], training, outside)


def _as_outside(identity: Identity) -> Identity:
    """What can be set side by side of an outside model and one of vislab's."""
    if only(identity, OUTSIDE):
        return only(identity, "data.fingerprint", "data.split", f"{OUTSIDE}.step", f"{OUTSIDE}.setup")
    return only(identity, "data.fingerprint", "data.split") | {f"{OUTSIDE}.step": identity.get(STEPS)}
