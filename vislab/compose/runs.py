"""Composing trained runs: scores for denoising models and MAR's head, and logits for the others."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vislab.compose.terms import Term, region_mask, require_terms
from vislab.errors import require, require_positive
from vislab.models import Noise, Sampling, Terms
from vislab.models.generator import Generator
from vislab.models.heads.base import Composable
from vislab.models.sampling.composition import Weight, coefficients
from vislab.runs.prompts import Prompt
from vislab.runs.run import Run
from vislab.runtime import keep_freed_memory, weights_fingerprint
from vislab.tokenizers.store import unscaled_fingerprint

UNGUIDED = {"guidance": 1, "compose": None, "contrast": None, "overprompt": None}


class Request(NamedTuple):
    run: Run
    prompt: Prompt


def _traits(run: Run) -> dict[str, object]:
    """What two runs must share for their predictions to be added. The keys appear in the error message."""
    objective, tokenizer = run.generator.objective, run.tokenizer
    head = getattr(objective, "head", None)
    diffusion = getattr(objective if head is None else head, "diffusion", None)
    scale = weights_fingerprint({"mean": tokenizer.mean, "std": tokenizer.std})
    shape = f"{type(tokenizer).__name__} for {tokenizer.image_size} px on {tokenizer.grid} tokens"
    return {
        "tokenizers": f"{shape}, weights {unscaled_fingerprint(tokenizer)[:8]}",
        "objectives": type(objective).__name__,
        "heads": head and head.name,
        "noise schedules": diffusion and diffusion.prediction,
        "latent scales, as they trained on different images": diffusion and scale[:8],
        "devices": run.device,
    }


def require_compatible(runs: Sequence[Run]) -> None:
    first, *others = map(_traits, runs)
    for other in others:
        for trait, value in first.items():
            reason = f"they have different {trait} ({value}; {other[trait]})"
            require(value == other[trait], f"These runs cannot be composed: {reason}.")


def read_requests(terms: Sequence[Term], base: Term | None) -> tuple[list[Request], list[Weight]]:
    """What the base and then each term asks for, and the terms' weights."""
    require_terms(terms, base)
    lead = terms[0].model
    runs = list(dict.fromkeys(term.model for term in (*terms, *([base] if base else []))))
    require(all(isinstance(run, Run) for run in runs), "A term's model must be a run from load_run.")
    require_compatible(runs)
    base = base or Term(lead, lead.prompts.default_base)
    base_prompt = base.model.exact.read(base.condition, Prompt())
    requests = [Request(base.model, base_prompt)]
    weights: list[Weight] = []
    for term in terms:
        requests.append(Request(term.model, term.model.exact.read(term.condition, base_prompt)))
        if term.region is None:
            weights.append(term.weight)
        else:
            mask = region_mask(term.region, lead.tokenizer.grid)
            weights.append(term.weight * mask.reshape(1, -1).to(lead.device))
    return requests, weights


def _require_composable(used: Sequence[Request], sampling: Sampling) -> None:
    for run, prompt in used:
        run.prompts.require_trained(run.generator, prompt)
        run.generator.check(sampling)
    head = getattr(used[0].run.generator.objective, "head", None)
    if head and len(used) > 1:
        one_model = len({request.run for request in used}) == 1
        composable = head.composes if one_model else isinstance(head, Composable)
        require(composable, f"The head {head.name} cannot add up these terms' predictions.")


def composed_tokens(
    requests: Sequence[Request],
    weights: Sequence[Weight],
    n: int,
    seed: int,
    changes: dict[str, Any],
    lead: Request,
) -> Iterator[Tensor]:
    """Batches of tokens, with the sampling settings and the random numbers of `lead` alone."""
    require_positive("compose", n=n)
    require(not set(UNGUIDED) & set(changes), "In a composition, the terms' weights do the guiding.")
    run = lead.run
    sampling = run.sampling_with(UNGUIDED | changes)
    _require_composable([requests[index] for index in coefficients(weights)], sampling)
    keep_freed_memory()
    factor_count = max(len(request.run.split.space.names) for request in (lead, *requests))
    exact_values = [request.run.exact.row(request.prompt) for request in requests]

    def make_terms(noise: Noise) -> dict[Generator, Terms]:
        picks = noise.uniform(factor_count)
        conditions = []
        for (term_run, prompt), values in zip(requests, exact_values, strict=True):
            model = term_run.generator
            conditions.append((model, term_run.prompts.embed(model, prompt, picks, values=values)))
        return Terms.by_model(conditions, weights)

    cell = run.split.space.cell(run.prompts.classes(lead.prompt))
    for _, noise in run.batches(run.numbers_of(cell, n), n, seed):
        yield run.sample_tokens(partial(make_terms, noise), noise, sampling)


def compose(
    terms: Sequence[Term], base: Term | None = None, n: int = 16, seed: int = 0, **sampling: Any
) -> Tensor:
    """Images (n, 3, size, size) from 0 to 1, on the CPU, drawn from base + sum(weight * (term - base)).

    The base is by default the first term's run on an empty scene, or else on the null condition. That run
    also gives the sampling settings, which keywords replace.
    """
    requests, weights = read_requests(terms, base)
    lead = requests[1]
    lead.run.require_room(n, "compose")
    batches = composed_tokens(requests, weights, n, seed, sampling, lead)
    return torch.cat([lead.run.decode(tokens) for tokens in batches])
