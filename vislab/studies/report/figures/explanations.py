"""The explanations of a study's runs, as its report shows them. Only stored files are read."""

from collections.abc import Mapping

from vislab.errors import VislabError
from vislab.explain.files import FIGURES, JSON, Record, read_explanation
from vislab.progress import note
from vislab.runs.store.folder import RunFolder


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


def sections(folders: Mapping[str, Mapping[int, RunFolder]]) -> dict[str, Record]:
    """Return the explanation of each arm's lowest seed that has one, with the `path` of each figure."""
    found = {}
    for arm, by_seed in folders.items():
        explained = [seed for seed, folder in by_seed.items() if (folder.explanation / JSON).exists()]
        if not explained:
            continue
        label, folder = f"{arm}, seed {min(explained)}", by_seed[min(explained)]
        try:
            explanation = _current(folder)
        except VislabError as error:
            note(f"The report shows no explanation of {label}: {error}")
            continue
        figures = [
            figure | {"path": path}
            for figure in explanation["figures"]
            if figure["name"] in FIGURES and (path := folder.explanation / f"{figure['name']}.png").exists()
        ]
        found[label] = explanation | {"figures": figures}
    return found
