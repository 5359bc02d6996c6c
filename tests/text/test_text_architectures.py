"""Language models whose sizes are nested in their config, or whose layers keep no KV cache."""

import pytest
import torch
import transformers
from languages import PROMPTS, WORDS, tiny

from vislab.errors import VislabError
from vislab.text import Composed, Steerer
from vislab.text.reasoning.reasoner import Reasoner
from vislab.text.steering.baselines import require_layer

TEXT = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT |= {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": len(WORDS) + 1, "max_position_embeddings": 32}


def test_gemma_3_composes_and_has_its_context_guarded():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=TEXT, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4
    )
    lm = tiny(0)
    lm.model = transformers.Gemma3ForConditionalGeneration(config).eval()
    ids = torch.tensor([lm.encode(PROMPTS[1])])
    own = lm.model(ids).logits.log_softmax(-1)
    torch.testing.assert_close(Composed(lm, [lm])(ids).logits, own, atol=1e-4, rtol=0)
    with pytest.raises(VislabError, match=r"context length.*32"):
        lm.complete(["a"], max_new_tokens=40)
    with pytest.raises(VislabError, match="2 blocks"):
        require_layer(2, config)


@pytest.mark.parametrize("user", [Steerer, Reasoner])
def test_linear_attention_is_refused_before_it_runs(user):
    lm = tiny(0, "llama")
    lm.model.config.layer_types = ["linear_attention", "full_attention"]
    with pytest.raises(VislabError, match="linear_attention"):
        user(lm)
