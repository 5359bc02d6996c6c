"""Where the composed models of a `letters` study go wrong, on its test strings of the training length.

Each model reads the right answer so far, so its first wrong token is that of greedy decoding.
The base is asked only for symbols that no rule replaces. The models come from the study's cache.

Usage: python benchmarks/results/letters_errors.py letters-pretrained > letters-errors.csv
"""

import sys

import pandas as pd
import torch

from vislab.config.parser import from_arguments
from vislab.studies.spec import read_study
from vislab.text import Composed, LanguageModel, Letters, task_arithmetic


@torch.no_grad()
def errors(task: Letters, seed: int) -> dict[str, int]:
    folders = [task.stage(seed, rule).folder() for rule in [None, *task.rules]]
    base, *experts = (LanguageModel.load(folder, dtype=task.dtype) for folder in folders)
    fields = task.test_fields(seed, task.length)
    prompts, answers = task.encoded(base, fields, task.rules)
    targets = torch.tensor(answers)
    is_replaced = targets != torch.tensor(task.encoded(base, fields, [])[1])
    follows_replacement = is_replaced.roll(1, dims=1)  # the last token ends the text, and is never replaced

    def is_wrong(lm: LanguageModel) -> torch.Tensor:
        return lm.answer_logits(prompts, answers).argmax(1).view_as(targets).cpu() != targets

    counts = {"seed": seed, "strings": len(fields)}
    base_is_wrong = is_wrong(base)
    for place, is_there in {
        "after_replacement": follows_replacement,
        "elsewhere": ~follows_replacement,
    }.items():
        is_copied = is_there & ~is_replaced
        counts[f"copies_{place}"] = int(is_copied.sum())
        counts[f"base_wrong_{place}"] = int(base_is_wrong[is_copied].sum())
    models = {"logits": Composed(base, experts).with_tokenizer(), "weights": task_arithmetic(base, experts)}
    for method, lm in models.items():
        wrong = is_wrong(lm)
        is_first_error = wrong & (wrong.cumsum(1) == 1)
        counts[f"{method}_wrong"] = int(is_first_error.sum())
        counts[f"{method}_after_replacement"] = int(is_first_error[follows_replacement].sum())
        counts[f"{method}_at_start"] = int(is_first_error[:, 0].sum())
    return counts


study = read_study(sys.argv[1])
composed = from_arguments(Letters, study.arms["composed"])
pd.DataFrame([errors(composed, seed) for seed in study.seeds]).to_csv(sys.stdout, index=False)
