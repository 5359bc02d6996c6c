"""A judge for clips: it reads appearance in every frame, and motion across frames."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.datasets.source import Rows, Source
from vislab.metrics.judges.base import Reading
from vislab.metrics.judges.corruptions import CORRUPTIONS, partners
from vislab.metrics.judges.garbage import garbage, rough
from vislab.metrics.judges.learned import LearnedJudge, augment, presence_loss
from vislab.runtime import best_device, full_precision

UNMOVED = 3  # clips of a batch whose motion is corrupted; each of CORRUPTIONS adds one more clip
UNPARTNERED = 2  # clips of a batch whose partner is erased


def frozen(clips: Tensor) -> Tensor:
    """One random frame, repeated."""
    return clips[:, torch.randint(clips.shape[1], (1,))].expand_as(clips)


def shuffled(clips: Tensor) -> Tensor:
    """The frames in another order."""
    order = torch.randperm(clips.shape[1])
    return clips[:, order.flip(0) if (order.diff() > 0).all() else order]


MOTION_CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {"frozen": frozen, "shuffled": shuffled}


def frame_change(clips: Tensor) -> Tensor:
    """How each frame differs from its neighbours, with 0.5 for not at all."""
    return 0.5 + torch.gradient(clips, dim=1)[0]


class ClipJudge(LearnedJudge):
    """The learned judge on each frame: once with its change from its neighbours, and once alone.

    A factor of appearance is read from each frame alone, since its neighbours could hide a fault, and all
    frames must agree. A factor of motion is read from the mean logits of the frames with their change, and
    has one more class, for a clip that does not move as real ones do.

    Where clips have a partner, it is read like a factor of appearance, with one more class for none. A clip
    is well formed only if all its frames show the same partner.

    It trains on no changes of size, position or background.
    """

    batch = 12

    def __init__(
        self, shape: Sequence[int], image_size: int, motion: Sequence[bool], partner_kinds: int = 0
    ) -> None:
        classes = [size + moves for size, moves in zip(shape, motion, strict=True)]
        partner_classes = [partner_kinds + 1] if partner_kinds else []
        super().__init__([*classes, *partner_classes], image_size, 6)
        self.motion, self.partner_kinds = list(motion), partner_kinds
        self.stands = self.stands[: len(shape)]  # the partner is no factor
        self.arguments = {"shape": list(shape), "image_size": image_size, "motion": self.motion}
        if partner_kinds:
            self.arguments["partner_kinds"] = partner_kinds

    def by_frame(self, clips: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Scores and presences (n, frames), and each factor's logits (n, frames, classes).

        A factor of motion has one frame. The partner's logits, if there are any, come last.
        """
        change = frame_change(clips)
        with_change = torch.cat([clips, change], dim=2)
        without_change = torch.cat([clips, torch.full_like(change, 0.5)], dim=2)
        score, presence, logits = super().forward(torch.cat([with_change, without_change]).flatten(0, 1))
        shape = (2, *clips.shape[:2])
        by_factor = []
        for factor_logits, is_motion in zip_longest(logits, self.motion):
            both = factor_logits.unflatten(0, shape)  # with the change, and without
            by_factor.append(both[0].mean(1, keepdim=True) if is_motion else both[1])
        return score.view(shape)[0], presence.view(shape)[1], by_factor

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        score, presence, logits = self.by_frame(images)
        return -(-score).logsumexp(1), presence.mean(1), logits  # the score is about the worst frame's

    @torch.no_grad()
    def read(self, images: Tensor) -> Reading:
        with full_precision(images.device):
            score, presence, logits = self.eval()(images)
        present = presence > self.least_presence
        well_formed = present & (score > self.threshold)
        if self.partner_kinds:
            kinds = logits.pop().argmax(2)  # (n, frames)
            well_formed &= (kinds == kinds[:, :1]).all(1) & (kinds[:, 0] < self.partner_kinds)
        classes = []
        for factor_logits, is_motion in zip(logits, self.motion, strict=True):
            predicted = factor_logits.argmax(2).T  # (frames, n)
            first = predicted[0]
            valid = first < factor_logits.shape[2] - 1 if is_motion else (first == predicted).all(0)
            classes.append(first.where(valid & present, -1))
        return Reading(torch.stack(classes, dim=1), well_formed)

    def features(self, images: Tensor) -> Tensor:
        """The mean over a clip's frames, each with its change."""
        frames = torch.cat([images, frame_change(images)], dim=2)
        return super().features(frames.flatten(0, 1)).unflatten(0, images.shape[:2]).mean(1)

    def augment(self, images: Tensor) -> Tensor:
        return augment(images.flatten(0, 1)).view_as(images)

    def add_heads(self) -> None:
        """It has one head."""

    def choose_heads(self, real: Tensor, labels: Tensor) -> None:
        """It has one head."""

    def loss(self, source: Source, rows: Rows) -> Tensor:
        real = source.images(rows).to(best_device())
        good = torch.cat([real[: self.batch // 4], self.augment(real[self.batch // 4 :])])
        others = good[partners(torch.from_numpy(source.table.cells[rows]))]
        frames = real.shape[1]
        still = frozen(real[:2])
        bad = [still[:1], self.augment(still[1:]), shuffled(good[-1:])]
        for corrupt, clip, other in zip(CORRUPTIONS.values(), good.flip(0), others.flip(0), strict=False):
            hit = torch.randperm(frames) <= torch.randint(frames, ()) * torch.randint(2, ())  # often just one
            bad.append(corrupt(clip, other).where(hit[:, None, None, None].to(clip.device), clip)[None])
        if source.partners:
            has_partner = source.partners.labels[rows] >= 0
            chosen = has_partner.int().argsort(stable=True)[-UNPARTNERED:].tolist()  # the last that have one
            erased = source.partners.erased(real[chosen], rows[chosen])
            bad += [erased[:1], self.augment(erased[1:])]
        no_objects = garbage(real[:, frames // 2], frames)
        first = [rough(real[0]), no_objects[torch.randperm(len(no_objects))[:frames]]]
        score, presence, logits = self(torch.cat([torch.stack(first), good, *bad]))
        objects, no_object = [presence[:1], presence[2 : 2 + self.batch]], presence[1:2]
        score, logits = score[2:], [part[2:] for part in logits]  # the first two teach only the presence
        is_real = torch.arange(len(score)) < self.batch
        loss = F.binary_cross_entropy_with_logits(score, is_real.float())
        loss = loss + presence_loss(objects, no_object)
        if source.partners:
            loss = loss + self.partner_loss(logits.pop(), source.partners.labels[rows])
        labels_by_factor = torch.from_numpy(source.table.labels[rows]).T
        for factor_logits, labels, is_motion in zip(logits, labels_by_factor, self.motion, strict=True):
            labels = F.pad(labels, (0, UNMOVED * is_motion), value=factor_logits.shape[2] - 1)
            frame_labels = labels[:, None].expand(-1, factor_logits.shape[1])
            loss = loss + F.cross_entropy(factor_logits[: len(labels)].mT, frame_labels)
        return loss

    def partner_loss(self, logits: Tensor, kinds: Tensor) -> Tensor:
        """Of a batch that starts with real clips of these kinds, and ends with those without a partner."""
        logits = torch.cat([logits[: len(kinds)], logits[-UNPARTNERED:]])
        labels = F.pad(kinds, (0, UNPARTNERED), value=self.partner_kinds)
        return F.cross_entropy(logits.mT, labels[:, None].expand(-1, logits.shape[1]), ignore_index=-1)
