"""What all probes share: their settings, going over runs and checkpoints, and their files."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from matplotlib.figure import Figure

from vislab.errors import require, require_known, unknown
from vislab.io.files import PathLike
from vislab.io.json_files import read_json, write_json
from vislab.models import Objective, Sampling
from vislab.plots import save_figure
from vislab.probes import figures
from vislab.probes.adapter import SITES, Adapter
from vislab.probes.hooks import require_noise_level, require_whole
from vislab.probes.subject import Subject
from vislab.progress import track
from vislab.runs.loading import load_run
from vislab.runs.store.folder import RunFolder
from vislab.runs.store.identity import differences, explain
from vislab.runtime import keep_freed_memory, weights_fingerprint
from vislab.splits import FactorSpace, Split

PROBE_FORMAT = 1
Result = dict[str, Any]
"""JSON. Its `summary` holds single numbers, of which the first is the headline."""


def _require_free(file: Path, settings: dict[str, Any]) -> None:
    require(not file.parent.is_file(), f"{file.parent} is a file. Name a folder.")
    if file.exists():
        changed = differences(read_json(file, PROBE_FORMAT, "settings")["settings"], settings)
        require(not changed, f"{file} holds another result ({explain(changed)}). Name a new folder.")


@dataclass(kw_only=True)
class Probe(ABC):
    """A question put to a run. A subclass is a dataclass of settings, and implements `measure`.

    Args:
        n: Images of each cell. By default a fixed number in all, shared among the cells.
        noise: The share of masked tokens, or the noise level, from 0 to 1.
        seed: Seed of masks, noise, permutations and samples.
        layers: The blocks to look at, counted from 0. By default all.
        factors: The factors to look at. By default all that have two values or more.
    """

    n: int | None = None
    noise: float = 0.5
    seed: int = 0
    layers: Sequence[int] | None = None
    factors: Sequence[str] | None = None

    name: ClassVar[str] = "probe"
    """The stem of its files' names."""
    images: ClassVar[int] = 256
    """The number of images over all cells, if `n` is not given."""
    with_untrained: ClassVar[bool] = False
    """Whether the untrained model is measured too, as a control."""
    reads: ClassVar[str] = ""
    """What it cannot do without in a layer: `heads`, `neurons` or `residual`."""

    def __post_init__(self) -> None:
        require_whole("n", 2 if self.n is None else self.n, 2)
        require_whole("seed", self.seed, 0)
        require_noise_level(self.noise)
        for name in ("layers", "factors"):
            value = getattr(self, name)
            require(value is None or isinstance(value, list | tuple | range), f"{name} must be a list.")
            setattr(self, name, list(value) if value else None)

    def choose(self, space: FactorSpace, depth: int) -> tuple[list[int], list[str]]:
        """The layers and the factors, checked."""
        varied = [name for name, values in space.factors.items() if len(values) > 1]
        for layer in self.layers or ():
            if type(layer) is not int or layer not in range(depth):
                raise unknown("layer", layer, map(str, range(depth)), most=depth)
        require_known("factor", self.factors or (), varied)
        layers = sorted(set(self.layers or range(depth)))
        return layers, [name for name in varied if name in (self.factors or varied)]

    def check(self, split: Split, depth: int, objective: Objective, sampling: Sampling) -> None:
        """Refuse what cannot work on such a model, which need not be trained yet."""
        self.check_scope(split, depth)

    def check_adapter(self, adapter: Adapter) -> None:
        """Refuse what cannot work on a model from outside vislab."""
        self.check_scope(adapter.split, adapter.depth)
        require(
            not self.reads or self.reads in adapter.patterns,
            f"The probe {self.name} needs `{self.reads}` in the adapter {adapter.name}.",
        )

    def check_scope(self, split: Split, depth: int) -> None:
        """Refuse what cannot work on any model with this split and so many layers."""
        self.choose(split.space, depth)

    def scope(self, subject: Subject) -> tuple[list[int], list[str]]:
        """The layers and the factors to look at."""
        return self.choose(subject.run.split.space, subject.network.depth)

    def site_names(self, subject: Subject) -> list[str]:
        """The site that this probe reads, in each layer that it looks at."""
        return [f"blocks.{layer}.{SITES[self.reads]}" for layer in self.scope(subject)[0]]

    def per_cell(self, subject: Subject) -> int:
        """How many images of each cell to use."""
        return self.n or max(2, self.images // len(subject.run.split.space))

    @abstractmethod
    def measure(self, subject: Subject) -> Result:
        """Plain data. Its `summary` maps names to single numbers, of which the first is the headline."""

    def draw(self, results: dict[str, Result]) -> Iterator[tuple[str, Figure]]:
        """Named figures of the results, which are keyed by label. A study's report shows the first."""
        return iter(())

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def run(
        self,
        runs: PathLike | Adapter | Sequence[PathLike | Adapter],
        out: PathLike | None = None,
        *,
        over_training: bool = False,
        root: PathLike | None = None,
        trust: bool = False,
    ) -> dict[str, Any]:
        """Probe each run's last checkpoint, or all that it kept. With `out`, write the JSON and figures.

        An `Adapter` may stand in place of a run's folder.
        """
        models = self._distinct(runs)
        require(
            root is None or any(isinstance(model, Path) for model in models),
            "root is for runs whose data has moved. Give it to the adapter instead.",
        )
        plan: list[Callable[[], Result]] = []
        weights = []
        for model in models:  # so that a mistake in the last run does not wait for the first
            if isinstance(model, Adapter):
                require(not over_training, "An adapter has no checkpoints. Make one for each of yours.")
                self.check_adapter(model)
                weights.append(model.fingerprint())
                plan.append(partial(self._measure_adapter, model))
                continue
            keep_freed_memory()
            run = load_run(model, trust=trust, device="cpu")
            self.check(run.split, run.generator.backbone.depth, run.generator.objective, run.sampling)
            weights.append(weights_fingerprint(run.generator.state_dict()))
            kept = RunFolder(model).kept_steps()
            require(
                kept or not over_training,
                f"{model} kept only its last checkpoint. Train with model.evaluation.keep_every.",
            )
            steps = sorted({0, *kept, run.step or 0} if over_training else {run.step or 0})
            plan += [partial(self._measure_checkpoint, model, step, root, trust) for step in steps]
        settings = self.settings | {"over_training": over_training, "weights": weights}
        file = None if out is None else Path(out).expanduser() / f"{self.name}.json"
        if file:
            _require_free(file, settings)
        results = [measure() for measure in track(plan, "Probing")]
        document = {"format_version": PROBE_FORMAT, "probe": self.name, "settings": settings, "runs": results}
        if file:
            _require_free(file, settings)  # another command may have ended first
            write_json(file, document)
            self._save_figures(results, file.parent, over_training)
        return document

    def _distinct(self, runs: Any) -> list[Path | Adapter]:
        """The folders and adapters that were named, each once."""
        given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
        require(given, "Name at least one run.")
        by_label: dict[Path, Path | Adapter] = {}
        for item in given:
            require(
                isinstance(item, str | os.PathLike | Adapter),
                f"The probe {self.name} needs the folder of a vislab run, but got a {type(item).__name__}. "
                "Wrap any other model in a vislab.probes.Adapter.",
            )
            model = item if isinstance(item, Adapter) else Path(item).expanduser()
            label = Path(model.name) if isinstance(model, Adapter) else model
            first = by_label.setdefault(label, model)
            require(first == model, f"Two models are called {label}. Give each adapter a `name` of its own.")
        return list(by_label.values())

    def _measure_checkpoint(self, path: Path, step: int, root: PathLike | None, trust: bool) -> Result:
        run = load_run(path, trust=trust, step=step)
        data = run.training_data.open(root)
        result = self._result(Subject(run, data), str(path), run.step, run.warnings)
        if self.with_untrained:
            result = self._with_control(result, Subject(load_run(path, trust=trust, step=0), data))
        return result

    def _measure_adapter(self, adapter: Adapter) -> Result:
        result = self._result(Subject(adapter, adapter.data), adapter.name, None, adapter.data.warnings())
        if self.with_untrained and adapter.control:
            result = self._with_control(result, Subject(adapter.control, adapter.data))
        return result

    def _result(self, subject: Subject, label: str, step: int | None, warnings: Sequence[str]) -> Result:
        layers, factors = self.scope(subject)
        result: Result = {"run": label, "step": step, "layers": layers, "factors": factors}
        return result | {"warnings": list(warnings), **self.measure(subject)}

    def _with_control(self, result: Result, control: Subject) -> Result:
        untrained = self.measure(control)
        summary = {f"untrained.{key}": value for key, value in untrained.pop("summary").items()}
        return result | {"untrained": untrained, "summary": result["summary"] | summary}

    def _save_figures(self, results: list[Result], out: Path, over_training: bool) -> None:
        by_run: dict[str, list[Result]] = {}
        for result in results:
            by_run.setdefault(result["run"], []).append(result)
        labelled = dict(zip(figures.labels(list(by_run)), by_run.values(), strict=True))
        named_figures = list(self.draw({label: by_step[-1] for label, by_step in labelled.items()}))
        if over_training:
            named_figures.append((f"{self.name}-over-training", figures.over_training(labelled)))
        warnings = list(dict.fromkeys(text for result in results for text in result["warnings"]))
        for name, figure in named_figures:
            save_figure(figure, out / name, warnings)
