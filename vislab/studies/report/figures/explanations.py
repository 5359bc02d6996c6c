"""The explanations of a study's runs, as its report shows them. Only stored files are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vislab.errors import VislabError
from vislab.explain.files import FIGURES, JSON, Record, read_explanation
from vislab.progress import note
from vislab.runs.store.folder import RunFolder


class Picture(NamedTuple):
    title: str
    caption: str
    path: Path


@dataclass
class Section:
    label: str
    sentences: list[str]
    left_out: list[str]
    pictures: list[Picture]


def _current(folder: RunFolder) -> Record:
    explanation = read_explanation(folder.explanation)
    if [explanation["step"]] != folder.measured_steps()[-1:]:
        raise VislabError(f"It is of step {explanation['step']}, and the run has trained on since.")
    return explanation


def is_current(folder: RunFolder) -> bool:
    """Whether the run holds a whole explanation of its last step."""
    try:
        _current(folder)
    except VislabError:
        return False
    return True


def first_explained(folders: Mapping[str, Mapping[int, RunFolder]]) -> dict[str, RunFolder]:
    """By label, the lowest seed of each arm that has an explanation."""
    first = {}
    for arm, by_seed in folders.items():
        if seeds := [seed for seed, folder in by_seed.items() if (folder.explanation / JSON).exists()]:
            first[f"{arm}, seed {min(seeds)}"] = by_seed[min(seeds)]
    return first


def sections(folders: Mapping[str, RunFolder]) -> list[Section]:
    """One for each of these runs, by label, that has been explained."""
    found = []
    for label, folder in folders.items():
        if not (folder.explanation / JSON).exists():
            continue
        try:
            explanation = _current(folder)
        except VislabError as error:
            note(f"The report shows no explanation of {label}: {error}")
            continue
        pictures = [
            Picture(figure["title"], figure["caption"], path)
            for figure in explanation["figures"]
            if figure["name"] in FIGURES and (path := folder.explanation / f"{figure['name']}.png").exists()
        ]
        found.append(Section(label, explanation["sentences"], explanation["left_out"], pictures))
    return found
