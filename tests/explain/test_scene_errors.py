"""`explain` names the kinds of error of a planted generator of `binding`."""

import torch
from painter import Echo, Painter

from vislab import models
from vislab.datasets.registry import open_data
from vislab.explain import cells, figures
from vislab.explain.sentences import sentences
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.scene import SceneJudge
from vislab.models.generator import Generator
from vislab.runs.prompts import CellPrompts
from vislab.runs.run import Run
from vislab.tokenizers import Pixels

DATA = open_data("binding", options={"per_cell": 1, "values": 3, "lattice": True})


class Classes(models.Conditioning):
    def forward(self, condition, known=True):
        return condition.classes[..., None].float()


class SwapsHeldOutColours(Painter):
    def sample(self, backbone, terms, noise, sampling):
        colors = terms.conditions[..., 0].long()
        is_held_out = torch.from_numpy(DATA.split.levels[*colors.T.numpy()] > 0)
        colors = colors.flip(1).where(is_held_out[:, None], colors)
        kinds, places = torch.tensor([0, 1]), torch.tensor([[3, 3], [19, 11]])
        count = len(colors)
        return DATA.source.render(kinds.expand(count, 2), colors, places.expand(count, 2, 2)).flatten(2).mT


def test_swapped_colours_are_named_for_the_held_out_cells_alone():
    tokenizer = Pixels(1)
    tokenizer.build(DATA.source.image_size)
    parts = SwapsHeldOutColours(None), Echo(4, 1, 1), Classes()
    run = Run(
        generator=Generator(*parts, tokenizer.space(), DATA.split.space, [0, 0]),
        tokenizer=tokenizer,
        prompts=CellPrompts(DATA.split),
        sampling=models.Sampling(),
        evaluator=Evaluator(split=DATA.split, jury=Jury({"scene": SceneJudge.for_source(DATA.source)})),
        seed=0,
        final_samples=2,
    )
    readings = cells.read_cells(run, 2)
    records, summary = cells.describe_cells(run, readings), cells.summarise_cells(run, readings)
    assert [cell["errors"] for cell in records] == [
        {"swapped": 1} if cell["level"] else {} for cell in records
    ]
    found = {
        "summary": summary,
        "cells": records,
        "samples": 2,
        "faults": [],
        "examined": [],
        "decisions": None,
    }
    about_errors = [line for line in sentences(found) if "errors" in line]
    assert about_errors == ["The errors in samples of held-out cells are: swapped 100.0%."]
    texts = [text.get_text() for text in figures.failures(records).figure.axes[0].texts]
    assert sum("most common error: swapped (100%)" in text for text in texts) == 3
