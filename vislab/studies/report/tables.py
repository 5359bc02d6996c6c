"""A study's tables, with every number as text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd

from vislab.metrics.features.gallery import RETRIEVAL
from vislab.metrics.metric import METRIC_PREFIX
from vislab.metrics.scores import CORE, ESTIMATED, PIXEL_PROBE
from vislab.runs import continuation
from vislab.studies.report.claims import Claim, Verdict, judge_claim, judge_task_claim
from vislab.studies.report.doubts import TRAINED, Doubt, doubts, task_doubts
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import LEAST_SEEDS, Estimate, values

PREDICTIONS = ("the model's", "repeating the last frame", "reconstructions (ceiling)")
IMAGES = [("samples", ""), ("real images", "real_"), ("reconstructions", "reconstruction_")]
BOUNDS = ("untrained", "real")


def level_name(level: int) -> str:
    return f"Level {level}" if level else "Seen"


def level_names(results: pd.DataFrame) -> dict[int, str]:
    """With one factor, a held-out level of one cell is named for it, as in `objects=5`."""
    return {
        level: cells[0] if level and len(cells) == 1 and "," not in cells[0] else level_name(level)
        for level, cells in results.groupby("level").cell.unique().items()
    }


def claims_table(
    seeds: pd.DataFrame,
    claims: Sequence[Claim],
    levels: Mapping[int, str],
    metrics: Sequence[str],
    judge: Callable[[pd.DataFrame, Claim, int, str], Verdict],
) -> TextTable:
    def row(claim: Claim, level: int) -> list[str]:
        verdicts = [judge(seeds, claim, level, metric) for metric in metrics]
        cells = [text for found in verdicts for text in (found.gap.percent(signed=True), found.worded())]
        return [str(claim), levels[level].removeprefix("Level "), str(verdicts[0].gap.n), *cells]

    titles = [metric.removesuffix("_accuracy").replace("_", " ").capitalize() for metric in metrics]
    return TextTable(
        "claims",
        "Comparisons",
        "Differences in points, paired by seed, with 95% intervals. "
        f"A verdict needs {LEAST_SEEDS} seeds: add more with --seeds.",
        ["Claim", "Level", "Seeds", *(text for title in titles for text in (title, "Verdict"))],
        [row(claim, level) for claim in claims for level in levels],
    )


def task_tables(
    results: pd.DataFrame,
    seeds: pd.DataFrame,
    arms: Sequence[str],
    claims: Sequence[Claim],
    task: Mapping[str, Any],
) -> list[TextTable]:
    """An experiment's tables: each of its metrics by level, the claims, and accuracy by cell."""
    levels = dict(enumerate(task["levels"]))
    by_metric = []
    for metric, meaning in task["metrics"].items():
        rows = []
        for arm in arms:
            estimates = [_estimate(seeds, arm, level, metric) for level in levels]
            count = max(estimate.n for estimate in estimates)
            rows.append(
                [_marked(arm, task_doubts(seeds, arm)), str(count), *map(Estimate.percent, estimates)]
            )
        title = metric.replace("_", " ").capitalize()
        caption = f"{meaning} In %: the mean over seeds and its 95% interval. A dash marks what was not run."
        by_metric.append(TextTable(metric, title, caption, ["Arm", "Seeds", *levels.values()], rows))
    cells = []
    for (level, cell), scores in results[results.metric == "accuracy"].groupby(["level", "cell"]):
        estimates = [Estimate.of(scores.value[scores.arm == arm].tolist()) for arm in arms]
        cells.append([cell, levels[level], *(estimate.percent(interval=False) for estimate in estimates)])
    measured = {level: levels[level] for level in sorted(set(seeds.level))}
    compared = claims_table(seeds, claims, measured, task.get("judged", ["accuracy"]), judge_task_claim)
    caption = "Accuracy in %, as the mean over seeds."
    by_cell = TextTable("cells", "Every cell", caption, ["Cell", "Level", *arms], cells)
    return [table for table in (by_metric[0], compared, by_cell, *by_metric[1:]) if table.rows]


def _marked(arm: str, raised: Sequence[Doubt]) -> str:
    faults = dict.fromkeys(doubt.fault for doubt in raised)
    return f"{arm} ({', '.join(faults)})" if faults else arm


def _estimate(seeds: pd.DataFrame, arm: str, level: int, metric: str) -> Estimate:
    return Estimate.of(values(seeds, arm, level, metric).tolist())


@dataclass
class _Scores:
    """The scores of a study of generators, formatted for its tables."""

    seeds: pd.DataFrame
    arms: Sequence[str]
    levels: list[int]
    level_names: list[str]

    def seed_count(self, arm: str, metric: str) -> int:
        return _estimate(self.seeds, arm, 0, metric).n

    def estimates(self, arm: str, metric: str) -> list[Estimate]:
        return [_estimate(self.seeds, arm, level, metric) for level in self.levels]

    def intervals(self, arm: str, metric: str) -> list[str]:
        """A column for each level, as `80.1 [71.0, 89.2]`."""
        return [estimate.percent() for estimate in self.estimates(arm, metric)]

    def core_means(self, arm: str, prefix: str) -> list[str]:
        """A column for each level, as `accuracy / well formed`."""
        by_metric = [self.estimates(arm, prefix + metric) for metric in CORE]
        return [_joined_means(estimates) for estimates in zip(*by_metric, strict=True)]

    def level_means(self, arm: str, metric: str) -> str:
        """One column for all levels, as `seen / level 1 / level 2`."""
        return _joined_means(self.estimates(arm, metric))


def _joined_means(estimates: Sequence[Estimate]) -> str:
    return " / ".join(estimate.percent(interval=False) for estimate in estimates)


def tables(
    seeds: pd.DataFrame,
    arms: Sequence[str],
    claims: Sequence[Claim],
    named: Mapping[int, str],
    gallery: str = "",
) -> list[TextTable]:
    """The tables of a study of generators, without the empty ones. `gallery` ends the retrieval caption."""
    levels = sorted(seeds.level.unique())
    scores = _Scores(seeds, arms, levels, [named[level] for level in levels])
    held_out = {level: named[level] for level in reversed(levels[1:])}
    compared = [*CORE, PIXEL_PROBE] if PIXEL_PROBE in seeds else CORE
    candidates = [
        _accuracy_table(scores),
        _well_formed_table(scores),
        claims_table(seeds, claims, held_out, compared, judge_claim),
        _pixel_probe_table(scores),
        _ceilings_table(scores),
        _retrieval_table(scores, gallery),
        _continuation_table(scores),
        _learned_judge_table(scores),
        _built_in_judge_table(scores),
    ]
    return [table for table in candidates if table.rows]


def _accuracy_table(scores: _Scores) -> TextTable:
    rows = []
    for arm in scores.arms:
        name = _marked(arm, doubts(scores.seeds, arm))
        count = scores.seed_count(arm, "accuracy")
        peak = scores.intervals(arm, "peak_accuracy")[-1]
        floor = scores.level_means(arm, "untrained_accuracy")
        rows.append([name, str(count), *scores.intervals(arm, "accuracy"), peak, floor])
    caption = (
        "Samples with every factor right after the last step, in %: the mean over seeds and its 95% "
        "interval. A level is the number of factors by which a cell differs from the nearest seen one. "
        "The peak is each seed's best evaluation. It is chosen on held-out cells, so it flatters. "
        "The floor is what the model scores at each level before training. "
        f"An arm below {TRAINED:.0%} of its ceiling on seen cells is undertrained."
    )
    header = ["Arm", "Seeds", *scores.level_names, f"{scores.level_names[-1]}, peak", "Floor"]
    return TextTable("accuracy", "Accuracy", caption, header, rows)


def _well_formed_table(scores: _Scores) -> TextTable:
    rows = []
    for arm in scores.arms:
        rows.append([arm, *scores.intervals(arm, CORE[1]), scores.level_means(arm, f"untrained_{CORE[1]}")])
    caption = "Samples with every factor right that could also be images of the dataset, in %."
    header = ["Arm", *scores.level_names, "Floor"]
    return TextTable("well_formed", "Right and well formed", caption, header, rows)


def _pixel_probe_table(scores: _Scores) -> TextTable:
    rows = []
    for arm in scores.arms:
        if scores.seed_count(arm, PIXEL_PROBE):
            bounds = [scores.level_means(arm, f"{kind}_{PIXEL_PROBE}") for kind in BOUNDS]
            rows.append([arm, *scores.intervals(arm, PIXEL_PROBE), *bounds])
    caption = (
        "The score of Farid et al., in %: a linear probe on pixels reads each factor, and the three "
        "accuracies are multiplied. It is laxer than the geometric judge, and passes many smears."
    )
    header = ["Arm", *scores.level_names, "Floor", "Real images"]
    return TextTable("pixel_probe", "The pixel probe", caption, header, rows)


def _ceilings_table(scores: _Scores) -> TextTable:
    rows = []
    for arm, (label, prefix) in product(scores.arms, IMAGES[1:]):
        if scores.seed_count(arm, f"{prefix}accuracy"):
            rows.append([arm, label, *scores.core_means(arm, prefix)])
        estimates = scores.estimates(arm, ESTIMATED)
        if prefix == "real_" and any(estimate.n for estimate in estimates):
            means = [estimate.percent(interval=False) for estimate in estimates]
            rows.append([arm, "estimate, for cells with no real images", *means])
    caption = (
        "Accuracy / well formed, in %, of real images that nothing trained on, and of their "
        "reconstructions. A generator cannot be expected to pass what its tokenizer reaches."
    )
    return TextTable("ceilings", "Ceilings", caption, ["Arm", "Images", *scores.level_names], rows)


def _retrieval_table(scores: _Scores, gallery: str) -> TextTable:
    rows = []
    for arm, (label, prefix) in product(scores.arms, [*IMAGES, ("untrained (floor)", "untrained_")]):
        if scores.seed_count(arm, prefix + RETRIEVAL):
            rows.append([arm, label, *scores.intervals(arm, prefix + RETRIEVAL)])
    caption = (
        "Images whose nearest real image is of the cell that was asked for, in %. Distances are cosine, "
        "and the gallery has equally many of each cell. Real images and reconstructions are ceilings."
    )
    header = ["Arm", "Images", *scores.level_names]
    return TextTable("retrieval", "Retrieval accuracy", caption + gallery, header, rows)


def _continuation_table(scores: _Scores) -> TextTable:
    rows = []
    for arm, (label, metric) in product(scores.arms, zip(PREDICTIONS, continuation.METRICS, strict=True)):
        if scores.seed_count(arm, metric):
            rows.append([arm, label, *(estimate.plain(1) for estimate in scores.estimates(arm, metric))])
    caption = (
        "Test clips continued from their first frames, as PSNR in dB on the later frames. Context can "
        "show a held-out combination, so this does not measure composition. No other table uses context."
    )
    header = ["Arm", "Prediction", *scores.level_names]
    return TextTable("continuation", "Continuation", caption, header, rows)


def _learned_judge_table(scores: _Scores) -> TextTable:
    rows = []
    if "learned_accuracy" in scores.seeds:
        for arm in scores.arms:
            bounds = [scores.level_means(arm, f"{kind}_learned_accuracy") for kind in BOUNDS]
            rows.append([arm, *scores.core_means(arm, "learned_"), *bounds])
    caption = "Accuracy / well formed, in %, of the same samples. The other tables use the main judge."
    header = ["Arm", *scores.level_names, "Floor", "Real images"]
    return TextTable("learned_judge", "The learned judge", caption, header, rows)


def _built_in_judge_table(scores: _Scores) -> TextTable:
    rows = []
    for arm, judge in product(scores.arms, ("geometric", "linear", "detector")):
        if scores.seed_count(arm, f"{judge}_accuracy"):
            rows.append([arm, judge, *scores.core_means(arm, f"{judge}_")])
    caption = "Accuracy / well formed, in %, under the judge that leads unless you name your own."
    header = ["Arm", "Judge", *scores.level_names]
    return TextTable("built_in_judge", "The built-in judge", caption, header, rows)


def metric_tables(seeds: pd.DataFrame, arms: Sequence[str], levels: Mapping[int, str]) -> list[TextTable]:
    """A table of the user's own metrics, if there are any."""
    metrics = [name for name in seeds.columns if name.startswith(METRIC_PREFIX)]
    rows = []
    for metric, arm, (label, prefix) in product(metrics, arms, [*IMAGES, ("untrained", "untrained_")]):
        estimates = [_estimate(seeds, arm, level, prefix + metric) for level in levels]
        if any(estimate.n for estimate in estimates):
            rows.append([metric.removeprefix(METRIC_PREFIX), arm, label, *map(Estimate.plain, estimates)])
    caption = "The mean over a level's cells and over seeds, with its 95% interval."
    table = TextTable("metrics", "Your metrics", caption, ["Metric", "Arm", "Images", *levels.values()], rows)
    return [table] if rows else []


def quality_table(quality: pd.DataFrame, arms: Sequence[str]) -> TextTable:
    def distance(scores: pd.DataFrame, name: str) -> list[str]:
        by_images = [scores.value[scores.metric == prefix + name].tolist() for _, prefix in IMAGES]
        samples, *floors = map(Estimate.of, by_images)
        return [samples.plain(), " / ".join(f"{floor.mean:.4g}" if floor.n else "–" for floor in floors)]

    rows = []
    for arm in arms:
        for (level, encoder), scores in quality[quality.arm == arm].groupby(["level", "encoder"]):
            distances = distance(scores, "frechet") + distance(scores, "kernel")
            rows.append([arm, str(level), encoder, str(scores.n.min()), *distances])
    caption = (
        "Distances of samples to real test images, in the encoder's features. Lower is better. The floors "
        "are those of as many other real images / their reconstructions. Few images inflate Fréchet's."
    )
    header = ["Arm", "Level", "Encoder", "Images", "Fréchet", "Floors", "Kernel", "Floors"]
    return TextTable("quality", "Image quality", caption, header, rows)
