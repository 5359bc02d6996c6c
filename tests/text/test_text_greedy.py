import pytest
import torch
import transformers
from languages import PROMPTS, tiny

from vislab.runtime import seeded
from vislab.text.lm.greedy import greedy_answers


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
