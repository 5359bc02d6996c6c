"""The tables of a study's scores, with every number as text."""

from collections.abc import Iterable, Sequence
from itertools import product

import pandas as pd

from vislab.faults import Fault
from vislab.metrics.metric import METRIC_PREFIX
from vislab.metrics.scores import CORE, ESTIMATED, NEW_WORDING, PIXEL_PROBE, RETRIEVAL
from vislab.runs import continuation
from vislab.studies.report import mistakes, probes
from vislab.studies.report.claim_tables import comparisons_table
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.text_table import TextTable
from vislab.studies.results import QUALITY
from vislab.studies.statistics import TRAINED, Estimate

PREDICTIONS = ("the model's", "repeating the last frame", "reconstructions (ceiling)")
IMAGES = [("samples", ""), ("real images", "real_"), ("reconstructions", "reconstruction_")]
BOUNDS = ("untrained", "real")


def task_tables(shown: ShownResults, metrics: dict[str, str], levels: Sequence[str]) -> list[TextTable]:
    """Return a table of each of the task's metrics by level, the claims, and accuracy by cell."""
    by_metric = []
    for metric, meaning in metrics.items():
        rows = []
        for arm in shown.arms:
            estimates = shown.estimates(arm, metric, range(len(levels)))
            count = max(estimate.n for estimate in estimates)
            rows.append([_with_faults(shown, arm), str(count), *map(Estimate.percent, estimates)])
        title = metric.replace("_", " ").capitalize()
        caption = f"{meaning} In %: the mean over seeds and its 95% interval. A dash marks what was not run."
        by_metric.append(TextTable(metric, title, caption, ["Arm", "Seeds", *levels], rows))
    cells = []
    for (level, cell), scores in shown.results[shown.results.metric == "accuracy"].groupby(["level", "cell"]):
        estimates = [Estimate.of(scores.value[scores.arm == arm].tolist()) for arm in shown.arms]
        cells.append([cell, levels[level], *_means(estimates)])
    caption = "Accuracy in %, as the mean over seeds."
    by_cell = TextTable("cells", "Every cell", caption, ["Cell", "Level", *shown.arms], cells)
    compared = comparisons_table(shown, list(shown.tested_levels))
    return [table for table in (by_metric[0], compared, by_cell, *by_metric[1:]) if table.rows]


def generator_tables(shown: ShownResults) -> list[TextTable]:
    """Return the tables of a study of generators, without the empty ones."""
    quality = shown.table("quality.csv", QUALITY)
    candidates = [
        _accuracy_table(shown),
        _well_formed_table(shown),
        *mistakes.tables(shown),
        comparisons_table(shown, list(reversed(shown.tested_levels))),
        _new_wording_table(shown),
        _pixel_probe_table(shown),
        _ceilings_table(shown),
        _retrieval_table(shown, quality.encoder.unique()),
        _continuation_table(shown),
        _learned_judge_table(shown),
        _built_in_judge_table(shown),
        _quality_table(quality, shown.arms),
        *probes.tables(shown),
        _own_metrics_table(shown),
        _setup_table(shown),
    ]
    return [table for table in candidates if table.rows]


def _with_faults(shown: ShownResults, arm: str) -> str:
    faults = dict.fromkeys(doubt.fault for doubt in shown.doubts(arm))
    faults.pop(Fault.BLIND_RETRIEVAL, None)  # it says nothing against accuracy
    return f"{arm} ({', '.join(faults)})" if faults else arm


def _is_measured(shown: ShownResults, arm: str, metric: str) -> bool:
    return any(estimate.n for estimate in shown.estimates(arm, metric))


def _means(estimates: Iterable[Estimate]) -> list[str]:
    return [estimate.percent(interval=False) for estimate in estimates]


def _intervals(shown: ShownResults, arm: str, metric: str) -> list[str]:
    """Return a column for each level, as `80.1 [71.0, 89.2]`."""
    return [estimate.percent() for estimate in shown.estimates(arm, metric)]


def _core_means(shown: ShownResults, arm: str, prefix: str) -> list[str]:
    """Return a column for each level, as `accuracy / well formed`."""
    by_metric = [_means(shown.estimates(arm, prefix + metric)) for metric in CORE]
    return [" / ".join(means) for means in zip(*by_metric, strict=True)]


def _level_means(shown: ShownResults, arm: str, metric: str) -> str:
    """Return one column for all levels, as `seen / level 1 / level 2`."""
    return " / ".join(_means(shown.estimates(arm, metric)))


def _accuracy_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm in shown.arms:
        name = _with_faults(shown, arm)
        count = shown.estimates(arm, "accuracy")[0].n
        peak = _intervals(shown, arm, "peak_accuracy")[-1]
        floor = _level_means(shown, arm, "untrained_accuracy")
        rows.append([name, str(count), *_intervals(shown, arm, "accuracy"), peak, floor])
    caption = (
        "Samples with every factor right after the last step, in %: the mean over seeds and its 95% "
        "interval. A level is the number of factors by which a cell differs from the nearest seen one. "
        "The peak is each seed's best evaluation. It is chosen on held-out cells, so it flatters. "
        "The floor is what the model scores at each level before training. "
        f"An arm below {TRAINED:.0%} of its ceiling on seen cells is undertrained."
    )
    levels = list(shown.level_names.values())
    header = ["Arm", "Seeds", *levels, f"{levels[-1]}, peak", "Floor"]
    if shown.is_zero_shot:
        caption = (
            "Samples with every factor right, in %: the mean over seeds and its 95% interval. A level is the "
            "number of factors by which a cell differs from the nearest seen one. The floor is the score of "
            "noise at each level, and the ceiling that of real images. ≈ marks an estimate."
        )
        header[-2:] = ["Floor", "Ceiling"]
        for row, arm in zip(rows, shown.arms, strict=True):
            row[-2:] = [row[-1], " / ".join(mistakes.ceilings(shown, arm, "accuracy"))]
    return TextTable("accuracy", "Accuracy", caption, header, rows)


def _well_formed_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm in () if shown.is_zero_shot else shown.arms:
        rows.append([arm, *_intervals(shown, arm, CORE[1]), _level_means(shown, arm, f"untrained_{CORE[1]}")])
    caption = "Samples with every factor right that could also be images of the dataset, in %."
    header = ["Arm", *shown.level_names.values(), "Floor"]
    return TextTable("well_formed", "Right and well formed", caption, header, rows)


def _new_wording_table(shown: ShownResults) -> TextTable:
    arms = [arm for arm in shown.arms if _is_measured(shown, arm, NEW_WORDING)]
    rows = [[arm, *_intervals(shown, arm, NEW_WORDING)] for arm in arms]
    caption = "Accuracy in %, when each cell is asked for in wordings that the model never trained on."
    return TextTable("new_wordings", "New wordings", caption, ["Arm", *shown.level_names.values()], rows)


def _pixel_probe_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm in shown.arms:
        if _is_measured(shown, arm, PIXEL_PROBE):
            bounds = [_level_means(shown, arm, f"{kind}_{PIXEL_PROBE}") for kind in BOUNDS]
            rows.append([arm, *_intervals(shown, arm, PIXEL_PROBE), *bounds])
    caption = (
        "The score of Farid et al., in %: a linear probe on pixels reads each factor, and the three "
        "accuracies are multiplied. It is laxer than the geometric judge, and passes many smears."
    )
    header = ["Arm", *shown.level_names.values(), "Floor", "Real images"]
    return TextTable("pixel_probe", "The pixel probe", caption, header, rows)


def _ceilings_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm, (label, prefix) in product(() if shown.is_zero_shot else shown.arms, IMAGES[1:]):
        if _is_measured(shown, arm, f"{prefix}accuracy"):
            rows.append([arm, label, *_core_means(shown, arm, prefix)])
        if prefix == "real_" and _is_measured(shown, arm, ESTIMATED):
            means = _means(shown.estimates(arm, ESTIMATED))
            rows.append([arm, "estimate, for cells with no real images", *means])
    caption = (
        "Accuracy / well formed, in %, of real images that nothing trained on, and of their "
        "reconstructions. A generator cannot be expected to pass what its tokenizer reaches."
    )
    return TextTable("ceilings", "Ceilings", caption, ["Arm", "Images", *shown.level_names.values()], rows)


def _retrieval_table(shown: ShownResults, encoders: Sequence[str]) -> TextTable:
    rows = []
    floors = [("untrained (floor)", "untrained_"), ("noise or flat colour (floor)", "blank_")]
    for arm, (label, prefix) in product(shown.arms, [*IMAGES, *floors]):
        if _is_measured(shown, arm, prefix + RETRIEVAL):
            rows.append([arm, label, *_intervals(shown, arm, prefix + RETRIEVAL)])
    caption = (
        "Images whose nearest real image is of the cell that was asked for, in %. Distances are cosine, "
        "and the gallery has equally many of each cell. Real images and reconstructions are ceilings. "
        "Without +plain or +grid, the features are projected by a map that learned from labelled real images."
    )
    if len(encoders):
        cells = shown.results[shown.results.metric == RETRIEVAL].cell.nunique()
        caption += f" Encoder: {', '.join(encoders)}. Chance: {1 / cells:.1%}."
    header = ["Arm", "Images", *shown.level_names.values()]
    return TextTable("retrieval", "Retrieval accuracy", caption, header, rows)


def _continuation_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm, (label, metric) in product(shown.arms, zip(PREDICTIONS, continuation.METRICS, strict=True)):
        if _is_measured(shown, arm, metric):
            rows.append([arm, label, *(estimate.plain(1) for estimate in shown.estimates(arm, metric))])
    caption = (
        "Test clips continued from their first frames, as PSNR in dB on the later frames. Context can "
        "show a held-out combination, so this does not measure composition. No other table uses context."
    )
    header = ["Arm", "Prediction", *shown.level_names.values()]
    return TextTable("continuation", "Continuation", caption, header, rows)


def _learned_judge_table(shown: ShownResults) -> TextTable:
    rows = []
    if "learned_accuracy" in shown.seeds:
        for arm in shown.arms:
            bounds = [_level_means(shown, arm, f"{kind}_learned_accuracy") for kind in BOUNDS]
            rows.append([arm, *_core_means(shown, arm, "learned_"), *bounds])
    caption = "Accuracy / well formed, in %, of the same samples. The other tables use the main judge."
    header = ["Arm", *shown.level_names.values(), "Floor", "Real images"]
    return TextTable("learned_judge", "The learned judge", caption, header, rows)


def _built_in_judge_table(shown: ShownResults) -> TextTable:
    rows = []
    for arm, judge in product(shown.arms, ("geometric", "linear", "detector", "scene")):
        if _is_measured(shown, arm, f"{judge}_accuracy"):
            rows.append([arm, judge, *_core_means(shown, arm, f"{judge}_")])
    caption = "Accuracy / well formed, in %, under the judge that leads unless you name your own."
    header = ["Arm", "Judge", *shown.level_names.values()]
    return TextTable("built_in_judge", "The built-in judge", caption, header, rows)


def _own_metrics_table(shown: ShownResults) -> TextTable:
    metrics = [name for name in shown.seeds.columns if name.startswith(METRIC_PREFIX)]
    rows = []
    for metric, arm, (label, prefix) in product(metrics, shown.arms, [*IMAGES, ("untrained", "untrained_")]):
        if _is_measured(shown, arm, prefix + metric):
            estimates = shown.estimates(arm, prefix + metric)
            rows.append([metric.removeprefix(METRIC_PREFIX), arm, label, *map(Estimate.plain, estimates)])
    caption = "The mean over a level's cells and over seeds, with its 95% interval."
    header = ["Metric", "Arm", "Images", *shown.level_names.values()]
    return TextTable("metrics", "Your metrics", caption, header, rows)


def _quality_table(quality: pd.DataFrame, arms: Sequence[str]) -> TextTable:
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


def _setup_table(shown: ShownResults) -> TextTable:
    """A row for each arm that still has a run."""
    header = ["Arm", "Steps", "Weights", "Conditioning", "Tokenizer", "It saw held-out cells", "Hardware"]
    rows = []
    for arm, folder in shown.first_runs.items():
        run = folder.provenance()
        if arm in shown.outside:
            rows.append([f"{arm} (outside)", "–", "–", run.get("conditioning", "unknown"), "–", "–", "–"])
            continue
        tokenizer = run["settings"].get("tokenizer.model.tokenizer.class_path", "").rpartition(".")[2]
        hardware = run["hardware"]
        device = hardware["processor"] if hardware["device"] == "cpu" else hardware["device"]
        rows.append(
            [
                arm,
                str(run["settings"]["trainer.max_steps"]),
                f"{run['parameters']:,}",
                run["conditioning"],
                f"{tokenizer}, {run['tokenizer']['psnr']:.1f} dB",
                {True: "yes", False: "no", None: "unknown"}[run["tokenizer_saw_held_out"]],
                f"{device}, {hardware['precision']}",
            ]
        )
    caption = "Of each arm's first seed."
    if outside := [arm for arm in shown.first_runs if arm in shown.outside]:
        caption += " vislab judged the samples of an outside arm, but did not train or check its model."
        header.append("As its lab describes it")
        for row, (arm, folder) in zip(rows, shown.first_runs.items(), strict=True):
            described = folder.provenance().get("outside", {}) if arm in outside else {}
            row.append("; ".join(f"{label}: {text}" for label, text in described.items()) or "–")
    return TextTable("setup", "Set-up", caption, header, rows)
