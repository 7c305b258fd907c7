"""Distributions over action vectors: the discrete choices first, then the continuous dimensions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ga3c.model.layers import concat_tensors

HALF_LOG_TAU = 0.5 * math.log(math.tau)
# Finite, so that probability × log-probability stays zero.
ILLEGAL_LOGIT = -1e9


@dataclass
class Categorical:
    """Independent choices, [..., choice, option]. Illegal options have probability zero."""

    probs: Tensor
    log_probs: Tensor

    @classmethod
    def from_logits(
        cls, logits: Tensor, legal: Tensor | None, min_probability: float = 0, log_floor: float = 0
    ) -> "Categorical":
        if legal is not None:
            logits = logits.masked_fill(~legal, ILLEGAL_LOGIT)
        log_probs = logits.log_softmax(-1)
        probs = log_probs.exp()
        if not (min_probability or log_floor):
            return cls(probs, log_probs)
        floor = min_probability * (torch.ones_like(probs) if legal is None else legal)
        probs = (probs + floor) / (1 + floor.sum(-1, keepdim=True))
        return cls(probs, probs.clamp(min=log_floor or 1e-30).log())

    @property
    def width(self) -> int:
        return self.probs.shape[-2]

    def sample(self, generator: torch.Generator | None) -> Tensor:
        # Gumbel-max sampling: `argmax(probs / E)` with `E ~ Exp(1)`. Probability 0 is never drawn.
        exponential_noise = (
            torch.empty_like(self.probs).exponential_(generator=generator).clamp_(min=1e-30)
        )
        return (self.probs / exponential_noise).argmax(-1).float()

    def mode(self) -> Tensor:
        return self.probs.argmax(-1).float()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long()[..., None]).sum((-2, -1))

    def entropy(self) -> Tensor:
        return -(self.probs * self.log_probs).sum((-2, -1))


@dataclass
class Gaussian:
    """Independent dimensions, [..., dimension]."""

    mean: Tensor
    log_std: Tensor
    raw_mean: Tensor  # before its activation; zero on the dimensions that have none

    @property
    def width(self) -> int:
        return self.mean.shape[-1]

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = torch.empty_like(self.mean).normal_(generator=generator)
        return self.mean + noise * self.log_std.exp()

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z_score = (action - self.mean) / self.log_std.exp()
        return -(0.5 * z_score.square() + self.log_std + HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum(-1)


@dataclass
class ActionDistribution:
    """The joint distribution of independent factors, whose log-probabilities and entropies add."""

    categorical: Categorical | None
    gaussian: Gaussian | None

    @property
    def factors(self) -> list[Categorical | Gaussian]:
        return [factor for factor in (self.categorical, self.gaussian) if factor is not None]

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return concat_tensors([factor.sample(generator) for factor in self.factors])

    def mode(self) -> Tensor:
        return concat_tensors([factor.mode() for factor in self.factors])

    def log_prob(self, action: Tensor) -> Tensor:
        factor_actions = action.split([factor.width for factor in self.factors], dim=-1)
        pairs = zip(self.factors, factor_actions, strict=True)
        first, *rest = (factor.log_prob(piece) for factor, piece in pairs)
        return sum(rest, first)

    def entropy(self) -> Tensor:
        first, *rest = (factor.entropy() for factor in self.factors)
        return sum(rest, first)
