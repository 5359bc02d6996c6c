"""A planted generator of Shapes2D, which paints what its condition says after a `fault` has changed that."""

import torch
from torch.nn import functional as F

from vislab import models
from vislab.datasets.builtin.shapes2d import coverage, paint
from vislab.datasets.registry import open_data
from vislab.metrics.evaluator import Evaluator
from vislab.metrics.judges.jury import Jury
from vislab.metrics.judges.shapes.geometric import GeometricJudge
from vislab.metrics.requests import conditions
from vislab.models.generator import Generator
from vislab.runs.prompts import CellPrompts
from vislab.runs.run import Run
from vislab.runs.store.lineage import TrainingData
from vislab.tokenizers import Pixels

SIDE = 16
DATA = open_data("shapes2d", options={"per_cell": 40, "image_size": SIDE})


class RawValues(models.Conditioning):
    def forward(self, condition, known=True):
        shape, (color, radius) = condition.classes[:, :1].float(), condition.exact.split([3, 1], dim=1)
        return torch.stack([F.pad(shape, (0, 2)), color, F.pad(radius, (0, 2))], dim=1)


class Echo(models.Backbone):
    def forward(self, x, condition, time=None, cache=None):
        return condition.clone()


class Painter(models.Objective):
    """Of its four passes, the first fixes the shape, the third the radius and the last the colour."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def build(self, space, backbone):
        pass

    def loss(self, backbone, tokens, condition, teacher):
        raise NotImplementedError

    def read(self, backbone, terms):
        return [terms.mix(backbone(None, terms.conditions)) for _ in range(4)]

    def sample(self, backbone, terms, noise, sampling):
        first, _, third, last = self.read(backbone, terms)
        asked = {"triangle": first[:, 0, 0] > 0.5, "color": last[:, 1], "radius": third[:, 2, 0]}
        drawn = asked | self.fault(**asked, coin=noise.uniform() < 0.5)
        centre = 0.45 + 0.1 * noise.uniform(2)
        images = paint(coverage(drawn["triangle"], centre, drawn["radius"], SIDE), drawn["color"])
        return images.flatten(2).mT


def painter(fault=lambda **asked: {}, objective=Painter, **conditioning):
    tokenizer = Pixels(1)
    tokenizer.build(SIDE)
    parts = objective(fault), Echo(4, 1, 1), RawValues(**conditioning)
    model = Generator(*parts, tokenizer.space(), DATA.split.space, [0, 3, 1])
    model.conditioner.fit_value_bank(conditions(DATA.source.table, DATA.rows("train", [0])))
    return Run(
        generator=model,
        tokenizer=tokenizer,
        prompts=CellPrompts(DATA.split),
        sampling=models.Sampling(),
        evaluator=Evaluator(split=DATA.split, jury=Jury({"geometric": GeometricJudge()})),
        seed=0,
        final_samples=12,
        step=30,
        training_data=TrainingData(opened=DATA),
    )
