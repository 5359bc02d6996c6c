"""A model's answers, and its logits as a teacher, cached so that seeds and arms share them."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file, save

from vislab.io.json_files import read_json, write_json
from vislab.progress import track
from vislab.runtime import weights_fingerprint
from vislab.studies.task import CachedStage
from vislab.text.lm.greedy import greedy_answers
from vislab.text.lm.models import Answer, Ids
from vislab.text.steering.distillation import KEPT_LOGITS, Lesson
from vislab.text.steering.steerer import Steerer


def cached_answers(
    model_identity: object, steerer: Steerer, prompts: Sequence[Ids], length: int, share_prefix: bool
) -> list[Answer]:
    """Greedy, of up to `length` tokens. `model_identity` is what tells the model from another."""
    digests = [weights_fingerprint({"": token}) for token in steerer.tokens.values()]
    inputs = [[digests[-1 - token] if token < 0 else token for token in prompt] for prompt in prompts]

    def build(folder: Path) -> None:
        answers = greedy_answers(steerer.lm, prompts, length, steerer.embed, share_prefix)
        write_json(folder / "answers.json", answers)

    stage = CachedStage("answers", [model_identity, length, inputs], build)
    return [Answer(*answer) for answer in read_json(stage.folder() / "answers.json")]


def with_cached_logits(model_identity: object, teacher: Steerer, lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons, of which the first hold the teacher's logits, up to KEPT_LOGITS in all."""

    def build(folder: Path) -> None:
        logits = {}
        kept = 0
        for row in track(range(len(lessons)), "Teacher's logits"):
            if kept >= KEPT_LOGITS:
                break
            logits[str(row)] = teacher.teacher_logits(lessons[row]).cpu()
            kept += logits[str(row)].numel()
        (folder / "logits.safetensors").write_bytes(save(logits))

    inputs = [[teacher.teacher_prompt(lesson), lesson.answer.ids] for lesson in lessons]
    stage = CachedStage("logits", [model_identity, inputs], build)
    stored = load_file(stage.folder() / "logits.safetensors")
    return [lesson._replace(logits=stored.get(str(row))) for row, lesson in enumerate(lessons)]
