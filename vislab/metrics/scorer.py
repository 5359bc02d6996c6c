"""Scoring any model's samples in memory, as vislab's own are scored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from vislab.config.specs import spec_of
from vislab.datasets.images import square, to_floats, to_frames, to_rgb
from vislab.datasets.inspect.sheets import SHEET_COLUMNS, SHEET_ROWS, shown_cells
from vislab.datasets.registry import Data, open_data
from vislab.datasets.source import Source
from vislab.errors import VislabError, require, require_known, require_positive
from vislab.io.files import PathLike
from vislab.limits import check_limit
from vislab.metrics.features.encoders import Encoder
from vislab.metrics.gallery import Gallery, Pool
from vislab.metrics.judges.mistakes import Mistakes
from vislab.metrics.judges.store import (
    ZERO_SHOT,
    cached_judges,
    encoder_for,
    judges_of_run,
    jury_from,
    with_own_judge,
)
from vislab.metrics.prompting import drawn_batches, kept_batches, seeded_call
from vislab.metrics.ruler import Ruler
from vislab.metrics.sample_checks import Inspection
from vislab.metrics.scores import Judged, Score
from vislab.metrics.zero_shot import make_judge, zero_shot_ruler
from vislab.runtime import isolated_random_state, load_tensors
from vislab.splits import Split, load_split
from vislab.splits.prompts import Prompt, Prompts
from vislab.splits.space import CellLike
from vislab.splits.templates import Templates

Images = Tensor | NDArray[Any] | Sequence[Any]
SampleFunction = Callable[[Tensor, Tensor], Images]
OVERSHOOT, OVERSHOOT_SHARE = 0.25, 0.01  # so far outside 0 to 1, so many values may lie without a warning


class Scores(dict[str, Any]):
    """What `vislab evaluate --json` prints. Its attributes hold what a study's report needs besides."""

    ruler: Ruler
    rows: list[Score]
    """Of the samples alone, without ceilings."""
    samples: dict[int, list[Tensor]]
    """The first few of each cell, by its number."""
    signature: Sequence[int] = ()
    """By which the same samples are recognised under another seed."""
    mistakes: Mistakes

    def save_sheet(self, path: PathLike) -> None:
        """Write a contact sheet of samples that the judge passed and failed, with what it read in them."""
        self.mistakes.save_sheet(Path(path).expanduser())


class Scorer:
    """A dataset's split, judges, ceilings and floors. `load_scorer` makes one."""

    def __init__(self, ruler: Ruler) -> None:
        self.ruler = ruler

    @property
    def split(self) -> Split:
        return self.ruler.split

    @property
    def exact_names(self) -> list[str]:
        """The columns of the exact values, such as `size.radius`."""
        return self.ruler.exact_names

    @property
    def fingerprint(self) -> str:
        """Equal for two scorers only if they have the same data, split, judges, requests and ceilings."""
        return self.ruler.fingerprint

    def save(self, path: PathLike) -> None:
        """Write one file, from which `load_scorer(ruler=path)` gives this scorer without the dataset."""
        self.ruler.save(Path(path).expanduser())

    def requests(self, n: int = 64, *, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Labels and exact values for n samples of each cell: those that a vislab run of this seed gets."""
        self._require_count(n)
        conditions = [condition for condition, _ in self.ruler.requests.draw(n, seed, self.ruler.batch_size)]
        labels, exact = map(torch.cat, zip(*conditions, strict=True))
        return labels, exact

    def score(self, images: Images, cells: Sequence[CellLike] | Tensor) -> Scores:
        """Judge images (n, 3, size, size) or clips (n, frames, 3, size, size), from 0 to 1 or of bytes.

        A list of PIL images or a NumPy array with the channels last, as diffusers returns, serves too.
        `cells` says what each should show: a list of cells or scenes, or labels as `load_dataset` has them.
        """
        stacked = self._as_tensor(images, "The images")
        targets = self.ruler.requests.read(cells, len(stacked))
        size = self.ruler.batch_size
        return self.judge(zip(*(part.split(size) for part in (stacked, *targets)), strict=True))

    def evaluate(
        self,
        sample: SampleFunction,
        n: int = 64,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        device: torch.device | str = "cpu",
    ) -> Scores:
        """Judge n samples of each cell, a batch at a time. `sample(labels, exact)` gives a batch's images.

        Its arguments are on `device`. It runs without gradients and under `seed`, and the random state of
        torch, NumPy and Python is then as it was.
        """
        self._require_count(n)
        require_positive("evaluate", batch_size=batch_size)

        def batches() -> Iterator[Judged]:
            requests = self.ruler.requests.draw(n, seed, batch_size or self.ruler.batch_size)
            for (labels, exact), targets in requests:
                drawn = sample(labels.to(device), exact.to(device))
                images = self._as_tensor(drawn, "What the sampling function returns")
                require(len(images) == len(labels), f"It drew {len(images)} images for {len(labels)} labels.")
                yield (images, *targets)

        return self.judge(batches(), seed=seed)

    def evaluate_prompts(
        self,
        pipeline: Callable[..., Any],
        n: int = 8,
        *,
        out: PathLike | None = None,
        seed: int = 0,
        batch_size: int = 4,
        template: str | Sequence[str] | None = None,
    ) -> Scores:
        """Judge n images of each cell from a text-to-image model, a batch at a time.

        Args:
            pipeline: A pipeline of diffusers, or any function from a list of prompts to as many images.
                If it takes `generator`, each image depends on its own seed, whatever the batch size.
            out: A folder that keeps the images. Repeat the call, and it draws only those that are missing.
            template: The wording of the prompts, or several. By default that of the zero-shot judge.
        """
        judge = self.ruler.zero_shot_judge
        if template is None and judge:
            template = judge.templates
        is_of_images = len(self.ruler.item_shape) == 3 and not self.ruler.jury.reads_layouts
        require(is_of_images, "Prompts ask for images of cells, and this dataset has clips or layouts.")
        require(template is not None, "This scorer's judge has no template. Give one with template=.")
        require(callable(pipeline), "Give a pipeline, or a function from a list of prompts to images.")
        require(type(batch_size) is int and batch_size > 0, "batch_size must be a whole number above 0.")
        prompts = Prompts(Templates(template or (), self.split.space), n, seed)

        def draw(batch: Sequence[Prompt]) -> Tensor:
            images = self._as_tensor(seeded_call(pipeline, batch), "What the pipeline returns")
            require(len(images) == len(batch), f"It drew {len(images)} images for {len(batch)} prompts.")
            return _floats(images)

        if out is None:
            return self.judge(drawn_batches(draw, prompts, self.split, batch_size))
        folder = Path(out).expanduser()
        with closing(kept_batches(draw, prompts, self.split, batch_size, folder)) as batches:
            return self.judge(batches)

    def judge(self, batches: Iterable[Judged], *, names: Sequence[str] = (), seed: int = 0) -> Scores:
        """Batches of images with their targets. Warnings call the images by their `names`, or by number."""
        ruler = self.ruler
        inspection = Inspection(ruler.split, ruler.jury.main, names)
        mistakes, size = Mistakes(ruler.split), ruler.item_shape[-1]
        conversion = _Conversion(None if ruler.zero_shot_judge else size, ruler.resize)
        first_cells = range(min(len(ruler.split.space), SHEET_ROWS))
        kept_cells = shown_cells(ruler.split, first_cells) if ruler.zero_shot_judge else first_cells
        samples: dict[int, list[Tensor]] = {}
        pools: list[Pool] = []

        def watch(images: Tensor, cells: Tensor, classes: Tensor, right: Tensor) -> None:
            inspection.add(images, cells, classes)
            mistakes.add(images, cells, classes, right)
            for image, cell in zip(images, cells.tolist(), strict=True):
                if cell in kept_cells and len(samples.setdefault(cell, [])) < SHEET_COLUMNS:
                    samples[cell].append(_resized(image, size, ruler.resize).clone())
            if ruler.gallery:
                pools.append(ruler.gallery.pool([(images, cells)]))

        with isolated_random_state(seed), torch.no_grad():
            rows = ruler.scores(((conversion(images), *targets) for images, *targets in batches), watch)
        scores = Scores(ruler.result(rows, Pool.joined(pools) if pools else None))
        about_samples = conversion.warnings() + inspection.warnings(ruler.real_images, rows + ruler.ceilings)
        scores["warnings"] = about_samples + scores["warnings"]
        scores["faults"] = [*map(str, inspection.faults(ruler.real_images)), *ruler.faults]
        scores["drawn_instead"] = mistakes.drawn_instead()
        scores.ruler, scores.rows, scores.samples, scores.mistakes = ruler, rows, samples, mistakes
        scores.signature = inspection.signature()
        return scores

    def _require_count(self, n: int) -> None:
        require(isinstance(n, int) and n > 0, f"n must be a whole number above 0, but is {n!r}.")
        check_limit("samples", n * len(self.split.space), "The scorer")

    def _as_tensor(self, given: Any, subject: str) -> Tensor:
        leading = self.ruler.item_shape[:-2]
        wanted = f"{subject} must be a tensor of shape (n, {', '.join(map(str, leading))}, height, width)"
        try:
            images = _stacked(given)
        except (TypeError, RuntimeError):
            kinds = "a NumPy array, or a list of PIL images of one size"
            raise VislabError(f"{wanted}, {kinds}, not this {type(given).__name__}.") from None
        require(images.shape[1:-2] == leading and images.numel(), f"{wanted}, not {tuple(images.shape)}.")
        require(
            images.is_floating_point() or images.dtype == torch.uint8,
            f"{subject} must hold floats from 0 to 1, or uint8, not {images.dtype}.",
        )
        return images


def _stacked(images: Any) -> Tensor:
    """With the channels before the height. NumPy arrays may have them there, or last."""
    images = getattr(images, "images", images)  # of a pipeline's output
    if isinstance(images, Image.Image):
        images = np.asarray(to_rgb(images))
    if isinstance(images, np.ndarray):
        is_last = images.ndim > 2 and images.shape[-1] == 3
        return torch.from_numpy(np.array(np.moveaxis(images, -1, -3) if is_last else images, order="C"))
    if isinstance(images, list | tuple):
        return torch.stack(list(map(_stacked, images)))
    if not isinstance(images, Tensor):
        raise TypeError
    return images


def _floats(images: Tensor) -> Tensor:
    images = images.detach().cpu()
    images = images / 255 if images.dtype == torch.uint8 else images.float()
    require(images.isfinite().all(), "The samples hold values that are not finite.")
    return images


def _resized(images: Tensor, size: int, resize: str) -> Tensor:
    """Any number of leading axes stays."""
    if images.shape[-2:] == (size, size):
        return images
    pixels = np.stack([square(frame, size, resize) for frame in to_frames(images)])
    return to_floats(pixels, size).view(*images.shape[:-2], size, size)


class _Conversion:
    """From a model's output to what the judges would get from its PNG files, at `size` or at its own."""

    def __init__(self, size: int | None, resize: str) -> None:
        self.size, self.resize = size, resize
        self.values = self.outside = 0
        self.smallest_side = size or 0

    def __call__(self, images: Tensor) -> Tensor:
        images = _floats(images)
        self.values += images.numel()
        self.outside += int(((images < -OVERSHOOT) | (images > 1 + OVERSHOOT)).sum())
        self.smallest_side = min(self.smallest_side, *images.shape[-2:])
        images = images.clamp(0, 1).mul(255).round().div(255)
        return _resized(images, self.size, self.resize) if self.size else images

    def warnings(self) -> list[str]:
        warnings = []
        if self.outside > OVERSHOOT_SHARE * self.values:
            warnings.append(
                f"{self.outside / self.values:.0%} of the samples' values lie far outside 0 to 1, and were "
                "clipped. If the model draws from -1 to 1, give (images + 1) / 2."
            )
        if self.size and self.smallest_side < self.size:
            warnings.append(
                f"Samples of side {self.smallest_side} were enlarged to the judge's {self.size} pixels. "
                "Draw larger ones, or lower image_size."
            )
        return warnings


def load_scorer(
    name: str | None = None,
    *,
    root: PathLike | None = None,
    split: PathLike | Split | None = None,
    hold_out: Sequence[str] = (),
    encoder: str | None = None,
    judges_from: PathLike | None = None,
    ruler: PathLike | None = None,
    trust: bool = False,
    judge: str | None = None,
    template: str | Sequence[str] | None = None,
    judge_model: str | None = None,
    detector: bool | str = False,
    **options: Any,
) -> Scorer:
    """The scorer of a dataset, named as in `load_dataset`. The first call trains its judges, into the cache.

    Args:
        encoder: A pretrained encoder, for retrieval accuracy and quality.
        judges_from: A run or study on this dataset, whose judges to take in place of the cache's.
        ruler: A file from `Scorer.save`, in place of all the above.
        trust: Let the file or run import a judge from outside vislab.
        judge: `zero-shot` judges by a pretrained model, and needs only a `split` and a `template`.
            Labelled real images, in the folder `root` or of a dataset, then measure that judge.
        template: One or more wordings of a cell, such as `a photo of a {color} {object}`.
        judge_model: A SigLIP or CLIP on the hub or in a folder, in place of the default.
        detector: Find the objects first, and read each on its own: for counting and binding.
            It is true, or names an OWL-ViT.
    """
    require(
        judge or not (template or judge_model or detector),
        "A template, a judge's model and a detector go with the judge zero-shot.",
    )
    require(name is None or isinstance(name, str), "Name a dataset. For a file, give ruler=FILE.")
    with isolated_random_state(0), torch.inference_mode(False):
        if ruler is not None:
            given = name or root or split or hold_out or encoder or judges_from or judge or options
            require(not given, "A ruler brings its own dataset, split and judges. Give nothing else.")
            return Scorer(Ruler.load(Path(ruler).expanduser(), trust))
        if judge is not None:
            require_known("judge", [judge], [ZERO_SHOT])
            require(not (encoder or judges_from), "The zero-shot judge takes no encoder and no run's judges.")
            name = name or ("folder" if root else None)
            chosen, source = _split_and_real_images(name, root, split, hold_out, options)
            zero_shot = make_judge(chosen.space, template, judge_model, detector)
            return Scorer(zero_shot_ruler(zero_shot, chosen, name, source))
        require(name, 'load_scorer needs the name of a dataset, ruler=FILE, or judge="zero-shot".')
        data = open_data(str(name), root, split, hold_out, options)
        return scorer_for(str(name), data, encoder, judges_from=judges_from, trust=trust)


def _split_and_real_images(
    dataset: str | None,
    root: PathLike | None,
    split: PathLike | Split | None,
    hold_out: Sequence[str],
    options: Mapping[str, Any],
) -> tuple[Split, Source | None]:
    if dataset:
        resized = dataset == "folder" and {"image_size", "resize", "photographs"} & set(options)
        require(not resized, "The zero-shot judge sees a folder's images as they are, so drop their options.")
        data = open_data(dataset, root, split, hold_out, options)
        data.source.verify()
        return data.split, data.source
    require(not (hold_out or options), "Without a dataset, the split alone says which cells there are.")
    if split is None:
        raise VislabError("The zero-shot judge needs a split. `vislab data split` makes one from words.")
    return split if isinstance(split, Split) else load_split(split), None


def scorer_for(
    dataset: str,
    data: Data,
    encoder_name: str | None = None,
    *,
    encoder_size: int | None = None,
    gallery_size: int | None = None,
    judges_from: PathLike | None = None,
    trust: bool = False,
) -> Scorer:
    source = data.source
    data.check_trainable()
    file, provenance = judges_of_run(Path(judges_from).expanduser(), source) if judges_from else (None, {})
    stored_encoder: Mapping[str, Any] | None = provenance.get("encoder")
    if stored_encoder and not (encoder_name or encoder_size):
        encoder: Encoder | None = Encoder(**stored_encoder)
    else:
        encoder = encoder_for(source, encoder_name, encoder_size)
    if file and stored_encoder and not gallery_size:
        gallery_size = Gallery.load(file.with_name("gallery.pt")).per_cell
    require(encoder or not gallery_size, "A gallery needs an encoder. Name one with --encoder.")
    file = file or with_own_judge(cached_judges(source, encoder=encoder), source.judge, source)
    stored = load_tensors(file)
    is_datasets_judge = source.judge and stored.get("own", {}).get("spec") == spec_of(source.judge)
    jury = jury_from(stored, trust=trust, own=source.judge if is_datasets_judge else None)
    return Scorer(Ruler.build(dataset, data, stored, jury, encoder, gallery_size))
