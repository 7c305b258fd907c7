"""One update of the shared model from one batch of rollouts.

The computation has static shapes and no device-to-host reads, so it can be captured as one CUDA
graph. Values that change between updates, and the flag that skips a step, are therefore tensors.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, compress, pairwise
from math import isfinite
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ga3c.config import LearnConfig
from ga3c.errors import RunError
from ga3c.learn import objectives
from ga3c.learn.batch import Batch
from ga3c.learn.epochs import EpochIterator, StepResults, run_epochs
from ga3c.learn.gradients import Gradients, clip_gradients, compute_gradients, sum_gradients
from ga3c.learn.losses import ForwardPass, check_objective, compute_losses, run_forward_pass
from ga3c.learn.objectives import Targets
from ga3c.learn.optimisers import find_hidden_matrices, make_optimiser
from ga3c.learn.replicas import create_replica
from ga3c.learn.schedules import Schedules
from ga3c.model.moments import AllReduceFn, Moments, no_reduce
from ga3c.model.network import Network
from ga3c.model.precision import autocast_to
from ga3c.model.update_info import UpdateInfo

MapFn = Callable[..., Iterable[Any]]

MAX_CONSECUTIVE_SKIPS = 20


class DivergedError(RunError):
    """The weights produce NaN or infinity, so they must not be saved."""


class Learner:
    def __init__(
        self,
        config: LearnConfig,
        network: Network,
        total_steps: int,
        dtype: torch.dtype = torch.float32,
        all_reduce_sum: AllReduceFn = no_reduce,
    ) -> None:
        self.config, self.network = config, network
        self.dtype = dtype
        self._objective = objectives.make_objective(config)
        if config.has_custom_objective:
            check_objective(self._objective, config, network)
        self._replicas = [network]
        self._parameters = _get_trainable_parameters(network)
        heads = network.get_auxiliary_heads().values()
        self._has_reward_bonus = any(head.has_reward_bonus for head in heads)
        decoders = [head for head in heads if head.is_decoder]
        self._decoder_parameters = {x for head in decoders for x in head.parameters()}
        # With `dual_optimiser`, the second optimiser minimises the value loss.
        optimiser_count = 2 if config.dual_optimiser else 1
        hidden_matrices = find_hidden_matrices(network)
        self.optimisers = [
            make_optimiser(config, self._parameters, hidden_matrices)
            for _ in range(optimiser_count)
        ]
        self.updates = 0  # submitted
        self.has_policy_lag = True  # if false, the acting policy is the proximal one
        self._recorded_steps = self.skipped = self.consecutive_skips = 0  # see `record_results`
        self._schedules = Schedules(config, total_steps, network.device)
        self.captured: Callable[[Batch], Sequence[Tensor]] | None = None  # `compute` as a graph
        self._metric_names: list[str] = []
        self._all_reduce_sum = all_reduce_sum
        has_floor = bool(network.spaces.choices) and config.normalise_returns
        self._advantage_floor = config.advantage_floor * has_floor
        network.returns.set_merges_per_sample(config.epochs)

    @property
    def steps(self) -> int:
        """Transitions in the updates whose results have been recorded."""
        return self._recorded_steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self._recorded_steps = steps
        self._schedules.steps.fill_(steps)

    @property
    def lr(self) -> float:
        return self._schedules.get_lr().item()

    @property
    def beta(self) -> float:
        return self._schedules.get_beta().item()

    def update(
        self, batch: Batch, shard_count: int = 1, map_shards: MapFn = map
    ) -> dict[str, float]:
        """Run an update on `batch`, synchronise with the device, and return the metrics."""
        return self.record_results(*self.submit_update(batch, shard_count, map_shards))

    def submit_update(
        self, batch: Batch, shard_count: int = 1, map_shards: MapFn = map
    ) -> Sequence[Tensor]:
        """Queue an update on the device, and return the arguments of `record_results`.

        `map_shards` may process the shards of the batch in parallel. Their gradients are summed
        and applied once, so only batch norm's gradient depends on `shard_count`.
        """
        if self.captured:
            results = self.captured(batch)
        else:
            results = self.compute(batch, shard_count, map_shards, is_capturable=False)
        self.updates += 1
        return results

    def record_results(self, metric_table: Tensor, transition_counts: Tensor) -> dict[str, float]:
        """Advance the host's counters, and return the mean metrics of the accepted steps."""
        counts = transition_counts.tolist()
        batch_count = sum(counts[0])
        self._recorded_steps += batch_count
        rows = compress(metric_table.tolist(), chain(*counts))
        steps = (dict(zip(self._metric_names, row, strict=True)) for row in rows)
        if not (accepted := list(filter(self._record_acceptance, steps))):
            return {}
        metrics = {name: fmean(step[name] for step in accepted) for name in accepted[0]}
        if self.config.target_kl:
            metrics["epochs"] = sum(chain(*counts)) / batch_count
        return metrics

    def compute(
        self,
        batch: Batch,
        shard_count: int = 1,
        map_shards: MapFn = map,
        is_capturable: bool = True,
        iterate_epochs: EpochIterator = iter,
    ) -> Sequence[Tensor]:
        """Run the device's part of an update, which mutates `get_mutated_tensors()`.

        It returns a row of metrics for each optimiser step, and the steps' numbers of valid
        transitions, [epoch, minibatch]. A step that `learn.target_kl` stops has the number 0. If
        `is_capturable`, such steps are computed and masked; otherwise they are omitted.
        `iterate_epochs` may record the epochs after the first as a loop.
        """
        schedules = self._schedules
        self._scheduled = schedules.get_values()
        self._bonus_metrics: dict[str, Tensor] = {}
        if self._has_reward_bonus:
            batch = self._add_reward_bonus(batch)
        if self.config.normalise_returns:
            rewards = objectives.compute_rewards(self.config, batch)
            self._has_reward_scale = self.network.calibrate_rewards(
                rewards, self.config.gamma, self._all_reduce_sum
            )
        if self.config.decoupled_clip and self.has_policy_lag:
            batch = self._add_proximal_log_prob(batch)
        run_step = partial(self._run_optimiser_step, shard_count=shard_count, map_shards=map_shards)
        results = run_epochs(
            self.config, batch, self.updates, run_step, is_capturable, iterate_epochs
        )
        counts = results.transition_count.view(self.config.epochs, -1)
        schedules.steps += counts[0].sum()
        observation = {key: x[:-1] for key, x in batch.rows.observation.items()}
        accepted = results.accepted.any()
        progress = schedules.get_progress().float()
        is_present = None
        if self.network.spaces.agent_names:
            is_present = ~(batch.rows.first & batch.rows.final)[:-1]
        self.network.run_update_hooks(
            UpdateInfo(observation, progress, accepted, self._all_reduce_sum, is_present)
        )
        return results.metrics, counts

    def get_mutated_tensors(self) -> list[Tensor]:
        return [*self.get_tensors(), self._schedules.steps, self._schedules.entropy]

    def get_tensors(self) -> list[Tensor]:
        optimiser_tensors = chain(*(optimiser.get_tensors() for optimiser in self.optimisers))
        return [*self.network.state_dict().values(), *optimiser_tensors]

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "steps": self.steps,
            "updates": self.updates,
            "skipped": self.skipped,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load(saved)
        self.steps, self.updates, self.skipped = state["steps"], state["updates"], state["skipped"]

    @torch.no_grad()
    def _add_reward_bonus(self, batch: Batch) -> Batch:
        """Compute the bonus once, before the epochs reduce the heads' errors on this batch."""
        output = run_forward_pass(self.network, batch.columns(slice(None)), self.dtype).output
        with autocast_to(self.dtype, self.network.device):
            bonuses = self.network.compute_reward_bonuses(output, batch.rows)
        stacked = torch.stack(list(bonuses.values()), dim=-1)
        valid = ~batch.rows.final[:-1].flatten()
        means = Moments.from_samples(stacked.flatten(0, 1), valid, self._all_reduce_sum).mean
        self._bonus_metrics = dict(zip(bonuses, means.float(), strict=True))
        return replace(batch, bonus=stacked.sum(-1))

    @torch.no_grad()
    def _add_proximal_log_prob(self, batch: Batch) -> Batch:
        if self.config.minibatches == 1:  # the first step's forward pass fills it
            return replace(batch, proximal_log_prob=torch.empty_like(batch.rows.log_prob[1:]))
        forward_pass = run_forward_pass(self.network, batch.columns(slice(None)), self.dtype)
        return replace(batch, proximal_log_prob=forward_pass.log_prob)

    def _run_optimiser_step(
        self,
        batch: Batch,
        shard_count: int,
        map_shards: MapFn,
        is_stopped: Tensor | None = None,
        sets_proximal: bool = False,
    ) -> StepResults:
        """`is_stopped` is set in place at `learn.target_kl`; None where that does not apply."""
        config, moments = self.config, self.network.returns
        valid = ~batch.rows.final[:-1]
        column_count = valid.shape[1]
        shard_count = min(shard_count, column_count)
        while len(self._replicas) < shard_count:
            self._replicas.append(create_replica(self.network))
        bounds = pairwise(column_count * i // shard_count for i in range(shard_count + 1))
        shard_slices = [slice(start, stop) for start, stop in bounds]
        inputs = [batch.columns(index) for index in shard_slices]
        forward_shard = partial(run_forward_pass, dtype=self.dtype)
        shards = list(map_shards(forward_shard, self._replicas[:shard_count], inputs))

        with torch.no_grad():
            values = moments.denormalise(torch.cat([shard.output.value for shard in shards], dim=1))
            log_prob = torch.cat([shard.log_prob for shard in shards], dim=1)
            if sets_proximal and batch.proximal_log_prob is not None:
                batch.proximal_log_prob.copy_(log_prob)  # the shards hold views of it
            transitions = objectives.make_transitions(config, batch, values)
            ratio = (log_prob - batch.rows.log_prob[1:]).exp()
            targets = self._objective.targets(transitions, ratio)
            value_errors = targets.returns - transitions.value
            stacked_targets = torch.stack([targets.advantages, targets.returns, value_errors], -1)
            target_moments = Moments.from_samples(
                stacked_targets.flatten(0, 1), valid.flatten(), self._all_reduce_sum
            )
            valid_count = target_moments.size.clamp(min=1)
            if config.normalise_advantages:
                return_std = moments.std
                targets.advantages = objectives.standardise_advantages(
                    targets.advantages,
                    target_moments.select_column(0),
                    self._advantage_floor * return_std,
                    return_std,
                )

        shard_targets = [
            Targets(targets.returns[:, index], targets.advantages[:, index])
            for index in shard_slices
        ]
        compute_shard_gradients = partial(self._compute_shard_gradients, valid_count=valid_count)
        gradients, shard_metrics = zip(
            *map_shards(compute_shard_gradients, shards, shard_targets), strict=True
        )
        by_optimiser = [sum_gradients(by_shard) for by_shard in zip(*gradients, strict=True)]
        metrics = {
            name: reduce(torch.add, (x[name] for x in shard_metrics)) for name in shard_metrics[0]
        }
        metrics["value_mean"] = values[:-1].where(valid, 0).sum() / valid_count
        self._all_reduce_sum([x for x in chain(*by_optimiser, metrics.values()) if x is not None])
        _, return_variance, error_variance = target_moments.variance
        explained_variance = (1 - error_variance / return_variance).float().nan_to_num(0, 0, 0)
        metrics |= {"explained_variance": explained_variance, **self._bonus_metrics}

        count = target_moments.size
        if is_stopped is not None:  # the KL is all-reduced, so all ranks stop at the same step
            is_stopped |= metrics["kl"] > config.target_kl
            count = count * ~is_stopped
        norm = torch.stack([self._clip_gradients(gradients) for gradients in by_optimiser]).norm()
        accepted = norm.isfinite() & (count > 0)
        for optimiser, optimiser_gradients in zip(self.optimisers, by_optimiser, strict=True):
            optimiser.step(optimiser_gradients, self._scheduled.lr, accepted)
        if config.normalise_returns:
            scale, shift = moments.merge(
                target_moments.select_column(1), accepted & self._has_reward_scale
            )
            if config.preserve_values:
                self.network.rescale_value(scale, shift)
        if config.entropy_floor:
            entropy = self._schedules.entropy
            entropy.copy_(metrics["loss/entropy"].double().where(accepted, entropy))
        metrics["grad_norm"] = norm
        self._metric_names = list(metrics)
        return StepResults(torch.stack(list(metrics.values())), count, accepted)

    def _compute_shard_gradients(
        self, shard: ForwardPass, targets: Targets, valid_count: Tensor
    ) -> tuple[list[Gradients], dict[str, Tensor]]:
        """Return the gradients for each optimiser, and the metrics."""
        losses, metrics = compute_losses(
            self.config, self._objective, shard, targets, self._scheduled, valid_count, self.dtype
        )
        parameters = _get_trainable_parameters(shard.network)
        return [compute_gradients(x, parameters, x is not losses[-1]) for x in losses], metrics

    def _record_acceptance(self, step: dict[str, float]) -> bool:
        """Return whether an optimiser step was accepted, and count it if it was skipped."""
        if isfinite(step["grad_norm"]):
            self.consecutive_skips = 0
            return True
        self.skipped += 1
        self.consecutive_skips += 1
        if self.consecutive_skips >= MAX_CONSECUTIVE_SKIPS:
            raise DivergedError(
                f"Learning diverged: {MAX_CONSECUTIVE_SKIPS} consecutive gradients were not finite."
            )
        return False

    def _clip_gradients(self, gradients: Gradients) -> Tensor:
        """Clip decoders separately, so that their gradient norm does not scale the other steps."""
        network_gradients: Gradients = []
        decoder_gradients: Gradients = []
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            if gradient is not None:
                is_decoder = parameter in self._decoder_parameters
                (decoder_gradients if is_decoder else network_gradients).append(gradient)
        norm = clip_gradients(self.config, network_gradients)
        if not decoder_gradients:
            return norm
        return norm.where(clip_gradients(self.config, decoder_gradients).isfinite(), torch.nan)


def _get_trainable_parameters(network: Network) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]
