"""For models from outside vislab: which factor fails, and what is drawn in a cell's place."""

from collections import Counter, defaultdict

from vislab.io.json_files import read_json
from vislab.metrics.judges.mistakes import what_differs
from vislab.splits import load_split
from vislab.studies.report.shown_results import ShownResults
from vislab.studies.report.text_table import TextTable
from vislab.studies.statistics import final_accuracy

WORST_CELLS = 30


def tables(shown: ShownResults) -> list[TextTable]:
    return [_factors_table(shown), _mistakes_table(shown)] if shown.outside else []


def ceilings(shown: ShownResults, arm: str, metric: str) -> list[str]:
    """At each level, the metric on real images or, where there are none, its estimate."""
    by_level = zip(*(shown.estimates(arm, kind + metric) for kind in ("real_", "estimated_")), strict=True)
    return [
        f"≈{estimate.percent(interval=False)}" if estimate.n and not real.n else real.percent(interval=False)
        for real, estimate in by_level
    ]


def _factors_table(shown: ShownResults) -> TextTable:
    rows = []
    for metric in (name for name in shown.seeds.columns if name.startswith("accuracy.")):
        factor = metric.removeprefix("accuracy.")
        for arm in shown.arms:
            rows.append([factor, arm, *(estimate.percent() for estimate in shown.estimates(arm, metric))])
        rows.append([factor, "real images (ceiling)", *ceilings(shown, shown.outside[0], metric)])
    caption = (
        "Samples in which that factor is right, in %. On real images this is the accuracy of the judge: "
        "≈ marks an estimate, and a dash that nothing has checked it."
    )
    return TextTable("factors", "Each factor", caption, ["Factor", "Arm", *shown.level_names.values()], rows)


def _drawn_instead(shown: ShownResults, arm: str) -> dict[str, Counter[str]]:
    """By cell, what the judge read where it differs, and in which share of the samples of all seeds."""
    shares: dict[str, Counter[str]] = defaultdict(Counter)
    for folder in shown.folders[arm].values():
        space = load_split(folder / "split.json").space
        for mistake in read_json(folder / "result.json").get("drawn_instead", []):
            if wrong := ", ".join(what_differs(mistake["asked"], mistake["read"])):
                shares[space.format(mistake["asked"])][wrong] += mistake["share"] / len(shown.folders[arm])
    return shares


def _mistakes_table(shown: ShownResults) -> TextTable:
    drawn = {arm: _drawn_instead(shown, arm) for arm in shown.outside}
    accuracy = {arm: final_accuracy(shown.results, arm).mean(axis=1) for arm in shown.outside}
    levels = shown.results.groupby("cell")["level"].max()
    failing = sorted({cell for by_cell in drawn.values() for cell in by_cell})
    failing.sort(key=lambda cell: sum(by_cell[cell] for by_cell in accuracy.values()))

    def outcome(arm: str, cell: str) -> str:
        commonest = [f"{wrong} ({share:.0%})" for wrong, share in drawn[arm][cell].most_common(2)]
        return "; ".join([f"{accuracy[arm][cell]:.0%} right", *commonest])

    rows = [
        [cell, str(levels[cell]), *(outcome(arm, cell) for arm in shown.outside)]
        for cell in failing[:WORST_CELLS]
    ]
    caption = (
        f"The cells that fail most, up to {WORST_CELLS}. After the accuracy come the commonest mistakes: "
        "each factor that is wrong, the value that the judge read, and the share of all samples."
    )
    return TextTable("mistakes", "What is drawn in a cell's place", caption, ["Cell", "Level", *drawn], rows)
