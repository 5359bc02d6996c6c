import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from languages import PROMPTS, tiny

from vislab.runtime import seeded
from vislab.text.lm.greedy import greedy_answers
from vislab.text.lm.kv_cache import preallocate, with_fewest_moves


@given(st.lists(st.sets(st.integers(0, 7), min_size=1), max_size=5))
def test_it_holds_what_the_cache_of_transformers_holds(kept_at_each_step):
    generator = torch.Generator().manual_seed(0)
    ours, theirs = caches = transformers.DynamicCache(), transformers.DynamicCache()
    prompt = torch.randn(2, 8, 2, 3, 4, generator=generator)
    for cache in caches:
        cache.update(*prompt, 0)
    preallocate(ours, len(kept_at_each_step))
    rows = 8
    for kept in kept_at_each_step:
        order = with_fewest_moves(sorted({row % rows for row in kept}))
        rows = len(order)
        token = torch.randn(2, rows, 2, 1, 4, generator=generator)
        for cache in caches:
            cache.batch_select_indices(torch.tensor(order))
        torch.testing.assert_close(ours.update(*token, 0), theirs.update(*token, 0), rtol=0, atol=0)


def test_the_last_rows_fill_the_gaps():
    assert with_fewest_moves([1, 2, 4, 6]) == [6, 1, 2, 4]


@pytest.mark.parametrize("seed", range(3))
def test_a_model_with_a_sliding_window_answers_as_generate_does(seed):
    lm = tiny(seed, "llama")
    size = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 15}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    window = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
    config = transformers.Qwen2Config(**size, **heads, **window, initializer_range=0.4, eos_token_id=[0, 1])
    with seeded(seed):
        lm.model = transformers.AutoModelForCausalLM.from_config(config).eval()
    prompts = [lm.encode(f"a b c {prompt}") for prompt in PROMPTS]  # with a common prefix
    embed = lm.model.get_input_embeddings()
    assert greedy_answers(lm, prompts, 8, embed) == lm.decode(prompts, 8)
    answers = [[5, 6]] * len(prompts)
    torch.testing.assert_close(lm.answer_logits(prompts, answers, embed), lm.answer_logits(prompts, answers))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_model_with_full_attention_shares_the_prefix_before_any_steering_token(kind):
    assert tiny(0, kind).shared_prefix([[3, 4, -1, 5, 6], [3, 4, -1, 5, 7]]) == [3, 4]
