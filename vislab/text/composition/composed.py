"""Logit composition: log p = log p_base + sum(w * (log p_expert - log p_base)) - log Z, at every token."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import CausalLMOutput

from vislab.errors import require
from vislab.models.sampling.composition import coefficients, mix
from vislab.text.lm.models import LanguageModel
from vislab.text.lm.passes import context_length, run, stops


def _terms(
    base: LanguageModel, experts: Sequence[LanguageModel], weights: Sequence[float] | None
) -> dict[Any, float]:
    """Each network's coefficient in the rule."""
    weights = [1.0] * len(experts) if weights is None else weights
    require(len(weights) == len(experts), f"There are {len(experts)} experts and {len(weights)} weights.")
    require(all(map(math.isfinite, weights)), "An expert's weight must be a finite number.")
    for expert in experts:
        sizes = [lm.model.config.get_text_config().vocab_size for lm in (base, expert)]
        require(
            sizes[0] == sizes[1] and base.tokenizer.get_vocab() == expert.tokenizer.get_vocab(),
            f"{base.name} and {expert.name} have different vocabularies ({sizes[0]} and {sizes[1]} tokens), "
            "so a logit of one does not mean the same token in the other.",
        )
    terms: dict[Any, float] = {}
    for index, coefficient in coefficients(weights).items():
        network = [base, *experts][index].model
        terms[network] = terms.get(network, 0) + float(coefficient)
    return terms


class Composed(nn.Module):
    """Stands in for a causal model of transformers: call it for logits, or call its `generate`.

    A text ends when the composed distribution gives a token that ends one for any of the models.
    """

    def __init__(
        self, base: LanguageModel, experts: Sequence[LanguageModel], weights: Sequence[float] | None = None
    ) -> None:
        super().__init__()
        terms = _terms(base, experts, weights)
        self.members = nn.ModuleList(terms)
        self.coefficients = tuple(terms.values())
        self.tokenizer = base.tokenizer
        self.config = copy.deepcopy(base.model.config)
        limits = [context_length(network) for network in terms]
        if any(limits):
            self.config.get_text_config().max_position_embeddings = min(filter(None, limits))
        self.generation_config = copy.deepcopy(base.model.generation_config)
        eos_ids = set().union(*(stops(lm.model) for lm in (base, *experts)))
        self.generation_config.update(eos_token_id=sorted(eos_ids) or None, cache_implementation=None)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def with_tokenizer(self) -> LanguageModel:
        """This model as a `LanguageModel`, which has `complete` and `score`."""
        return LanguageModel(self, self.tokenizer, "the composed model")

    def tie_weights(self) -> None:
        """Evaluation harnesses call this. Each member has done it already."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int = 0,
        use_cache: bool = False,
    ) -> CausalLMOutput:
        """Its logits are log probabilities. With `labels` it gives their mean loss, as transformers does."""
        require(not use_cache, "A composed model keeps caches only in `generate`.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        self.with_tokenizer().require_fit(mask.sum(1).tolist())
        parts = [run(member, input_ids, mask, logits_to_keep).logits for member in self.members]
        log_p = mix(self.coefficients, parts).log_softmax(-1)
        loss = None if labels is None else F.nll_loss(log_p[:, :-1].mT, labels[:, 1:])
        return CausalLMOutput(loss=loss, logits=log_p)

    def generate(self, input_ids: Tensor, **options: Any) -> Any:
        """The first member's `generate` with composed logits, so top-k and penalties come after composing.

        Each member has its own KV cache. Beam search, which reorders caches, runs without any.
        """
        lead, *others = self.members
        config = copy.deepcopy(options.pop("generation_config", None) or self.generation_config)
        options = config.update(**options)
        config.use_cache = config.use_cache is not False and (config.num_beams or 1) == 1
        require(
            not {"cache", "past_key_values"} & set(options),
            "A composed model keeps its members' caches itself.",
        )
        mask = options.setdefault("attention_mask", torch.ones_like(input_ids))
        new_tokens = config.max_new_tokens or max((config.max_length or 0) - input_ids.shape[1], 0)
        self.with_tokenizer().require_fit(mask.sum(1).tolist(), new_tokens)
        caches: list[Any] = [None if config.use_cache else False for _ in others]

        def compose(_: nn.Module, __: Any, kwargs: dict[str, Any], output: Any) -> None:
            ids, step_mask = kwargs["input_ids"], kwargs.get("attention_mask")
            logits = [output.logits[:, -1:]]
            for index, member in enumerate(others):
                member_output = run(member, ids, step_mask, keep=1, cache=caches[index])
                caches[index] = member_output.cache
                logits.append(member_output.logits)
            output.logits = mix(self.coefficients, logits)

        with lead.register_forward_hook(compose, with_kwargs=True):
            return lead.generate(input_ids, generation_config=config, **options)  # type: ignore[operator]


@torch.no_grad()
def task_arithmetic(
    base: LanguageModel, experts: Sequence[LanguageModel], weights: Sequence[float] | None = None
) -> LanguageModel:
    """The baseline: the same rule on the weights, as a new model."""
    terms = _terms(base, experts, weights)
    merged = copy.deepcopy(base.model)
    if any(weight.dtype == torch.float32 for network in terms for weight in network.parameters()):
        merged.float()
    base_shapes = {name: weight.shape for name, weight in base.model.named_parameters()}
    for expert in experts:
        shapes = {name: weight.shape for name, weight in expert.model.named_parameters()}
        require(
            shapes == base_shapes, f"Task arithmetic needs one architecture, and {expert.name} has another."
        )
    for name, weight in merged.named_parameters():
        weight.copy_(mix(tuple(terms.values()), [network.get_parameter(name) for network in terms]))
    return LanguageModel(merged, base.tokenizer, "the merged model")


def load_composed(
    base: str, experts: Sequence[str], weights: Sequence[float], *, on_weights: bool, dtype: str
) -> LanguageModel:
    """From the names of the models, each of which is loaded once. `on_weights` is for task arithmetic."""
    models = {name: LanguageModel.load(name, dtype=dtype) for name in dict.fromkeys([base, *experts])}
    expert_models = [models[name] for name in experts]
    if on_weights:
        return task_arithmetic(models[base], expert_models, weights)
    return Composed(models[base], expert_models, weights).with_tokenizer()
