"""What a report shows of a study: the results of the chosen arms under their labels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vislab.errors import listing, require, require_known
from vislab.faults import Fault
from vislab.metrics.judges.store import ZERO_SHOT
from vislab.metrics.scores import CORE, NEW_WORDING, PIXEL_PROBE, RETRIEVAL
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import STEPS, Identity
from vislab.studies.grid import Grid, chosen_arms, point_name, swept_keys
from vislab.studies.report import differences
from vislab.studies.report.claims import Claim, Verdict, judge_claim, judge_task_claim
from vislab.studies.report.doubts import Doubt, doubts, task_doubts
from vislab.studies.results import TOKENIZER_FACTS, read_description, read_whole, run_folders
from vislab.studies.statistics import FAULTS, Estimate, by_level, per_seed, seeds_repeat, values


class TokenizerFacts(NamedTuple):
    """What a reader must know of an arm's tokenizer: what it saw, and what it builds in."""

    name: str
    saw_held_out: bool | None
    """None where that is not known."""
    builds_in: str | None


class ShownResults:
    """Everything here names an arm by its label, except `about` and the values of `names`."""

    def __init__(self, study: Path, arms: Sequence[str] | None, labels: Mapping[str, str]) -> None:
        self.study, self.about, self.labels = study, read_description(study), labels
        self.task: dict[str, Any] | None = self.about.get("task")
        """The `metrics`, `levels` and `judged` metrics of a study that is not of image generators."""
        require(
            (study / "results.csv").exists(),
            f"{study} has no results yet. Run `vislab study` on that folder to finish it.",
        )
        all_results = read_whole(study / "results.csv")
        measured = list(all_results.arm.unique())
        known = [arm for arm in dict.fromkeys([*self.about["arms"], *measured]) if arm in measured]
        chosen = chosen_arms("arm with results", arms, known, self.about.get("grid", {}))
        self.hidden = [arm for arm in known if arm not in chosen]
        self.label_of = self._labels(chosen)
        self.names = {label: arm for arm, label in self.label_of.items()}
        """Each shown arm's name in the study's folder."""
        self.arms = list(self.names)
        self.results = self._shown_rows(all_results)
        self.levels = by_level(self.results)
        self.seeds = per_seed(self.levels)
        if faults := self._faults():
            self.seeds[FAULTS] = self.seeds.arm.map(faults)
        self.grid: Grid = self.by_arm("grid")
        self.settings: dict[str, Identity] = self.by_arm("settings")

    def _labels(self, arms: list[str]) -> dict[str, str]:
        """The label of an entry of `arms` also begins those of the arms that a grid makes of it."""
        grid = {arm: point for arm, point in self.about.get("grid", {}).items() if arm in arms}
        entries = {arm: point["arm"] for arm, point in grid.items() if point["arm"]}
        known = dict.fromkeys([*arms, *entries.values(), *swept_keys(grid)])
        require_known("name in --labels", self.labels, known)
        for name, label in self.labels.items():
            require(label.strip(), f"--labels gives {name} an empty label.")
        labels = {}
        for arm in arms:
            entry = entries.get(arm, arm)
            labels[arm] = self.labels.get(arm, self.labels.get(entry, entry) + arm.removeprefix(entry))
        alike = [arm for arm in arms if list(labels.values()).count(labels[arm]) > 1]
        require(not alike, f"--labels gives several arms the same label: {listing(alike)}.")
        return labels

    def _faults(self) -> dict[str, str]:
        """The column `FAULTS`, for the arms that have any."""
        recorded, faults = self.by_arm("faults"), {}
        for arm, rows in self.results.groupby("arm"):
            if names := [*recorded.get(arm, ()), *[Fault.SAME_SEEDS] * int(seeds_repeat(rows, arm))]:
                faults[arm] = "; ".join(names)
        return faults

    def _shown_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(arm=table.arm.map(self.label_of)).dropna(subset="arm")

    def _shown_claims(self, claims: Sequence[Sequence[str]]) -> list[Claim]:
        return [
            self._claim(self.label_of[first], relation, self.label_of[second])
            for first, relation, second in claims
            if first in self.label_of and second in self.label_of
        ]

    def _claim(self, first: str, relation: str, second: str) -> Claim:
        """One within a point of the grid is called as in `dit > maskgit (depth 8)`."""
        label = ""
        if first in self.grid and second in self.grid:
            one, other = self.grid[first], self.grid[second]
            is_relabelled = self.names[first] in self.labels or self.names[second] in self.labels
            if one["values"] == other["values"] and one["arm"] != other["arm"] and not is_relabelled:
                entries = self._entries_claim(one["arm"], relation, other["arm"])
                label = f"{entries} ({point_name(one['values'], self.labels)})"
        is_marked = first in self.saw_held_out or second in self.saw_held_out
        return Claim(
            first, relation, second, differences.between(first, second, self.settings), is_marked, label
        )

    def _entries_claim(self, first: str, relation: str, second: str) -> str:
        return f"{self.labels.get(first, first)} {relation} {self.labels.get(second, second)}"

    @cached_property
    def claims(self) -> list[Claim]:
        return self._shown_claims(self.about["compare"])

    @cached_property
    def grid_claims(self) -> dict[str, tuple[list[Claim], int]]:
        """For each claim that is made at every point of the grid: the shown ones, and how many there are."""
        found = {}
        for claim in self.about.get("grid_claims", []):
            if claims := self._shown_claims(claim["at_points"]):
                found[self._entries_claim(*claim["written"])] = claims, len(claim["at_points"])
        return found

    @cached_property
    def tokenizers(self) -> dict[str, TokenizerFacts]:
        """Of each arm that is known to have one."""
        facts = {}
        for arm, recorded in self.by_arm("tokenizers").items():
            if path := self.settings.get(arm, {}).get("tokenizer.model.tokenizer.class_path"):
                facts[arm] = TokenizerFacts(path.rpartition(".")[2], *map(recorded.get, TOKENIZER_FACTS))
        return facts

    @cached_property
    def saw_held_out(self) -> list[str]:
        """The arms whose tokenizer saw held-out cells."""
        return [arm for arm, tokenizer in self.tokenizers.items() if tokenizer.saw_held_out]

    def name_of(self, arms: Sequence[str]) -> str:
        """A few words for some of the shown arms, even if a grid makes them many."""
        groups = {"every arm": self.arms} if len(self.arms) > 2 else {}
        for arm, point in self.grid.items():
            names = [
                f"every arm with {point_name({key: value}, self.labels)}"
                for key, value in point["values"].items()
            ]
            for name in filter(None, [self.labels.get(point["arm"], point["arm"]), *names]):
                groups.setdefault(name, []).append(arm)
        matching = (name for name, members in groups.items() if len(arms) > 1 and set(members) == set(arms))
        return next(matching, ", ".join(arms))

    def by_arm(self, key: str) -> dict[str, Any]:
        """An entry of `study.json` that holds something for some of the arms."""
        stored = self.about.get(key, {})
        return {label: stored[arm] for label, arm in self.names.items() if arm in stored}

    def table(self, name: str, columns: dict[str, type]) -> pd.DataFrame:
        """The shown arms' rows of a CSV file that the study need not have."""
        if not (self.study / name).exists():
            return pd.DataFrame(columns=list(columns))
        return self._shown_rows(read_whole(self.study / name, columns))

    @cached_property
    def level_names(self) -> dict[int, str]:
        """With one factor, a held-out level of one cell is named for it, as in `objects=5`."""
        cells_by_level = self.results.groupby("level").cell.unique()
        if self.task:
            return {level: self.task["levels"][level] for level in cells_by_level.index}
        return {
            level: cells[0] if level and len(cells) == 1 and "," not in cells[0] else level_name(level)
            for level, cells in cells_by_level.items()
        }

    @property
    def tested_levels(self) -> dict[int, str]:
        """The names of the levels at which claims are tested: the held-out ones, or all of a task's."""
        return {level: name for level, name in self.level_names.items() if level or self.task}

    @property
    def judged(self) -> Sequence[str]:
        """The metrics on which claims are judged. The first is the headline."""
        if self.task:
            return self.task["judged"]
        if self.is_zero_shot:
            return ["accuracy"]
        galleries = {
            (keys["model.evaluation.encoder"], keys.get("model.evaluation.gallery"))
            for keys in self.settings.values()
            if keys.get("model.evaluation.encoder")
        }
        others = [PIXEL_PROBE, RETRIEVAL] if len(galleries) < 2 else [PIXEL_PROBE]  # arms must share a ruler
        return [*CORE, *(metric for metric in [NEW_WORDING, *others] if metric in self.seeds)]

    def estimates(self, arm: str, metric: str, levels: Iterable[int] | None = None) -> list[Estimate]:
        """Return the arm's mean over seeds at each level, by default at those that were measured."""
        scores = [values(self.seeds, arm, level, metric) for level in levels or self.level_names]
        return [Estimate.of(by_seed.tolist()) for by_seed in scores]

    def doubts(self, arm: str) -> list[Doubt]:
        return (task_doubts if self.task else doubts)(self.seeds, arm)

    def verdict(self, claim: Claim, level: int, metric: str = "accuracy") -> Verdict:
        return (judge_task_claim if self.task else judge_claim)(self.seeds, claim, level, metric)

    @cached_property
    def probes(self) -> dict[str, Any]:
        entries = self.about.get("probes", {})
        return {
            name: entry | {"compare": self._shown_claims(entry["compare"])} for name, entry in entries.items()
        }

    @cached_property
    def folders(self) -> dict[str, dict[int, RunFolder]]:
        """By arm and seed, the finished runs that have results and are still there."""
        measured = set(zip(self.seeds.arm, self.seeds.seed, strict=True))
        return {
            label: {
                seed: folder
                for _, seed, folder in run_folders(self.study, arm)
                if (label, seed) in measured and folder.finished
            }
            for label, arm in self.names.items()
        }

    @cached_property
    def first_runs(self) -> dict[str, RunFolder]:
        return {arm: next(iter(folders.values())) for arm, folders in self.folders.items() if folders}

    @cached_property
    def outside(self) -> list[str]:
        """The arms whose samples come from a model that vislab did not train."""
        return [arm for arm, keys in self.settings.items() if STEPS not in keys]

    @cached_property
    def is_zero_shot(self) -> bool:
        """Whether a pretrained model is the judge. It then is that of every arm."""
        return any(f"judge.{ZERO_SHOT}" in keys for keys in self.settings.values())

    @cached_property
    def redrawn(self) -> list[str]:
        """The arms in which each seed has a split of its own."""
        return [arm for arm, keys in self.settings.items() if keys.get("data.coverage")]

    def caveats(self, arm: str) -> list[str]:
        """Return what the arm's runs said of themselves, and the warnings about an outside arm's samples."""
        texts = list(self.about["caveats"].get(self.names[arm], []))
        for folder in self.folders[arm].values() if arm in self.outside else ():
            texts += folder.provenance().get("warnings", [])
        return [text for text in dict.fromkeys(texts) if text not in self.about["warnings"]]


def level_name(level: int) -> str:
    return f"Level {level}" if level else "Seen"
