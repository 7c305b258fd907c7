"""Objectives: stateless classes that return targets, and named, unreduced terms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ga3c import plugins
from ga3c.config import LearnConfig
from ga3c.learn.batch import Batch
from ga3c.learn.returns import Transitions, compute_lambda_returns, compute_vtrace
from ga3c.model.heads import Term
from ga3c.model.moments import MAX_STANDARD_SCORE, TINY, Moments
from ga3c.model.network import Output
from ga3c.rollout import Rows

FLOAT32_EPSILON = torch.finfo(torch.float32).eps
# Keeps the importance ratio finite for an action that was very improbable when it was sampled.
MAX_LOG_RATIO = 20.0


@dataclass
class Targets:
    """The value target and advantage of each transition, [T, B], in the learner's reward units."""

    returns: Tensor
    advantages: Tensor


@dataclass
class ObjectiveBatch:
    """The argument of `Objective.terms`. Tensors are [T, B], one value for each transition."""

    log_prob: Tensor  # of the action, under the current policy
    acting_log_prob: Tensor  # under the policy that chose it
    ratio: Tensor  # of those two probabilities
    proximal_log_prob: Tensor  # at the update's start with `learn.decoupled_clip`; else acting
    advantages: Tensor  # standardised, with `learn.normalise_advantages`
    returns: Tensor  # in the learner's reward units
    value: Tensor  # standardised, with `learn.normalise_returns`
    value_target: Tensor  # `returns`, in the units of `value`
    progress: Tensor  # a scalar: the completed fraction of the run
    rows: Rows[Tensor]  # [T + 1, B]
    output: Output  # the network's, for all T + 1 rows


class Objective:
    """The base class of objectives. Keyword arguments are `learn.objective_options`."""

    def __init__(self, config: LearnConfig) -> None:
        self.config = config

    def targets(self, transitions: Transitions, ratio: Tensor) -> Targets:
        """Compute the targets, without gradients; by default with GAE. `ratio` is [T, B]."""
        returns = compute_lambda_returns(transitions, self.config.gae_lambda)
        return Targets(returns, returns - transitions.value)

    def terms(self, batch: ObjectiveBatch) -> dict[str, Term]:
        """Return the term `policy` and any others. `value` and `entropy` replace the learner's."""
        return {"policy": Term(-batch.log_prob * batch.advantages)}


class A3c(Objective):
    """The policy gradient with n-step returns (Mnih et al., 2016)."""

    def targets(self, transitions: Transitions, ratio: Tensor) -> Targets:
        returns = compute_lambda_returns(transitions, 1.0)
        return Targets(returns, returns - transitions.value)


class VTrace(Objective):
    """The policy gradient with truncated importance weights (Espeholt et al., 2018)."""

    def targets(self, transitions: Transitions, ratio: Tensor) -> Targets:
        return Targets(*compute_vtrace(transitions, ratio, self.config.gae_lambda))


class Ppo(Objective):
    """The clipped surrogate objective (Schulman et al., 2017).

    With `learn.decoupled_clip` it is that of Hilton et al. (2022). Under policy lag, a clipping
    range around the acting policy would reverse the updates that were made since it acted.
    """

    MAX_IMPORTANCE_WEIGHT = 2.0

    def terms(self, batch: ObjectiveBatch) -> dict[str, Term]:
        ratio, advantages = batch.ratio, batch.advantages
        if self.config.decoupled_clip:
            ratio = compute_log_ratio(batch.log_prob, batch.proximal_log_prob).exp()
            weight = compute_log_ratio(batch.proximal_log_prob, batch.acting_log_prob).exp()
            advantages = advantages * weight.clamp(max=self.MAX_IMPORTANCE_WEIGHT)
        clipped = ratio.clamp(1 - self.config.clip_ratio, 1 + self.config.clip_ratio)
        return {
            "policy": Term(-torch.minimum(ratio * advantages, clipped * advantages)),
            "clip_fraction": Term((clipped != ratio).float(), "metric"),
        }


OBJECTIVES: dict[str, type[Objective]] = {"a3c": A3c, "vtrace": VTrace, "ppo": Ppo}


def make_objective(config: LearnConfig) -> Objective:
    cls = plugins.find_class(config.objective, Objective, "learn.objective", OBJECTIVES)
    return plugins.construct_with_options(
        cls, "learn.objective_options", config, options=config.objective_options
    )


def compute_log_ratio(log_prob: Tensor, reference_log_prob: Tensor) -> Tensor:
    return (log_prob - reference_log_prob).clamp(max=MAX_LOG_RATIO)


def compute_rewards(config: LearnConfig, batch: Batch) -> Tensor:
    """The reward [T, B] of each transition, within ±`config.reward_clip`, plus its bonus."""
    rewards, limit = batch.rows.reward[1:], config.reward_clip
    rewards = rewards.clamp(-limit, limit) if limit else rewards
    return rewards if batch.bonus is None else rewards + batch.bonus


def make_transitions(config: LearnConfig, batch: Batch, values: Tensor) -> Transitions:
    """`values` [T + 1, B] come from the current network, detached, in reward units."""
    rows = batch.rows
    next_is_first = rows.first[1:]
    return Transitions(
        value=values[:-1],
        reward=compute_rewards(config, batch),
        # If a vector environment gave no final observation, bootstrap from the preceding one.
        next_value=torch.where(next_is_first, values[:-1], values[1:]),
        discount=config.gamma * ~rows.terminated[1:],
        continues=~(rows.final[1:] | next_is_first),
    )


def standardise_advantages(
    advantages: Tensor,
    moments: Moments,
    min_std: Tensor | float = 0,
    return_std: Tensor | float = 1,
) -> Tensor:
    """Scale to zero mean and unit variance. A single transition is only divided by `return_std`.

    Until a reward is found, advantages are only the value's small errors. Scaled up without a
    `min_std`, they would outweigh the entropy term and end exploration.
    """
    variance = moments.variance.addcmul(moments.mean, moments.mean, value=FLOAT32_EPSILON**2)
    std = variance.sqrt().float().clamp(min=min_std) + TINY
    scaled = (advantages - moments.mean.float()) / std
    scaled = scaled.where(moments.size > 1, advantages / return_std)
    return scaled.clamp_(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
