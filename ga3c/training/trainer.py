"""The trainer: takes batches from a collector and updates the one shared model."""

import gc
import math
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from ga3c.acceleration.capture import capture_update
from ga3c.acceleration.host_copy import HostCopy
from ga3c.acceleration.options import ComputeOptions, set_current_device
from ga3c.collectors.base import Collector
from ga3c.config import Config
from ga3c.config.training import MAX_THREADS
from ga3c.distributed.group import GROUP_STOP_TIMEOUT_SECONDS, SINGLE_PROCESS, ProcessGroup
from ga3c.learn.batch import Batch
from ga3c.learn.learner import Learner
from ga3c.rollout import Rows
from ga3c.system import resources
from ga3c.system.threads import POLL_TIMEOUT_SECONDS, LoopThread
from ga3c.training.progress import Progress, RankStats

SAMPLE_ROLLOUTS = 8
MAX_QUEUED_UPDATES_ON_GPU = 2


class QueuedUpdate(NamedTuple):
    version: int  # of the weights that it updates
    results: HostCopy
    has_partial_sums: bool  # `results` then ends with those of `_sum_partial_episodes`


class Trainer:
    """One update at a time. With several trainer threads, each differentiates a shard of it.

    A GPU always has the next update queued: the host reads each update's results later, from
    copies that were queued behind it.
    """

    def __init__(
        self,
        config: Config,
        compute: ComputeOptions,
        learner: Learner,
        progress: Progress,
        collector: Collector,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.compute, self.learner, self.progress = compute, learner, progress
        self.collector = collector
        self.is_finished = False
        self.signal_number: int | None = None  # of the signal that has stopped any rank
        self.sample_batch: Batch | None = None  # a few recent observations, for TensorBoard
        self._needs_sample = True
        self._config, self._ranks = config, ranks
        self._is_stop_requested = False
        self._has_started = self._is_closed = False
        self._pause_step: float = math.inf
        self._unsent_attributes, self._received_attributes = deque[str](), deque[str]()
        self._queued: deque[QueuedUpdate] = deque()
        # Ranks decide together after every update whether to stop, so they read each at once.
        # In a reproducible run, results must not depend on when they are read.
        is_reproducible = config.runtime.agents == 0 or config.runtime.deterministic
        runs_ahead = compute.on_gpu and ranks.world_size == 1 and not is_reproducible
        self._max_queued = MAX_QUEUED_UPDATES_ON_GPU * runs_ahead
        self._thread: LoopThread | None = None
        self._state_changed = threading.Condition()  # finished, paused or continued
        self._shard_threads = ThreadPoolExecutor(MAX_THREADS, "trainer")  # started on demand
        self._update_lock, self._fairness_lock = threading.Lock(), threading.Lock()

    def apply_to_config(self, config: Config) -> Config:
        """`config` with the automatic choices that are in effect."""
        return self.collector.apply_to_config(self.compute.apply_to_config(config))

    def set_env_attribute(self, name: str, value: Any) -> None:
        """Once training has started, the other ranks receive it with the next update."""
        if self._is_closed:  # a hook of the last report
            return
        self.collector.set_env_attribute(name, value)
        if self._has_started and self._ranks.world_size > 1:
            self._unsent_attributes.append(pickle.dumps((name, value)).hex())

    @property
    def is_paused(self) -> bool:
        return self.learner.steps >= self._pause_step

    def set_pause_step(self, step: float) -> None:
        """No update follows the one that reaches `step`, until a later step is set."""
        with self._state_changed:
            self._pause_step = step
            self._state_changed.notify_all()

    def start(self) -> None:
        """Call `collector.allocate` first."""
        self._has_started = True
        ranks, collector = self._ranks, self.collector
        resources.disable_heap_trimming()
        if ranks.local_world_size > 1 and not self.compute.on_gpu:
            resources.set_cpu_affinity(ranks.local_rank, ranks.local_world_size)
        collector.start_environments()
        self.capture_graphs()
        self.progress.start_clock()
        collector.start(self.learner.updates)
        if collector.workers.agents:
            setup = partial(set_current_device, self.compute.device)
            self._thread = LoopThread("trainer", setup, self.step)
            self._thread.start()

    def capture_graphs(self) -> None:
        if self.compute.uses_graphs:
            gc.collect()  # an earlier run's graphs must not be freed in the middle of a capture
            if self.compute.captures_updates and self._ranks.world_size == 1:
                row_count = self._config.learn.rollout + 1
                capture_update(self.learner, row_count, self.collector.batch_rollouts)
        self.collector.capture_graphs()

    def advance(self, seconds: float) -> None:
        """Train, or let the trainer thread train, for `seconds`. Raises that thread's error."""
        while self._received_attributes:
            attribute = bytes.fromhex(self._received_attributes.popleft())
            self.collector.set_env_attribute(*pickle.loads(attribute))
        if self._thread:
            with self._state_changed:
                self._state_changed.wait_for(self._is_idle, seconds)
            self._thread.raise_error()
            return
        deadline = time.monotonic() + seconds
        while not self._is_idle() and (remaining := deadline - time.monotonic()) > 0:
            self.step(remaining)

    def stop_with_other_ranks(self, on_poll: Callable[[], None]) -> None:
        """Train until all ranks have the stop request; after a signal, only until a timeout."""
        self._is_stop_requested = True
        deadline = time.monotonic() + GROUP_STOP_TIMEOUT_SECONDS
        while self._ranks.world_size > 1 and not self.is_finished:
            self.set_pause_step(math.inf)
            if not self._ranks.get_signal():
                self.collector.check_health()
            elif time.monotonic() > deadline:
                return
            on_poll()
            self.advance(POLL_TIMEOUT_SECONDS)

    @contextmanager
    def lock_updates(self) -> Iterator[None]:
        """Inside the block, the model, the optimisers and the progress are consistent and fixed."""
        with self._acquire_update_lock():
            self._record_updates(0)
            self._needs_sample = True
            yield

    def step(self, timeout: float) -> None:
        """Queue one update, if the collector has a batch within `timeout` seconds."""
        if self.is_paused:
            with self._state_changed:
                self._state_changed.wait_for(
                    lambda: self.is_finished or not self.is_paused, timeout
                )
            return
        # Agents may be waiting for the slots of the queued updates, so those come before waiting.
        is_waiting_for_agents = self._queued and self._thread
        batch = self.collector.next_batch(0 if is_waiting_for_agents else timeout)
        with self._acquire_update_lock():
            if batch is None:
                self._record_updates(max(0, len(self._queued) - 1))
            elif not self.is_finished:
                self._submit_update(batch)
                batch_steps = self.collector.batch_rollouts * self._config.learn.rollout
                max_steps = self.learner.steps + len(self._queued) * batch_steps
                is_near_limit = max_steps >= min(self._config.steps, self._pause_step)
                self._record_updates(0 if is_near_limit else self._max_queued)

    def close(self) -> None:
        self._is_closed = True
        if self._thread:
            self._finish()
        try:
            if self._thread:
                self._thread.join()
            self._record_updates(0)
        finally:
            self.progress.stop_clock()  # the last report must not be later than the last checkpoint
            self.collector.close()
            self._shard_threads.shutdown(cancel_futures=True)

    def _is_idle(self) -> bool:
        return self.is_finished or self.is_paused

    def _finish(self) -> None:
        if self._thread:
            self._thread.request_stop()
        with self._state_changed:
            self.is_finished = True
            self._state_changed.notify_all()

    @contextmanager
    def _acquire_update_lock(self) -> Iterator[None]:
        with self._fairness_lock:  # locks are not fair: this gives a waiting thread the next turn
            self._update_lock.acquire()
        try:
            yield
        finally:
            self._update_lock.release()

    def _submit_update(self, batch: Batch) -> None:
        learner, rows = self.learner, batch.rows
        if self.compute.on_gpu:
            self._ranks.gather(None)  # a wait in NCCL cannot be cancelled, so synchronise first
        if self.compute.needs_contiguous_batches:
            batch = replace(batch, rows=rows.map(torch.Tensor.contiguous))
        if self._needs_sample:
            first_rows = rows[:1, :SAMPLE_ROLLOUTS].map(torch.clone)
            self.sample_batch = Batch(first_rows, batch.state[:SAMPLE_ROLLOUTS].clone())
            self._needs_sample = False
        version, shard_count = learner.updates, self.collector.workers.trainers
        partial_sums = [] if self.progress.recent else [_sum_partial_episodes(rows)]
        results = learner.submit_update(batch, shard_count, self._map_on_threads)
        self.collector.publish_weights(learner.updates)
        episodes = rows.episode_return[1:], rows.episode_length[1:]
        copies = HostCopy([rows.version[1:].sum(), *episodes, *results, *partial_sums])
        self._queued.append(QueuedUpdate(version, copies, bool(partial_sums)))

    def _record_updates(self, remaining_count: int) -> None:
        """Read the results of the oldest queued updates, until `remaining_count` are left."""
        error = None
        while len(self._queued) > remaining_count:
            version, results, has_partial_sums = self._queued.popleft()
            version_sum, episode_returns, episode_lengths, *learner_results = results.wait()
            if has_partial_sums:
                self.progress.add_partial_episodes(*learner_results.pop().tolist())
            statistics = self.collector.release_batch()
            error = error or statistics.error
            statistics.add_episodes(episode_returns, episode_lengths)
            for name, value in self.learner.record_results(*learner_results).items():
                self.progress.add_metric(name, value)
            metrics = [("policy_lag", version - int(version_sum) / episode_lengths.numel(), 1)]
            for totals in statistics.info_totals:
                metrics += [(f"info/{key}", *total) for key, total in totals.items()]
            self._sync_stats(
                RankStats(
                    returns=statistics.returns,
                    lengths=statistics.lengths,
                    metrics=metrics,
                    dropped_count=statistics.dropped_count,
                    seconds=self.progress.seconds,
                    is_stop_requested=self._is_stop_requested,
                    signal_number=self._ranks.get_signal(),
                    env_attributes=[
                        self._unsent_attributes.popleft()
                        for _ in range(len(self._unsent_attributes))
                    ],
                )
            )
            remaining_count *= not error  # the counters must match the weights that get saved
        if error:
            raise error

    def _sync_stats(self, local_stats: RankStats) -> None:
        """With the same statistics and rank 0's clock, every rank makes the same stop decision."""
        progress, steps = self.progress, self.learner.steps
        by_rank = [RankStats(**fields) for fields in self._ranks.gather(vars(local_stats))]
        for stats in by_rank:
            progress.add_stats(stats, steps)
            self.signal_number = self.signal_number or stats.signal_number
        if self._ranks.rank:
            self._received_attributes += by_rank[0].env_attributes
        is_requested = self.signal_number or any(stats.is_stop_requested for stats in by_rank)
        if is_requested or progress.get_stop_reason(steps, by_rank[0].seconds):
            self._finish()
        elif self.is_paused:
            with self._state_changed:
                self._state_changed.notify_all()

    def _map_on_threads(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        first, *others = zip(*columns, strict=True)
        futures = [self._shard_threads.submit(function, *arguments) for arguments in others]
        return [function(*first), *(future.result() for future in futures)]


def _sum_partial_episodes(rows: Rows[torch.Tensor]) -> torch.Tensor:
    """The batch's total reward, and the number of episodes that start in it."""
    reward = rows.reward[1:].masked_fill(rows.final[:-1], 0).sum(dtype=torch.float64)
    return torch.stack([reward, (rows.first[:-1] & ~rows.final[:-1]).sum(dtype=torch.float64)])
