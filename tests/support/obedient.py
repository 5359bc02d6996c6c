"""A tiny model that follows instructions, with its behaviours and questions."""

import torch
import yaml
from languages import TEMPLATE, WORDS, write_lines
from torch.nn import functional as F

from vislab.text import LanguageModel
from vislab.text.lm.tuning import optimise
from vislab.text.steering.behaviours import Behaviour

BEHAVIOURS = {
    "shout": {"category": "case", "value": "upper", "instructions": ["shout"]},
    "once": {"category": "words", "value": [1, 1], "instructions": ["once"]},
    "deaf": {"category": "pattern", "value": "why", "instructions": ["whisper"]},
}
SHOUT, ONCE, _ = (Behaviour(name, **entry) for name, entry in BEHAVIOURS.items())
QUESTIONS = [f"{first} {second} {third}" for first in "ab" for second in "abcd" for third in "cd"]


def train_obedient(home):
    """A model that says its question's first word three times, or `once`, and can `shout` it."""
    lm = LanguageModel.small(WORDS, 32, 2, 32, 0)
    lm.tokenizer.chat_template, prompts, answers = TEMPLATE, [], []
    for question in QUESTIONS:
        for told in ("", "whisper", "shout", "once", "shout once", "once shout"):
            word = question[0].upper() if "shout" in told else question[0]
            prompts.append(lm.encode(f"<user> {question} {told} <bot>"))
            answers.append([*lm.encode(word) * (1 if "once" in told else 3), lm.end])
    target = torch.tensor([token for answer in answers for token in answer])
    optimise(
        lm.model.parameters(),
        lambda _: F.cross_entropy(lm.answer_logits(prompts, answers), target),
        120,
        5e-3,
        0,
        "",
    )
    lm.save(home)
    (home / "behaviours.yaml").write_text(yaml.safe_dump(BEHAVIOURS))
    write_lines(home / "prompts.jsonl", [{"prompt": question} for question in QUESTIONS])
    return home
