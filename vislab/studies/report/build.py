"""`report.html`, one page that needs no other file, and the figures and tables beside it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from matplotlib.figure import Figure

from vislab.datasets.inspect.overview import shown_cells
from vislab.errors import VislabError, listing, require
from vislab.io.files import write_text
from vislab.io.json_files import read_json
from vislab.metrics.features.gallery import RETRIEVAL
from vislab.plots import Size, paper_style, save_figure
from vislab.progress import note
from vislab.splits import Split
from vislab.studies import probing
from vislab.studies.report import explained, page, remarks, sweeps
from vislab.studies.report.effects import effects_table, factor_effects, guarded
from vislab.studies.report.figures import curves, maps, reconstructions
from vislab.studies.report.figures import samples as figures
from vislab.studies.report.figures.verdicts import verdicts
from vislab.studies.report.findings import findings_table, grid_findings
from vislab.studies.report.tables import metric_tables, quality_table, tables, task_tables
from vislab.studies.report.text_table import TextTable
from vislab.studies.report.view import View
from vislab.studies.results import LOSSES, PROBED, QUALITY, read_description, write_csv
from vislab.studies.setups import Benchmark, benchmarks, setup_table

GALLERY_ARMS, GALLERY_CELLS = 6, 40  # the most that `figures/samples.png` shows
MAP_CELLS = 2000  # the most that a figure of every cell shows
Figures = Iterator[tuple[str, Figure]]
Runs = dict[str, dict[str, Any]]


class Drawn:
    """The figures that were written so far, by name."""

    def __init__(self, study: Path) -> None:
        self.folder = study / "figures"
        self.pictures: dict[str, Path] = {}

    def save(self, named_figures: Iterable[tuple[str, Figure]], marks: Sequence[str] = ()) -> None:
        for name, figure in named_figures:
            save_figure(figure, self.folder / name, marks)
            self.pictures[name] = self.folder / f"{name}.png"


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
        view = View(study, arms, labels or {})
        has_figures = "task" not in view.about or sweeps.swept_keys(view.grid)
        require(size is None or has_figures, f"The report of {study} has no figure for --size to act on.")
        _write(view, inches, trust)


def _write(view: View, size: Size, trust: bool) -> None:
    study, is_task = view.study, "task" in view.about
    _write_summaries(View(study, None, {}) if view.hidden or view.labels else view)
    drawn = Drawn(study)
    content = _task_content(view, drawn, size) if is_task else _generator_content(view, drawn, size, trust)
    if len(effects := factor_effects(view.seeds, view.grid)):
        content["tables"].append(effects_table(effects, view.level_names, view.labels))
    findings, held_out_notes = findings_table(view), remarks.held_out_notes(view)
    for table in (findings, *content["tables"]):
        table.notes += held_out_notes
    for table in content["tables"]:
        write_text(study / "figures" / f"{table.name}.tex", table.latex(content["marks"]))
    content |= {"about": view.about, "view": view, "size": size, "pictures": drawn.pictures}
    content |= {"findings": findings, "grid_findings": list(grid_findings(view))}
    content["held_out_notes"] = held_out_notes
    write_text(study / "report.html", page.render("task.html" if is_task else "generators.html", content))

    if view.hidden:
        _note_stale_files(study, [*drawn.pictures, *(table.name for table in content["tables"])])
    _print_summary(content)
    print(f"Report: {study / 'report.html'}")


def _write_summaries(view: View) -> None:
    """`summary.csv`, and for a grid `effects.csv`. `view` must show every arm under its own name."""
    summary = view.seeds
    if "task" not in view.about:
        saw = {arm: tokenizer.saw_held_out for arm, tokenizer in view.tokenizers.items()}
        summary = summary.assign(tokenizer_saw_held_out=summary.arm.map(saw))
    write_csv(view.study / "summary.csv", sweeps.with_swept_values(summary.round(4), view.grid))
    if len(effects := factor_effects(summary, view.grid)):
        write_csv(view.study / "effects.csv", guarded(effects).round(4))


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


def _task_content(view: View, drawn: Drawn, size: Size) -> dict[str, Any]:
    """For the report's template: each arm's first finished run, and the warnings of all runs."""
    runs: Runs = {}
    warnings: list[str] = []
    for arm, folders in view.folders.items():
        for folder in folders.values():
            outcome = read_json(folder / "result.json") | folder.provenance()
            runs.setdefault(arm, outcome)
            warnings += outcome["warnings"]
    raised = list(remarks.about_task(view, warnings))
    marks = remarks.marks(view, raised)
    with paper_style():
        drawn.save(_sweep_figures(view, size), marks)
    all_tables = task_tables(view.results, view.seeds, view.arms, view.claims, view.about["task"])
    return {"runs": runs, "warnings": remarks.warnings(view, raised), "marks": marks, "tables": all_tables}


def _generator_content(view: View, drawn: Drawn, size: Size, trust: bool) -> dict[str, Any]:
    on_scores, on_claims = list(remarks.about_generators(view)), list(remarks.about_claims(view))
    held_out_notes = remarks.held_out_notes(view)
    marks = held_out_notes + remarks.marks(view, on_scores)
    runs = _runs_with_samples(view)
    measured_on = benchmarks(view)
    splits = _splits(measured_on)
    with paper_style():
        drawn.save(_split_figures(splits, size))
        if view.claims:
            drawn.save([("verdicts", verdicts(view, size))], marks + remarks.marks(view, on_claims))
        drawn.save(_accuracy_figures(view, size), marks)
        if len(losses := view.table("losses.csv", LOSSES)):
            drawn.save([("loss", curves.loss(view, losses, size))], held_out_notes)
        for split, arms in list(splits.values())[:1]:
            drawn.save(_cell_figures(view, split, arms, runs, size), marks)
    folders = {f"{arm}, seed {run['seed']}": run["folder"] for arm, run in runs.items()}
    probed = ((f"probe-{name}", figure) for name, figure in probing.figures(view.probes, folders, trust))
    drawn.save(probed, marks)
    return {
        "warnings": remarks.warnings(view, on_scores + on_claims),
        "marks": marks,
        "reconstructions": reconstructions.sections(view, trust),
        "tables": _generator_tables(view),
        "runs": runs,
        "explained": explained.sections(explained.first_explained(view.folders)),
        "benchmarks": measured_on,
        "splits": {name: arms for name, (_, arms) in splits.items()},
        "mapped": next((arms[:GALLERY_ARMS] for _, arms in splits.values()), []),
    }


def _generator_tables(view: View) -> list[TextTable]:
    seeds, arms = view.seeds, view.arms
    gallery = ""
    extra_tables = []
    if len(quality := view.table("quality.csv", QUALITY)):
        extra_tables.append(quality_table(quality, arms))
        cells = view.results[view.results.metric == RETRIEVAL].cell.nunique()
        gallery = f" Encoder: {', '.join(quality.encoder.unique())}. Chance: {1 / cells:.1%}."
    if len(probed := view.table("probes.csv", PROBED)):
        extra_tables += probing.tables(probed, seeds, arms, view.probes)
    extra_tables += metric_tables(seeds, arms, view.level_names)
    if view.first_runs:
        extra_tables.append(setup_table(view))
    headline, *others = tables(seeds, arms, view.claims, view.level_names, gallery)
    headline.notes += remarks.built_in_notes(view)
    return [headline, *others, *extra_tables]


def _runs_with_samples(view: View) -> Runs:
    """For each arm, the first run whose samples can be read."""
    runs: Runs = {}
    for arm, folders in view.folders.items():
        for seed, folder in folders.items():
            if not (folder / "samples" / "metadata.csv").exists():
                continue
            rows = view.results[(view.results.arm == arm) & (view.results.seed == seed)]
            try:
                strips = figures.strips(folder, rows)
            except VislabError as error:
                note(f"The report shows no samples of {view.names[arm]}/seed{seed}: {error}")
                continue
            result = read_json(folder / "result.json")
            runs[arm] = folder.provenance() | {"strips": strips, "folder": folder, "result": result}
            break
    return runs


def _splits(measured_on: Sequence[Benchmark]) -> dict[str, tuple[Split, list[str]]]:
    """Each distinct split and its arms, by the name of its figure."""
    by_fingerprint: dict[str | None, tuple[Split, list[str]]] = {}
    for benchmark in measured_on:
        if benchmark.split:
            _, arms = by_fingerprint.setdefault(benchmark.split_key, (benchmark.split, []))
            arms += benchmark.arms
    numbered = enumerate(by_fingerprint.values(), 1)
    return {"split" if number == 1 else f"split-{number}": entry for number, entry in numbered}


def _split_figures(splits: Mapping[str, tuple[Split, list[str]]], size: Size) -> Figures:
    for name, (split, _) in splits.items():
        if len(split.space) <= MAP_CELLS:
            yield name, maps.split_picture(split, size)


def _sweep_figures(view: View, size: Size) -> Figures:
    for key in sweeps.swept_keys(view.grid):
        yield "sweep-" + re.sub(r"\W", "-", key), curves.sweep(view, key, size)


def _accuracy_figures(view: View, size: Size) -> Figures:
    yield from _sweep_figures(view, size)
    yield "accuracy", curves.over_training(view, "accuracy", size)
    yield "well_formed", curves.over_training(view, "well_formed_accuracy", size)


def _cell_figures(view: View, split: Split, arms: list[str], all_runs: Runs, size: Size) -> Figures:
    """Figures of the first few of these arms, which share the split."""
    runs = {arm: all_runs[arm] for arm in [arm for arm in arms if arm in all_runs][:GALLERY_ARMS]}
    if runs:
        strips = {arm: run["strips"][-GALLERY_CELLS:] for arm, run in runs.items()}
        yield "samples", figures.gallery(strips, size)
    if split.counts:
        yield "counts", curves.by_count(view, split, arms, size)
    if len(split.space) > MAP_CELLS:
        return
    # A mean over splits would mix a cell's seen and held-out scores.
    if len(split.space) > len(shown_cells(split)) and not set(arms) & set(view.redrawn):
        yield "cells", maps.accuracy_by_cell(split, view.results, arms[:GALLERY_ARMS], size)
    retrieved = {arm: run["result"]["retrieval"] for arm, run in runs.items() if "retrieval" in run["result"]}
    if retrieved:
        yield "retrieval", maps.retrieval(split, retrieved, size)
