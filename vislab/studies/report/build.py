"""`report.html`, one page that needs no other file, and the figures and tables beside it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from matplotlib.figure import Figure

from vislab.datasets.inspect.sheets import shown_cells
from vislab.errors import VislabError, listing, require
from vislab.io.csv_files import guard
from vislab.io.files import write_text
from vislab.io.json_files import read_json
from vislab.plots import Size, paper_style, save_figure
from vislab.progress import note
from vislab.splits import Split
from vislab.studies.grid import Grid, is_number, swept_keys
from vislab.studies.report import html_page, probes, warnings
from vislab.studies.report.benchmarks import benchmarks, distinct_splits
from vislab.studies.report.claim_tables import findings_table, grid_findings
from vislab.studies.report.effects import CONTRAST, effects_table, factor_effects
from vislab.studies.report.figures import charts, explanations, maps, reconstructions, samples
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.tables import generator_tables, task_tables
from vislab.studies.results import LOSSES, read_description, write_csv

GALLERY_ARMS, GALLERY_CELLS = 6, 40  # the most that `figures/samples.png` shows
MAP_CELLS = 2000  # the most that a figure of every cell shows
Runs = dict[str, dict[str, Any]]
Save = Callable[[str, Figure, Sequence[str]], None]
"""It writes a figure under a name, with marks as its footnotes."""


def write_report(
    study: Path,
    *,
    trust: bool = False,
    arms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    size: str | None = None,
) -> None:
    """Draw everything from the study's tables, with samples from those runs that are still there.

    `arms`, `labels` and `size` are as the flags of `vislab report`. `summary.csv` does not follow them.
    """
    read_description(study)  # before a lock is left in a folder that holds no study
    inches = Size() if size is None else Size.parse(size)
    with FileLock(study / ".report.lock"):  # not the study's own lock, so a running study can be redrawn
        shown = ShownResults(study, arms, labels or {})
        has_figures = not shown.task or swept_keys(shown.grid)
        require(size is None or has_figures, f"The report of {study} has no figure for --size to act on.")
        _write(shown, inches, trust)


def _write(shown: ShownResults, size: Size, trust: bool) -> None:
    study, pictures = shown.study, {}

    def save(name: str, figure: Figure, marks: Sequence[str]) -> None:
        save_figure(figure, study / "figures" / name, marks)
        pictures[name] = study / "figures" / f"{name}.png"

    _write_summaries(ShownResults(study, None, {}) if shown.hidden or shown.labels else shown)
    if shown.task:
        template, content = "task.html", _task_content(shown, shown.task, save, size)
    else:
        template, content = "generators.html", _generator_content(shown, save, size, trust)
    if len(effects := factor_effects(shown.seeds, shown.grid)):
        content["tables"].append(effects_table(effects, shown.level_names, shown.labels))
    findings, held_out_notes = findings_table(shown), warnings.held_out_notes(shown)
    for table in (findings, *content["tables"]):
        table.notes += held_out_notes
    for table in content["tables"]:
        write_text(study / "figures" / f"{table.name}.tex", table.latex(content["marks"]))
    content |= {"about": shown.about, "shown": shown, "size": size, "pictures": pictures}
    content |= {"findings": findings, "grid_findings": list(grid_findings(shown))}
    content["held_out_notes"] = held_out_notes
    write_text(study / "report.html", html_page.render(template, content))

    if shown.hidden:
        _note_stale_files(study, [*pictures, *(table.name for table in content["tables"])])
    _print_summary(content)
    print(f"Report: {study / 'report.html'}")


def _write_summaries(shown: ShownResults) -> None:
    """Write `summary.csv`, and for a grid `effects.csv`. Every arm must be shown, under its own name."""
    summary = shown.seeds
    if not shown.task:
        saw = {arm: tokenizer.saw_held_out for arm, tokenizer in shown.tokenizers.items()}
        summary = summary.assign(tokenizer_saw_held_out=summary.arm.map(saw))
    write_csv(shown.study / "summary.csv", _with_swept_values(summary.round(4), shown.grid))
    if len(effects := factor_effects(summary, shown.grid)):
        effects[CONTRAST] = effects[CONTRAST].map(guard)  # a spreadsheet must not take text for a formula
        write_csv(shown.study / "effects.csv", effects.round(4))


def _with_swept_values(summary: pd.DataFrame, grid: Grid) -> pd.DataFrame:
    """Add a column for each key of the grid. It is empty for arms that the grid did not make."""
    if not grid:
        return summary
    rows = {
        arm: {key: value if is_number(value) else guard(value) for key, value in point["values"].items()}
        for arm, point in grid.items()
    }
    swept = pd.DataFrame.from_dict(rows, orient="index")
    return summary.merge(swept, how="left", left_on="arm", right_index=True, suffixes=("", ".grid"))


def _print_summary(content: Mapping[str, Any]) -> None:
    for warning in content["warnings"]:
        print(warning)
    content["tables"][0].print("Accuracy in %")
    titles = {"claims": "Differences in points", "effects": "Effects in points"}
    for table in content["tables"]:
        if table.name in titles:
            table.print(titles[table.name])
    if content["findings"].rows:
        content["findings"].print("Verdicts", has_paragraphs=True)
    for sentence in content["grid_findings"]:
        print(sentence)


def _note_stale_files(study: Path, written: Sequence[str]) -> None:
    stale = sorted(path.name for path in (study / "figures").glob("[!.]*") if path.stem not in written)
    if stale:
        note(f"These files in {study / 'figures'} were not redrawn for the chosen arms: {listing(stale)}.")


def _task_content(shown: ShownResults, task: Mapping[str, Any], save: Save, size: Size) -> dict[str, Any]:
    """For the report's template: each arm's first finished run, and the warnings of all runs."""
    runs: Runs = {}
    texts: list[str] = []
    for arm, folders in shown.folders.items():
        for folder in folders.values():
            outcome = read_json(folder / "result.json") | folder.provenance()
            runs.setdefault(arm, outcome)
            texts += outcome["warnings"]
    raised = list(warnings.about_task(shown, texts))
    marks = warnings.marks(shown, raised)
    with paper_style():
        _save_sweeps(shown, save, size, marks)
    tables = task_tables(shown, task["metrics"], task["levels"])
    return {"runs": runs, "warnings": warnings.in_full(shown, raised), "marks": marks, "tables": tables}


def _generator_content(shown: ShownResults, save: Save, size: Size, trust: bool) -> dict[str, Any]:
    on_scores, on_claims = list(warnings.about_generators(shown)), list(warnings.about_claims(shown))
    held_out_notes = warnings.held_out_notes(shown)
    marks = held_out_notes + warnings.marks(shown, on_scores)
    runs = _runs_with_samples(shown)
    measured_on = benchmarks(shown)
    splits = distinct_splits(measured_on)
    with paper_style():
        for name, (split, _) in splits.items():
            if len(split.space) <= MAP_CELLS:
                save(name, maps.split_picture(split, size), [])
        if shown.claims and shown.tested_levels:
            save("verdicts", charts.verdicts(shown, size), marks + warnings.marks(shown, on_claims))
        _save_sweeps(shown, save, size, marks)
        if not shown.is_zero_shot or shown.results.step.nunique() > 1:
            save("accuracy", charts.over_training(shown, "accuracy", size), marks)
        if not shown.is_zero_shot:
            save("well_formed", charts.over_training(shown, "well_formed_accuracy", size), marks)
        if len(losses := shown.table("losses.csv", LOSSES)):
            save("loss", charts.loss(shown, losses, size), held_out_notes)
        for split, arms in list(splits.values())[:1]:
            for name, figure in _cell_figures(shown, split, arms, runs, size):
                save(name, figure, marks)
    folders = {f"{arm}, seed {run['seed']}": run["folder"] for arm, run in runs.items()}
    for name, figure in probes.figures(shown.probes, folders, trust):
        save(name, figure, marks)
    tables = generator_tables(shown)
    tables[0].notes += warnings.built_in_notes(shown)
    return {
        "warnings": warnings.in_full(shown, on_scores + on_claims),
        "marks": marks,
        "reconstructions": reconstructions.sections(shown, trust),
        "tables": tables,
        "runs": runs,
        "explained": explanations.sections(shown.folders),
        "benchmarks": measured_on,
        "splits": {name: arms for name, (_, arms) in splits.items()},
        "mapped": next((arms[:GALLERY_ARMS] for _, arms in splits.values()), []),
    }


def _runs_with_samples(shown: ShownResults) -> Runs:
    """For each arm, the first run whose samples can be read."""
    runs: Runs = {}
    for arm, folders in shown.folders.items():
        for seed, folder in folders.items():
            if not (folder / "samples" / "metadata.csv").exists():
                continue
            rows = shown.results[(shown.results.arm == arm) & (shown.results.seed == seed)]
            try:
                strips = samples.strips(folder, rows)
            except VislabError as error:
                note(f"The report shows no samples of {shown.names[arm]}/seed{seed}: {error}")
                continue
            result = read_json(folder / "result.json")
            runs[arm] = folder.provenance() | {"strips": strips, "folder": folder, "result": result}
            break
    return runs


def _save_sweeps(shown: ShownResults, save: Save, size: Size, marks: Sequence[str]) -> None:
    for key in swept_keys(shown.grid):
        save("sweep-" + re.sub(r"\W", "-", key), charts.sweep(shown, key, size), marks)


def _cell_figures(
    shown: ShownResults, split: Split, arms: list[str], all_runs: Runs, size: Size
) -> Iterator[tuple[str, Figure]]:
    """Figures of the first few of these arms, which share the split."""
    runs = {arm: all_runs[arm] for arm in [arm for arm in arms if arm in all_runs][:GALLERY_ARMS]}
    if runs:
        strips = {arm: run["strips"][-GALLERY_CELLS:] for arm, run in runs.items()}
        yield "samples", samples.gallery(strips, size)
    if split.counts:
        yield "counts", charts.by_count(shown, split, arms, size)
    if len(split.space) > MAP_CELLS:
        return
    # A mean over splits would mix a cell's seen and held-out scores.
    if len(split.space) > len(shown_cells(split)) and not set(arms) & set(shown.redrawn):
        yield "cells", maps.accuracy_by_cell(split, shown.results, arms[:GALLERY_ARMS], size)
    retrieved = {arm: run["result"]["retrieval"] for arm, run in runs.items() if "retrieval" in run["result"]}
    if retrieved:
        yield "retrieval", maps.retrieval(split, retrieved, size)
