"""Tiny language models of two architectures, with random weights."""

import json
import math

import pytest
import tokenizers
import transformers

from vislab.runtime import seeded
from vislab.text import LanguageModel

WORDS = ["a", "b", "c", "d", "and", "why", "shout", "whisper", "once", "A", "B", "###", "<user>", "<bot>"]
TEMPLATE = "{% for m in messages %}<user> {{ m.content }} {% endfor %}<bot>"
SENTENCE = "the sky is blue and the sea is green ### 7"
PROMPTS = ["a", "b c d a b", "why c", "d d d"]


def tiny(seed, kind="gpt2", words=WORDS):
    lm = LanguageModel.small(words, 16, 2, 32, seed)
    size = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **size, vocab_size=len(words) + 1, max_position_embeddings=32, eos_token_id=0
    )
    config = lm.model.config if kind == "gpt2" else config
    config.initializer_range = 0.4
    with seeded(seed):
        lm.model = transformers.AutoModelForCausalLM.from_config(config).eval()
    lm.tokenizer.chat_template, lm.name = TEMPLATE, f"{kind} {seed}"
    return lm


def with_subwords(kind, seed=0):
    """A model whose BPE vocabulary is byte-level as GPT-2's, or marks spaces and adds BOS as Llama 2's."""
    splitter = tokenizers.Tokenizer(tokenizers.models.BPE())
    if kind == "byte-level":
        splitter.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        splitter.decoder = tokenizers.decoders.ByteLevel()
    else:
        splitter.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        splitter.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
        splitter.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["</s>", "<s>"], show_progress=False)
    splitter.train_from_iterator([SENTENCE], trainer)
    lm = tiny(seed, words=list(map(str, range(splitter.get_vocab_size() - 1))))
    lm.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="</s>")
    return lm


def interrupted(work, after, meanwhile=lambda: None):
    """Stop `work` after that many training steps, and repeat it. Give the steps that the repeat took."""
    taken = []

    def track(steps, label):
        for step in steps:
            taken.append(step)
            if len(taken) == after + 1:
                raise MemoryError
            yield step

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vislab.text.lm.tuning.track", track)
        patch.setattr("vislab.text.lm.tuning.CHECKPOINT_SECONDS", 0)
        patch.setattr("vislab.text.lm.tuning.CHECKPOINT_SHARE", math.inf)
        with pytest.raises((MemoryError, SystemExit)):
            work()
        meanwhile()
        work()
    return taken[after + 1 :]


def saved(folder, *args, **options):
    tiny(*args, **options).save(folder)
    return folder


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]
