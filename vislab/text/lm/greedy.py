"""Greedy decoding for the study of steering, which spends most of its time on it.

Unlike transformers' `generate`, it reads the prompts' common prefix once, and drops each row as it ends.
On a CPU, `generate` takes 1.2 times as long, and up to twice as long if the answers differ in length.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vislab.progress import slices
from vislab.text.lm.models import Answer, Ids, LanguageModel
from vislab.text.lm.passes import run

BATCH_SIZE = 64


@torch.no_grad()
def greedy_answers(
    lm: LanguageModel,
    prompts: Sequence[Ids],
    max_new_tokens: int,
    embed: Callable[[Tensor], Tensor],
    share_prefix: bool = True,
) -> list[Answer]:
    """What `lm.decode` gives. A model that treats a pass's last token specially cannot `share_prefix`."""
    lm.require_fit(list(map(len, prompts)), max_new_tokens)
    prefix = lm.shared_prefix(prompts) if share_prefix else []
    eos_ids = lm.eos_ids
    answers = []
    for batch in slices(len(prompts), BATCH_SIZE, "Answering"):
        ids, mask = lm.padded([prompt[len(prefix) :] for prompt in prompts[batch]])
        cache = lm.prefix_cache(prefix, len(ids)) if prefix else None
        mask = F.pad(mask, (len(prefix), 0), value=1)
        generated: list[Ids] = [[] for _ in ids]
        unfinished = generated
        for _ in range(max_new_tokens):
            output = run(lm.model, embed(ids), mask, keep=1, cache=cache)
            ids, mask, cache = output.logits.argmax(2), F.pad(mask, (0, 1), value=1), output.cache
            for row, token in zip(unfinished, ids[:, 0].tolist(), strict=True):
                row.append(token)
            kept = [number for number, row in enumerate(unfinished) if row[-1] not in eos_ids]
            if not kept:
                break
            if len(kept) < len(unfinished):
                unfinished = [unfinished[number] for number in kept]
                ids, mask = ids[kept], mask[kept]
                cache.batch_select_indices(torch.tensor(kept, device=lm.device))
        answers += [lm.read_answer(row) for row in generated]
    return answers
