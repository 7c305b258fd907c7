"""Connects agents, queues and predictors, and implements `Collector` with them."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ga3c.acceleration.options import ComputeOptions, set_current_device
from ga3c.collectors.actor import get_acting_weights
from ga3c.collectors.base import RolloutStatistics
from ga3c.collectors.counters import Counters, WorkerCounts
from ga3c.collectors.ga3c.autotune import Tuner
from ga3c.collectors.ga3c.device_transfer import pin_row, unpin_row
from ga3c.collectors.ga3c.lockstep import LockstepPredictionQueue, LockstepSlotPool
from ga3c.collectors.ga3c.predictor import Predictor, SharedState
from ga3c.collectors.ga3c.queues import PredictionQueue, TrainingQueue
from ga3c.collectors.ga3c.slots import SlotPool
from ga3c.collectors.ga3c.supervisor import Supervisor
from ga3c.collectors.ga3c.topology import choose_topology, find_nearest_allowed
from ga3c.collectors.rollout_storage import RolloutStorage, estimate_slot_bytes
from ga3c.config import Config, replace_settings
from ga3c.learn.batch import Batch
from ga3c.model.network import Network
from ga3c.rollout import SharedBufferLayout
from ga3c.system.process import SPAWN
from ga3c.system.threads import LoopThread


@dataclass
class BatchRecord:
    """A batch that is being assembled or learned from."""

    slots: list[np.ndarray] = field(default_factory=list)
    statistics: RolloutStatistics = field(default_factory=RolloutStatistics)
    completed_at: float = 0
    weights: tuple[int, list[Tensor]] | None = None  # its update's version and result


class Ga3cCollector:
    """Constructing one only chooses and checks its sizes."""

    def __init__(
        self,
        config: Config,
        compute: ComputeOptions,
        network: Network,
        seed: np.random.SeedSequence,
        local_world_size: int = 1,
    ) -> None:
        self._config, self._compute, self._network = config, compute, network
        self._slot_bytes = estimate_slot_bytes(network, compute, config.learn.rollout)
        self.topology = choose_topology(
            config, compute, network.spaces, self._slot_bytes, local_world_size
        )
        self._agent_seed, self._predictor_seed = seed.spawn(2)
        self._predictors: list[Predictor] = []
        self._threads: list[LoopThread] = []  # one for each predictor
        self._removed_totals = (0, 0, 0.0)  # of removed predictors: as in `_sum_predictor_totals`
        self._assembling, self._unreleased = BatchRecord(), deque[BatchRecord]()
        self._version = self._dropped_count = 0
        self._trainer_seconds = self._last_release = 0.0
        self._lockstep_pool: LockstepSlotPool | None = None
        self._tuner = None
        if self.topology.adjustable_stages:
            self._tuner = Tuner(self.workers, lambda x: find_nearest_allowed(self.topology, x))
        self._cleanup = ExitStack()

    @property
    def batch_rollouts(self) -> int:
        return self.topology.batch_rollouts

    @property
    def workers(self) -> WorkerCounts:
        return self.topology.workers

    @property
    def has_policy_lag(self) -> bool:
        topology = self.topology
        return topology.scheduled_lag > 0 or topology.max_envs > topology.env_count

    def apply_to_config(self, config: Config) -> Config:
        topology = self.topology
        sizes: dict[str, Any] = {
            "collector": "ga3c",
            "groups": topology.group_count,
            **vars(topology.workers),
        }
        if topology.is_deterministic:  # the result depends on this total, and not on the agents
            sizes |= {"envs": topology.env_count, "envs_per_agent": None}
        elif topology.env_count % topology.agent_count == 0:
            sizes["envs_per_agent"] = topology.env_count // topology.agent_count
        return replace_settings(config, runtime=sizes)

    def get_buffer_bytes(self) -> int:
        return self.topology.max_in_flight * self._slot_bytes

    def allocate(self) -> None:
        topology, network = self.topology, self._network
        layout = SharedBufferLayout(network.spaces, topology.group_capacity, topology.group_count)
        # Unlike named shared memory, this leaves nothing in /dev/shm after a kill.
        memory = SPAWN.RawArray("B", layout.nbytes)
        pool: SlotPool
        if topology.is_deterministic:
            pool = self._lockstep_pool = LockstepSlotPool(topology, self._schedule_weights)
            queue: PredictionQueue = LockstepPredictionQueue(topology.agent_count, pool)
        else:
            pool = SlotPool(topology.slot_count, topology.max_in_flight, topology.batch_rollouts)
            queue = PredictionQueue(topology.group_count, pool)
        self._cleanup.callback(queue.close)
        self._shared = SharedState(
            host_rows=layout.map_rows(memory),
            storage=RolloutStorage(
                network, self._compute, topology.rollout, topology.slot_count + 1
            ),
            states=network.get_initial_states(layout.group_size * layout.group_count + 2).clone(),
            next_cells=np.zeros((topology.group_count, topology.group_capacity), np.int64),
            pool=pool,
            prediction_queue=queue,
            training_queue=TrainingQueue(),
        )
        for row in self._shared.host_rows if self._compute.on_gpu else ():
            if pin_row(row, self._compute.device):
                self._cleanup.callback(unpin_row, row)
        self._weights = get_acting_weights(network)
        is_stateless = not len(network.initial_state())
        self.supervisor = Supervisor(
            self._config, topology, layout, memory, queue, pool, is_stateless, self._agent_seed
        )

    def start_environments(self) -> None:
        self._cleanup.callback(self.supervisor.close)
        self.supervisor.start()

    def capture_graphs(self) -> None:
        self._resize_predictors()

    def start(self, version: int) -> None:
        self._version = version
        for predictor in self._predictors:
            predictor.load_weights(version, self._weights)
        if self._lockstep_pool:
            self._lockstep_pool.add_weights(version, [x.clone() for x in self._weights])
        torch.get_device_module(self._compute.device).synchronize(self._compute.device)
        self._start_predictor_threads()

    def next_batch(self, timeout: float) -> Batch | None:
        if len(self._predictors) != self.workers.predictors:  # here no update changes the weights
            self._resize_predictors()
            self._start_predictor_threads()
        record, deadline = self._assembling, time.monotonic() + timeout
        missing_count = self.batch_rollouts - sum(map(len, record.slots))
        while missing_count:
            remaining = max(0, deadline - time.monotonic())
            wait_seconds = remaining if self.workers.agents else 0
            if rollouts := self._shared.training_queue.take(missing_count, wait_seconds):
                record.statistics.info_totals.append(rollouts.info_totals)
                if self._version - rollouts.first_version > self.topology.max_lag:
                    self._drop_rollouts(rollouts.slots)
                else:
                    record.slots.append(rollouts.slots)
                    missing_count -= len(rollouts.slots)
            elif self.workers.agents or not remaining:
                return None
            else:
                self.supervisor.step_local_worker()
                self._predictors[0].step()
        record.completed_at, self._assembling = time.perf_counter(), BatchRecord()
        self._unreleased.append(record)
        # Whether slots are consecutive depends on timing, and strides can change the rounding.
        allows_views = not self.topology.is_deterministic
        return self._shared.storage.read_batch(np.concatenate(record.slots), allows_views)

    def publish_weights(self, version: int) -> None:
        self._version = version
        if self._compute.on_gpu or self._lockstep_pool:
            # On a GPU the update is only queued. Predictors that waited could not overlap it.
            self._unreleased[-1].weights = version, [x.clone() for x in self._weights]
        else:
            for predictor in self._predictors:
                predictor.load_weights(version, self._weights)

    def release_batch(self) -> RolloutStatistics:
        record, now = self._unreleased.popleft(), time.perf_counter()
        self._trainer_seconds += now - max(record.completed_at, self._last_release)
        self._last_release = now
        self._shared.pool.release_slots(np.concatenate(record.slots))
        if record.weights:
            pool = self._lockstep_pool
            (pool.add_weights if pool else self._schedule_weights)(*record.weights)
        self._shared.prediction_queue.wake_up()
        return record.statistics

    def set_env_attribute(self, name: str, value: Any) -> None:
        self.supervisor.set_env_attribute(name, value)

    def check_health(self) -> None:
        for thread in self._threads:
            thread.raise_error()
        self.supervisor.check_workers()
        if self._tuner and not self._tuner.has_converged:
            self._tune_workers(self._tuner)

    def resize(self, workers: WorkerCounts) -> None:
        """No rollout is lost: a surplus agent finishes its current rollouts before it stops."""
        self.topology = replace(self.topology, workers=workers)
        self._shared.pool.limit = self.topology.max_in_flight
        self._shared.prediction_queue.wake_up()
        self.supervisor.set_topology(self.topology)

    def get_counters(self) -> Counters:
        prediction_count, batch_count, busy_seconds = self._sum_predictor_totals(self._predictors)
        return Counters(
            time=time.monotonic(),
            predictions=prediction_count,
            prediction_batches=batch_count,
            kept_steps=prediction_count - self._dropped_count * self.topology.rollout,
            queued_rollouts=self._shared.training_queue.rollout_count,
            restarts=self.supervisor.restart_count,
            workers=self.workers,
            busy_seconds={
                "agents": self._shared.prediction_queue.agent_seconds,
                "predictors": busy_seconds,
                "trainers": self._trainer_seconds,
            },
        )

    def close(self) -> None:
        self._stop_predictor_threads(0)
        self._cleanup.close()

    def _drop_rollouts(self, slots: np.ndarray) -> None:
        rows, statistics = self._shared.storage.rows, self._assembling.statistics
        statistics.add_episodes(
            *(x[1:, slots].cpu() for x in (rows.episode_return, rows.episode_length))
        )
        statistics.dropped_count += len(slots)
        self._dropped_count += len(slots)
        self._shared.pool.release_slots(slots)
        self._shared.prediction_queue.wake_up()

    def _schedule_weights(self, version: int, snapshot: Sequence[Tensor]) -> None:
        for predictor in self._predictors:
            predictor.schedule_weights(version, snapshot)

    def _tune_workers(self, tuner: Tuner) -> None:
        if not self.supervisor.all_workers_running:
            tuner.restart_window()
            if self.supervisor.has_slow_start and not self._config.runtime.autotune:
                # Another number of agents would have to build the environments again.
                stages = self.topology.adjustable_stages - {"agents"}
                self.topology = replace(self.topology, adjustable_stages=stages)
            return
        tuner.record_counters(self.get_counters())
        if tuner.target_counts != self.workers:
            self.resize(tuner.target_counts)

    def _resize_predictors(self) -> None:
        count, is_first_call = self.workers.predictors, not self._predictors
        self._stop_predictor_threads(count)
        predictors, removed = self._predictors[:count], self._predictors[count:]
        for seed in self._predictor_seed.spawn(count - len(predictors)):
            predictor = Predictor(self._network, self._compute, self.topology, self._shared, seed)
            predictor.load_weights(self._version, self._weights)
            if self._compute.uses_graphs and is_first_call:
                predictor.capture_graphs()
            predictors.append(predictor)
        self._predictors, self._removed_totals = predictors, self._sum_predictor_totals(removed)

    def _start_predictor_threads(self) -> None:
        setup = partial(set_current_device, self._compute.device)
        for predictor in self._predictors[len(self._threads) :] if self.workers.agents else ():
            self._threads.append(LoopThread("predictor", setup, predictor.step))
            self._threads[-1].start()

    def _stop_predictor_threads(self, remaining_count: int) -> None:
        self._threads, stopping = self._threads[:remaining_count], self._threads[remaining_count:]
        for thread in stopping:
            thread.request_stop()
        for thread in stopping:
            self._shared.prediction_queue.wake_up()
            thread.join()

    def _sum_predictor_totals(self, predictors: list[Predictor]) -> tuple[int, int, float]:
        """Predictions, batches and busy seconds, including those of removed predictors."""
        prediction_count, batch_count, busy_seconds = self._removed_totals
        return (
            prediction_count + sum(x.prediction_count for x in predictors),
            batch_count + sum(x.batch_count for x in predictors),
            busy_seconds + sum(x.busy_seconds for x in predictors),
        )
