"""The losses of one forward pass: every term is masked, weighted and reduced in the same way."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ga3c.config import LearnConfig
from ga3c.errors import UsageError
from ga3c.learn.batch import Batch
from ga3c.learn.objectives import (
    Objective,
    ObjectiveBatch,
    Targets,
    compute_log_ratio,
    make_transitions,
)
from ga3c.learn.schedules import ScheduledValues
from ga3c.model.build import (
    LEARNER_METRIC_NAMES,
    TRIAL_COLUMNS,
    TRIAL_STEPS,
    check_terms,
    compute_trial_terms,
)
from ga3c.model.heads import Term
from ga3c.model.moments import MAX_STANDARD_SCORE
from ga3c.model.network import Network, Output, check_shape, check_type
from ga3c.model.precision import autocast_to
from ga3c.rollout import Rows, allocate_rows


@dataclass
class ForwardPass:
    """The forward pass over one shard of a batch, with its autograd graph."""

    network: Network  # the replica that computed it
    rows: Rows[Tensor]
    output: Output
    log_prob: Tensor  # [T, B]
    proximal_log_prob: Tensor  # [T, B]


def run_forward_pass(network: Network, batch: Batch, dtype: torch.dtype) -> ForwardPass:
    with autocast_to(dtype, network.device):
        output = network.unroll(batch.rows, batch.state, batch.activation_cache)
    # Row t + 1 holds the action taken at row t. The last row's action is unknown and unused.
    log_prob = output.policy.log_prob(batch.rows.action.roll(-1, dims=0))[:-1]
    proximal = (
        batch.rows.log_prob[1:] if batch.proximal_log_prob is None else batch.proximal_log_prob
    )
    return ForwardPass(network, batch.rows, output, log_prob, proximal)


def compute_losses(
    config: LearnConfig,
    objective: Objective,
    shard: ForwardPass,
    targets: Targets,
    scheduled: ScheduledValues,
    valid_count: Tensor,
    dtype: torch.dtype,
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """Return the loss of each optimiser, and the metrics. Both are summed over shards later.

    `valid_count` is the number of valid transitions in all shards. Heads compute in `dtype`.
    """
    network, rows, output = shard.network, shard.rows, shard.output
    terms = _compute_actor_critic_terms(config, objective, shard, targets, scheduled)
    with autocast_to(dtype, network.device):
        terms |= network.compute_auxiliary_terms(output, rows, targets.returns, targets.advantages)
        terms |= network.extra_terms(output, rows, terms["policy"].value)
    valid = ~rows.final[:-1]
    stacked = torch.stack([term.value.float().expand_as(valid) for term in terms.values()])
    means = dict(zip(terms, stacked.where(valid, 0).sum((1, 2)) / valid_count, strict=True))
    scale = valid_count if config.reduction == "sum" else 1
    losses = {
        name: means[name] * (term.weight * scale)
        for name, term in terms.items()
        if term.kind != "metric"
    }
    value_loss = losses.pop("value")
    other_loss = torch.stack(list(losses.values())).sum()
    total = other_loss + value_loss
    metrics = {
        name if terms[name].kind == "metric" else f"loss/{name}": mean.detach()
        for name, mean in means.items()
    }
    metrics["loss/total"] = total.detach() / scale
    return [other_loss, value_loss] if config.dual_optimiser else [total], metrics


@torch.no_grad()
def check_objective(objective: Objective, config: LearnConfig, network: Network) -> None:
    """Run `objective` on a trial batch, and raise `UsageError` if a result is malformed."""
    rows = network.to_device(allocate_rows(network.spaces, TRIAL_STEPS + 1, TRIAL_COLUMNS))
    batch = Batch(rows, network.get_initial_states(TRIAL_COLUMNS))
    shard = run_forward_pass(network, batch, torch.float32)
    transitions = make_transitions(config, batch, shard.output.value)
    targets = objective.targets(transitions, torch.ones_like(shard.log_prob))
    name = type(objective).__name__
    check_type(f"The result of {name}.targets", targets, Targets)
    for field, tensor in vars(targets).items():
        check_type(f"{name}.targets: {field}", tensor, Tensor)
        check_shape(f"{name}.targets: {field}", tensor, shard.log_prob.shape)
    progress = shard.log_prob.new_zeros(())
    terms = objective.terms(_make_objective_batch(config, shard, targets, progress)[0])
    check_type(f"The result of {name}.terms", terms, dict)
    network_terms = compute_trial_terms(network, shard.output, rows)
    check_terms([*terms.items(), *network_terms], LEARNER_METRIC_NAMES)
    if "policy" not in terms:
        raise UsageError(f"{name}.terms must return a term 'policy', and returned {list(terms)}.")
    for key in ("policy", "value", "entropy"):
        if key in terms and terms[key].kind == "metric":
            raise UsageError(f"{name}.terms: the term {key!r} cannot have the kind 'metric'.")


def _make_objective_batch(
    config: LearnConfig, shard: ForwardPass, targets: Targets, progress: Tensor
) -> tuple[ObjectiveBatch, Tensor]:
    """Return the objective's argument, and an estimate [T, B] of KL(proximal ‖ current policy)."""
    acting_log_prob = shard.rows.log_prob[1:]
    value_target = shard.network.returns.standardise(targets.returns)
    if config.normalise_returns:
        value_target.clamp_(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    batch = ObjectiveBatch(
        log_prob=shard.log_prob,
        acting_log_prob=acting_log_prob,
        ratio=compute_log_ratio(shard.log_prob, acting_log_prob).exp(),
        proximal_log_prob=shard.proximal_log_prob,
        advantages=targets.advantages,
        returns=targets.returns,
        value=shard.output.value[:-1],
        value_target=value_target,
        progress=progress,
        rows=shard.rows,
        output=shard.output,
    )
    log_ratio = compute_log_ratio(shard.log_prob.detach(), shard.proximal_log_prob)
    return batch, log_ratio.expm1() - log_ratio


def _compute_actor_critic_terms(
    config: LearnConfig,
    objective: Objective,
    shard: ForwardPass,
    targets: Targets,
    scheduled: ScheduledValues,
) -> dict[str, Term]:
    batch, kl = _make_objective_batch(config, shard, targets, scheduled.progress)
    terms, policy = objective.terms(batch) | {"kl": Term(kl, "metric")}, shard.output.policy
    if "value" not in terms:
        error = batch.value - batch.value_target
        terms["value"] = Term(0.5 * error.square(), weight=config.value_weight)
    if "entropy" not in terms:
        terms["entropy"] = Term(policy.entropy()[:-1], "regulariser", -scheduled.beta)
    if (penalty := shard.network.config.policy.mean_penalty) and policy.gaussian:
        squares = policy.gaussian.raw_mean[:-1].square().sum(-1)
        terms.setdefault("mean_penalty", Term(squares, "regulariser", penalty))
    return terms
