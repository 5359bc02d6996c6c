"""Explaining a run: every part that applies to it, and the reason for each that does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vislab.errors import VislabError, one_line, require
from vislab.explain import cells, faults, figures
from vislab.explain.files import EXPLAIN_FORMAT, Record, require_free, write_explanation
from vislab.explain.paths import Paths, trace_paths
from vislab.explain.scales import Scale, measure_reconstructions, scale_of
from vislab.explain.sentences import sentences
from vislab.explain.swaps import find_decisions
from vislab.explain.sweeps import Sweep, sweep_factor
from vislab.io.files import PathLike, exclusive
from vislab.metrics.gauge import Gauge
from vislab.runs.loading import load_run
from vislab.runs.run import Run
from vislab.runs.store.exported import Export, open_run
from vislab.runs.store.folder import RunFolder
from vislab.runtime import weights_fingerprint

SAMPLES = 512  # over all cells, unless that leaves a cell fewer than CELL_SAMPLES
CELL_SAMPLES, SWEEP_SAMPLES, SWAP_SAMPLES = 8, 12, 24


def explain(
    run: PathLike, out: PathLike | None = None, *, root: PathLike | None = None, trust: bool = False
) -> Record:
    """Say why a run's held-out cells fail, as `vislab explain` does, and return its `explain.json`.

    Args:
        run: A generator's run folder, or a checkpoint file.
        out: The folder for the page, the figures and the JSON. By default `explain` within the run's.
        root: Where the dataset's files lie, if they have moved.
        trust: Let the run import classes from outside vislab.
    """
    path = Path(run).expanduser()
    require(out or not path.is_file(), "To explain a checkpoint file, name a folder with --out.")
    loaded = load_run(path, trust=trust)
    folder, _ = open_run(path)
    require(out or not isinstance(folder, Export), "To explain an export, name a folder with --out.")
    if root:
        loaded.training_data.open(root)  # a wrong one is a mistake, and no reason to leave parts out
    target = Path(out).expanduser() if out else folder.explanation
    weights = weights_fingerprint(loaded.generator.state_dict())
    if target.resolve() != folder.explanation.resolve():
        require_free(target, weights)
    with exclusive(target):
        findings = Findings(loaded, folder)
        about = {"format_version": EXPLAIN_FORMAT, "run": str(path), "step": loaded.step, "weights": weights}
        explanation = about | findings.gather()
        plates = figures.plates(explanation, findings.sweeps, findings.paths)
        return write_explanation(target, explanation, plates)


@dataclass
class Findings:
    """No part draws more samples of a cell than the run's final evaluation did."""

    run: Run
    folder: RunFolder
    gauge: Gauge | None = None
    scales: dict[str, Scale] = field(default_factory=dict)
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    paths: Paths | None = None
    left_out: list[str] = field(default_factory=list)

    @contextmanager
    def optional(self, part: str) -> Iterator[None]:
        try:
            yield
        except VislabError as error:
            self.left_out.append(f"Left out: {part}. {one_line(error)}")

    def gather(self) -> Record:
        run = self.run
        n = min(max(SAMPLES // len(run.split.space), CELL_SAMPLES), run.final_samples)
        readings = cells.read_cells(run, n)
        with self.optional("measured values"):
            self.measure_values()
        with self.optional("paths over training"):
            self.paths = trace_paths(run, self.folder, self.gauge, list(self.scales.values()))
        decisions = None
        with self.optional("swaps of the condition"):
            decisions = find_decisions(run, min(SWAP_SAMPLES, run.final_samples))
        if run.sampling.compose and (self.sweeps or decisions):
            self.left_out.append("Left out: composing, in sweeps and swaps. They ask for each cell directly.")
        if (run.sampling.contrast or run.sampling.overprompt) and (self.sweeps or decisions):
            self.left_out.append("Left out: contrast guidance and over-prompting, in sweeps and swaps.")
        by_factor = {}
        for factor in run.split.space.names:
            with self.optional(f"faults of {factor}"):
                by_factor[factor] = self.fault_of(factor, readings)
        explanation = {
            "judges": run.jury.fingerprints,
            "measured_by": self.gauge.description if self.gauge and self.scales else None,
            "samples": n,
            "summary": cells.summarise_cells(run, readings),
            "examined": list(by_factor),
            "faults": [fault for fault in by_factor.values() if fault],
            "cells": cells.describe_cells(run, readings),
            "scales": {factor: scale.describe() for factor, scale in self.scales.items()},
            "sweeps": [sweep.record for sweep in self.sweeps.values()],
            "paths": self.paths.record if self.paths else None,
            "decisions": decisions,
            "left_out": self.left_out,
            "warnings": list(run.warnings),
        }
        return {"sentences": sentences(explanation)} | explanation

    def measure_values(self) -> None:
        run = self.run
        self.gauge = run.gauge()
        data = run.training_data.open()
        test_rows, measured = measure_reconstructions(run, data, self.gauge)
        for factor in run.split.space.names:
            with self.optional(f"asked against drawn {factor}"):
                scale = self.scales[factor] = scale_of(factor, data, test_rows, measured)
                self.sweeps[factor] = sweep_factor(
                    run, self.gauge, scale, min(SWEEP_SAMPLES, run.final_samples)
                )

    def fault_of(self, factor: str, readings: cells.Readings) -> Record | None:
        space = self.run.split.space
        axis = space.names.index(factor)
        require(space.shape[axis] > 1, "It has only one value.")
        ceiling = np.mean(list(cells.ceilings(self.run, f"accuracy.{factor}").values()) or 1)
        require(
            ceiling >= cells.PASSES,
            f"The judge reads it rightly in only {ceiling:.0%} of the tokenizer's reconstructions.",
        )
        require(faults.overall_control(space, readings, axis) is not None, "Too few samples are readable.")
        sweep = self.sweeps.get(factor)
        of_value = faults.value_fault(sweep.record, self.scales[factor]) if sweep else None
        return faults.choose_fault(faults.class_fault(space, readings, axis), of_value)
