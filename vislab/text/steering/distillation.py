"""Self-distillation: a steered model learns to answer as the same model does when it is told in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.errors import require_positive
from vislab.text.lm.models import Answer, Ids
from vislab.text.lm.tuning import random_rows
from vislab.text.steering.behaviours import Behaviour

KEPT_LOGITS = 2**28  # how many of the teacher's logits are cached; the rest are computed again


class Lesson(NamedTuple):
    """An example for distillation: the teacher's answer to a question with written instructions."""

    question: str
    behaviours: Sequence[Behaviour]
    wording: int
    answer: Answer
    logits: Tensor | None = None
    """The teacher's, as (answer tokens, vocabulary), if they are known already."""


@dataclass
class Distillation:
    """T^2 * KL(teacher || student) on the answer's tokens, at the temperature T.

    Every other step takes only the `opening` tokens. They decide much, such as the language, and cost little.
    """

    steps: int = 80
    lr: float = 0.03
    batch_size: int = 4
    temperature: float = 1.0
    opening: int | None = 4

    def __post_init__(self) -> None:
        require_positive("distillation", **vars(self))

    def loss(
        self,
        lessons: Sequence[Lesson],
        teacher: Callable[[Lesson], Tensor],
        student_prompts: Sequence[Ids],
        student: Callable[[Sequence[Ids], Sequence[Ids]], Tensor],
    ) -> Callable[[int], Tensor]:
        """The loss as a function of the step. `student` gives the logits of answers after their prompts."""
        known = {row: lesson.logits for row, lesson in enumerate(lessons) if lesson.logits is not None}

        def teacher_logits(row: int) -> Tensor:
            if row in known:
                return known[row]
            logits = teacher(lessons[row])
            if sum(map(Tensor.numel, known.values())) < KEPT_LOGITS:
                known[row] = logits
            return logits

        def at_step(step: int) -> Tensor:
            rows = random_rows(self.batch_size, len(lessons))
            length = None if step % 2 else self.opening
            answers = [lessons[row].answer.ids[:length] for row in rows]
            logits = student([student_prompts[row] for row in rows], answers)
            targets = torch.cat([teacher_logits(row)[:length].to(logits.device) for row in rows])
            log_p = (logits / self.temperature).log_softmax(1)
            teacher_log_p = (targets.float() / self.temperature).log_softmax(1)
            kl = F.kl_div(log_p, teacher_log_p, reduction="batchmean", log_target=True)
            return self.temperature**2 * kl

        return at_step
