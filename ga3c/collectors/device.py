"""The device collector: a tensor environment steps on the learner's device, into the rollout.

Collection and learning alternate on one stream, so nothing is locked, queued or copied to the host
in between. On a GPU, the rollouts of a capturable environment are one CUDA graph.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ga3c.acceleration import capture
from ga3c.acceleration.host_copy import HostCopy
from ga3c.acceleration.options import ComputeOptions
from ga3c.acceleration.stopwatch import Stopwatch
from ga3c.collectors.actor import Actor, Decision, get_acting_weights
from ga3c.collectors.base import (
    RolloutStatistics,
    check_host_memory,
    count_batch_rollouts,
)
from ga3c.collectors.counters import Counters, WorkerCounts
from ga3c.collectors.rollout_storage import RolloutStorage, estimate_slot_bytes
from ga3c.collectors.tensor_group import TensorEnvGroup
from ga3c.config import Config, replace_settings
from ga3c.envs.seeding import seed_global_generators
from ga3c.errors import RunError
from ga3c.learn.batch import Batch
from ga3c.learn.learner import DivergedError
from ga3c.model.network import Network
from ga3c.rollout import Rows
from ga3c.system import resources

log = logging.getLogger(__name__)

DIVERGENCE_MESSAGE = "Learning diverged: the policy gives NaN or infinity."


class CollectionReport(NamedTuple):
    """The results of one collection, which the host reads after the device finishes it."""

    check_messages: list[str]
    info_keys: list[str]
    values: HostCopy  # whether each check passed; then each info key's total and count
    stopwatch: Stopwatch


class DeviceCollector:
    """A collection fills the storage: one rollout of every environment, or enough for a batch."""

    def __init__(
        self,
        config: Config,
        compute: ComputeOptions,
        network: Network,
        seed: np.random.SeedSequence,
        local_world_size: int = 1,
    ) -> None:
        self._config, self._compute, self._network = config, compute, network
        runtime = config.runtime
        self._env_count = runtime.envs_per_agent or runtime.envs
        self.batch_rollouts = fit_batch_rollouts(config, self._env_count)
        self.has_policy_lag = self._env_count > self.batch_rollouts
        self._slot_count = max(self._env_count, self.batch_rollouts)
        core_count = max(1, resources.get_core_count() // local_world_size)
        trainers = runtime.trainers or 1
        self.workers = WorkerCounts(agents=0, predictors=1, trainers=trainers)
        # Nothing runs beside this collector, so each kernel may use all the cores.
        uses_cores = compute.is_arithmetic_bound and not (compute.on_gpu or runtime.is_serial)
        self._kernel_thread_count = max(1, core_count // trainers) if uses_cores else 1
        if not compute.on_gpu:
            check_host_memory(self.get_buffer_bytes() * local_world_size)
        env_seed, self._actor_seed = seed.spawn(2)
        self._env_seed = int(env_seed.generate_state(1)[0] % 2**30)
        self._envs: TensorEnvGroup | None = None
        self._env_attributes: dict[str, Any] = {}  # set before the environments exist
        self._graph: capture.Computation | None = None
        self._act: Callable[[Rows[Tensor], Tensor], Decision] = self._act_eagerly
        self._steps: Iterator[None] | None = None  # of the collection in progress
        self._next_slot = self._slot_count
        self._unreleased: deque[CollectionReport | None] = deque()
        self._version = self._collection_count = 0
        self._loaded_version: int | None = None
        self._env_seconds = self._collection_seconds = 0.0
        self._started_at = time.monotonic()

    def apply_to_config(self, config: Config) -> Config:
        runtime = {"collector": "device", "trainers": self.workers.trainers}
        learn = {"batch": self.batch_rollouts * config.learn.rollout}
        return replace_settings(config, runtime=runtime, learn=learn)

    def get_buffer_bytes(self) -> int:
        rollout = self._config.learn.rollout
        return self._slot_count * estimate_slot_bytes(self._network, self._compute, rollout)

    def allocate(self) -> None:
        network, rollout = self._network, self._config.learn.rollout
        self._storage = RolloutStorage(network, self._compute, rollout, self._slot_count)
        starts = range(0, self._slot_count, self._env_count)
        self._blocks = [slice(start, start + self._env_count) for start in starts]
        self._rows = [
            [self._storage.rows[index, block] for index in range(rollout + 1)]
            for block in self._blocks
        ]
        self._state = network.get_initial_states(self._env_count).clone()
        self._version_tensor = torch.zeros((), dtype=torch.int64, device=network.device)
        self._weights = get_acting_weights(network)

    def start_environments(self) -> None:
        spaces, device = self._network.spaces, self._compute.device
        seed_global_generators(self._env_seed)
        self._envs = TensorEnvGroup(self._config.env, spaces, self._env_count, device)
        for name, value in self._env_attributes.items():
            self._envs.set_attribute(name, value)
        self._reset()

    def capture_graphs(self) -> None:
        assert self._envs
        compute = self._compute
        self._actor = Actor(self._network, compute, self._actor_seed)
        if not compute.uses_graphs:
            return
        self._stream = capture.create_stream(compute.device)
        # On a CPU, recording every step takes longer than most runs would gain.
        if self._envs.is_capturable and (compute.on_gpu or self._config.runtime.cpu_graphs):
            rows = self._storage.rows
            self._graph = capture.capture_graph(
                self._collect_all,
                self._reset,
                compute.device,
                self._stream,
                self._actor.generator,
                perturb=lambda: self._reset(self._env_seed + 1),
                get_side_effects=lambda: [rows.reward, rows.log_prob, *rows[-1].iterate_arrays()],
            )
        if not self._graph:
            self._capture_acting()

    def start(self, version: int) -> None:
        torch.set_num_threads(self._kernel_thread_count)
        self._version = version

    def next_batch(self, timeout: float) -> Batch | None:
        report = None
        if self._next_slot == self._slot_count:
            if not (report := self._collect(timeout)):
                return None
            self._next_slot = 0
        self._unreleased.append(report)
        start, self._next_slot = self._next_slot, self._next_slot + self.batch_rollouts
        return self._storage.read_batch(np.arange(start, self._next_slot))

    def publish_weights(self, version: int) -> None:
        self._version = version  # the next collection copies them

    def release_batch(self) -> RolloutStatistics:
        if not (report := self._unreleased.popleft()):
            return RolloutStatistics()
        self._collection_count += 1
        self._collection_seconds += report.stopwatch.get_seconds()
        passed, *totals = (x.tolist() for x in report.values.wait())
        error = None
        if not all(passed):
            message = report.check_messages[passed.index(False)]
            error = (DivergedError if message == DIVERGENCE_MESSAGE else RunError)(message)
        by_key = zip(report.info_keys, totals, strict=True)
        info_totals = {key: (total, int(count)) for key, (total, count) in by_key if count}
        return RolloutStatistics(info_totals=[info_totals], error=error)

    def set_env_attribute(self, name: str, value: Any) -> None:
        if not self._envs:
            self._env_attributes[name] = value
            return
        self._envs.set_attribute(name, value)
        self._graph = None  # a graph replays the old value

    def check_health(self) -> None:
        """There is no worker: `next_batch` raises, or `release_batch` returns, each error."""

    def get_counters(self) -> Counters:
        now, rollout = time.monotonic(), self._config.learn.rollout
        prediction_count = self._collection_count * self._slot_count * rollout
        return Counters(
            time=now,
            predictions=prediction_count,
            prediction_batches=prediction_count // self._env_count,
            kept_steps=prediction_count,
            queued_rollouts=self._slot_count - self._next_slot,
            restarts=0,
            workers=self.workers,
            busy_seconds={
                "agents": self._env_seconds,
                "predictors": self._collection_seconds - self._env_seconds,
                "trainers": now - self._started_at - self._collection_seconds,
            },
        )

    def close(self) -> None:
        if self._envs:
            self._envs.close()

    def _reset(self, seed: int | None = None) -> None:
        assert self._envs
        self._envs.reset(self._rows[-1][-1], self._env_seed if seed is None else seed)
        self._state.copy_(self._network.get_initial_states(self._env_count))

    def _collect(self, timeout: float) -> CollectionReport | None:
        """Begin or continue a collection. A slow one returns None, so that signals are handled."""
        deadline = time.monotonic() + timeout
        if self._steps is None:
            self._stopwatch = Stopwatch(self._compute.device)
            if self._loaded_version != self._version:
                self._actor.load_weights(self._weights)
                self._version_tensor.fill_(self._version)
                self._loaded_version = self._version
            self._steps = iter(()) if self._graph else self._iterate_steps()
        for _ in self._steps:
            if timeout and time.monotonic() > deadline:
                return None
        self._steps = None
        values = self._graph() if self._graph else self._finish_collection()
        self._stopwatch.stop()
        return CollectionReport(*self._report_names, HostCopy(values), self._stopwatch)

    def _collect_all(self) -> list[Tensor]:
        env_seconds = self._env_seconds
        deque(self._iterate_steps(), maxlen=0)
        self._env_seconds = env_seconds  # this only runs to be captured
        return self._finish_collection()

    def _iterate_steps(self) -> Iterator[None]:
        assert self._envs
        storage, previous = self._storage, self._rows[-1][-1]
        for block, rows in zip(self._blocks, self._rows, strict=True):
            capture.copy_tensors(rows[0].iterate_arrays(), previous.iterate_arrays())
            storage.start_states[block] = state = self._state
            storage.rows.version[1:, block] = self._version_tensor
            storage.rows.noise[1:, block].random_(generator=self._actor.generator)
            for index, next_row in enumerate(rows[1:]):
                decision = self._act(rows[index], state)
                next_row.action.copy_(decision.action)
                next_row.log_prob.copy_(decision.log_prob)
                targets = (x[index, block] for x in storage.activations)
                capture.copy_tensors(targets, decision.activations)
                state, started = decision.state, time.perf_counter()
                final_row = self._envs.step(next_row)
                self._env_seconds += time.perf_counter() - started
                if final_row and not self._config.learn.reward_clip:
                    self._bootstrap_truncations(next_row, final_row, state)
                yield
            self._state.copy_(state)
            previous = rows[-1]

    def _bootstrap_truncations(
        self, row: Rows[Tensor], final_row: Rows[Tensor], state: Tensor
    ) -> None:
        """A final observation without a row enters the reward as its discounted value."""
        value = self._actor.estimate_value(final_row[None], state)
        row.reward += (self._config.learn.gamma * value).where(row.first & ~row.terminated, 0)
        row.terminated |= row.first

    def _finish_collection(self) -> list[Tensor]:
        """Returns the values of a `CollectionReport`."""
        assert self._envs
        rows = self._storage.rows
        checks, info_totals = self._envs.take_checks(rows), self._envs.take_info_totals()
        checks[DIVERGENCE_MESSAGE] = rows.log_prob.isfinite().all()
        passed = torch.stack(list(checks.values()))
        # The host reads the checks later. Until then, nothing is learned from invalid rollouts.
        is_invalid = ~passed.all()
        rows.final |= is_invalid
        rows.episode_length.masked_fill_(is_invalid, 0)
        self._report_names = list(checks), list(info_totals)
        return [passed, *info_totals.values()]

    def _act_eagerly(self, row: Rows[Tensor], state: Tensor) -> Decision:
        return self._actor.act(row[None], state)

    def _capture_acting(self) -> None:
        """A graph of the network alone, for an environment that cannot be captured."""
        trial = capture.make_trial_batch(self._network, 1, self._env_count)
        inputs = Batch(trial.rows.map(torch.clone), trial.state.clone())
        input_tensors = [*inputs.rows[0].iterate_arrays(), inputs.state]
        graph = capture.capture_graph(
            lambda: self._actor.act(inputs.rows, inputs.state)[:3],
            lambda: capture.copy_tensors(inputs.get_tensors(), trial.get_tensors()),
            self._compute.device,
            self._stream,
            self._actor.generator,
            perturb=lambda: capture.perturb_rows(inputs.rows),
        )

        def act(row: Rows[Tensor], state: Tensor) -> Decision:
            assert graph
            capture.copy_tensors(input_tensors, [*row.iterate_arrays(), state])
            action, log_prob, next_state = graph()
            return Decision(action, log_prob, next_state, [])

        self._act = act if graph else self._act


def fit_batch_rollouts(config: Config, env_count: int) -> int:
    """The smallest divisor or multiple of `env_count` that satisfies learn.batch and max_lag."""
    requested = count_batch_rollouts(config)
    minimum = max(requested, math.ceil(env_count / (config.learn.max_lag + 1)))
    divisors = (x for x in range(minimum, env_count) if env_count % x == 0)
    fitted = next(divisors, math.ceil(minimum / env_count) * env_count)
    if fitted != requested:
        log.warning(
            "Using learn.batch=%d: the device collector needs a divisor or multiple of the %d "
            "environments' rollouts, within learn.max_lag.",
            fitted * config.learn.rollout,
            env_count,
        )
    return fitted
