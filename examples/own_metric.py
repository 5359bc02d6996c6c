"""A metric: do a cell's samples differ from each other as much as real images do?

vislab fit --config dit --model.evaluation.metrics+=own_metric.Diversity
"""

from collections.abc import Mapping

from torch import Tensor

from vislab.metrics import Metric


class Diversity(Metric):
    def score(self, images: Tensor, cell: Mapping[str, str]) -> dict[str, float]:
        return {"pixel_std": images.std(0, correction=0).mean().item()}
