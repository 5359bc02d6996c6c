"""The settings of a sampler."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

from vislab.errors import require, require_known, require_positive
from vislab.limits import check_limit


@dataclass
class Sampling:
    """Settings that change how a trained model is sampled, and nothing about its training.

    Args:
        steps: Passes through the backbone. By default 12 for data or flow prediction, 50 for noise or
            velocity prediction, and 8 for masked models.
        guidance: Classifier-free guidance: the weight of the condition against the null condition. 1 is none.
        temperature: Sharpens (below 1) or flattens the distribution of a token head.
        order: Which tokens a masked model commits first.
        order_noise: Scale of the Gumbel noise on confidences at the start. It falls to 0.
        compose: Add up simpler conditions, each with the weight `guidance`, over this base: an empty scene,
            a seen cell, or the null condition. By default a cell is asked for directly.
        corrector: Langevin steps of a denoising model at each noise level. By default none.
        corrector_step: Their size, as a share of the noise's variance. By default 0.05.
        eta: DDIM's η, for a denoising model: how much fresh noise each step takes, from 0, the deterministic
            sampler, to 1, ancestral sampling and the default.
        contrast: Contrast guidance: for each factor, the weight of the request against the same request with
            another value of that factor. By default none.
        overprompt: Ask for exact values beyond their class, by this share of the step from the other classes'
            mean to its own. By default none.
        options: Settings that an objective of your own declares in its `sampling_options`.
    """

    steps: int | None = None
    guidance: float = 1.0
    temperature: float = 1.0
    order: Literal["random", "confidence"] = "random"
    order_noise: float = 4.5
    compose: Literal["empty", "seen", "unconditional"] | None = None
    corrector: int | None = None
    corrector_step: float | None = None
    eta: float | None = field(default=None, kw_only=True)
    contrast: float | None = field(default=None, kw_only=True)
    overprompt: float | None = field(default=None, kw_only=True)
    options: dict[str, Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("sampling", steps=self.steps, temperature=self.temperature)
        require_positive("sampling", corrector=self.corrector or None, corrector_step=self.corrector_step)
        for name in ("steps", "corrector"):
            require(isinstance(getattr(self, name), int | None), f"sampling: {name} must be a whole number.")
            check_limit("sampling steps", getattr(self, name) or 0, f"sampling.{name}")
        require((self.corrector_step or 0) < 1, "sampling: corrector_step must be below 1.")
        require(self.corrector or not self.corrector_step, "sampling: corrector_step needs a corrector.")
        eta = 0 if self.eta is None else self.eta
        require(isinstance(eta, Real) and 0 <= eta <= 1, f"sampling: eta must be 0 to 1, but is {eta!r}.")
        for name in ("guidance", "order_noise"):
            value = getattr(self, name)
            require(isinstance(value, Real) and math.isfinite(value), f"sampling: {name} must be a number.")
        for name in ("contrast", "overprompt"):
            value = 0 if getattr(self, name) is None else getattr(self, name)
            is_valid = isinstance(value, Real) and 0 <= float(value) < math.inf
            require(is_valid, f"sampling: {name} must be a number from 0, but is {value!r}.")
            require(
                not (value and self.compose), f"sampling: {name} is for direct requests, not for compose."
            )
        require(not self.contrast or self.guidance, "sampling: contrast needs a guidance other than 0.")
        require(self.order in ("random", "confidence"), "sampling: order must be random or confidence.")

    def changed(self, changes: Mapping[str, Any] | None, defaults: Mapping[str, Any]) -> "Sampling":
        """With some fields or options replaced. `defaults` are the options that the objective declares."""
        changes = dict(changes or {})
        require_known("sampling setting", changes, [*vars(self), *defaults])
        options = {**defaults, **(self.options or {}), **(changes.pop("options", None) or {})}
        options |= {name: changes.pop(name) for name in defaults if name in changes}
        for name, value in options.items():
            require(name in defaults, f"sampling.options: the objective has no option {name!r}.")
            kind = type(defaults[name])
            fits = defaults[name] is None or type(value) is kind or (kind, type(value)) == (float, int)
            require(fits, f"sampling.options: {name} must be of type {kind.__name__}, but is {value!r}.")
        return replace(self, **changes, options=options or None)

    def accept_only(self, *names: str) -> None:
        """For `Objective.check`: refuse any other field that is not at its default."""
        for name, default in vars(Sampling()).items():
            is_off = name == "eta" and not self.eta
            accepted = name in (*names, "options") or getattr(self, name) == default or is_off
            require(accepted, f"This objective takes no sampling.{name}.")
