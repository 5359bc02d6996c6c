"""Real images beside their reconstructions: one picture for each distinct tokenizer of a study."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vislab.datasets.inspect.sheets import SHEET_COLUMNS, shown_cells
from vislab.datasets.registry import Data
from vislab.errors import VislabError
from vislab.io.digests import fingerprint
from vislab.progress import note
from vislab.runs.inputs import save_reconstructions
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import Identity, unseeded
from vislab.runs.store.lineage import TrainingData
from vislab.studies.consistency import DATA, only
from vislab.studies.report.shown_results import ShownResults, TokenizerFacts
from vislab.tokenizers import Tokenizer
from vislab.tokenizers.store import load_tokenizer


@dataclass
class Section:
    arms: list[str]
    """Those that share the tokenizer."""
    tokenizer: TokenizerFacts
    picture: Path | None


def picture_of(study: Path, settings: Identity) -> Path:
    """Where a study keeps the picture of the tokenizer that an arm with these settings has."""
    shaping = only(unseeded(settings), "tokenizer", *DATA)
    return study / "reconstructions" / f"{fingerprint(shaping)}.png"


def draw(path: Path, tokenizer: Tokenizer, data: Data) -> None:
    """A row for each of a few cells of every level, in which each test image precedes its reconstruction."""
    table = data.source.table
    rows = table.some_per_cell("test" if len(data.rows("test")) else "all", SHEET_COLUMNS // 2)
    rows = rows[np.isin(table.cells[rows], shown_cells(data.split, table.cells[rows]))]
    save_reconstructions(path, tokenizer, data, rows)


def sections(shown: ShownResults, trust: bool) -> list[Section]:
    """A picture that the study lacks is drawn from a run, if one is left and its dataset can be opened."""
    arms_by_picture: dict[Path, list[str]] = {}
    for arm in shown.tokenizers:
        arms_by_picture.setdefault(picture_of(shown.study, shown.settings.get(arm, {})), []).append(arm)
    found = []
    for path, arms in arms_by_picture.items():
        runs = [run for arm in arms for run in shown.folders[arm].values() if (run / "tokenizer.pt").exists()]
        if runs and not path.exists():
            _draw_from_run(path, runs[0], trust)
        found.append(Section(arms, shown.tokenizers[arms[0]], path if path.exists() else None))
    return found


def _draw_from_run(path: Path, run: RunFolder, trust: bool) -> None:
    try:
        tokenizer, _ = load_tokenizer(run / "tokenizer.pt", trust=trust)
        draw(path, tokenizer, TrainingData(run, trust).open())
    except (VislabError, OSError) as error:
        note(f"The report shows no reconstructions of {run.path}: {error}")
