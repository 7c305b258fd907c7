"""What the trainer needs of a collector."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from ga3c.collectors.counters import Counters, WorkerCounts
from ga3c.config import Config
from ga3c.envs.episode_tracker import InfoTotals
from ga3c.errors import RunError, UsageError
from ga3c.learn.batch import Batch
from ga3c.system import resources


@dataclass
class RolloutStatistics:
    """Collector statistics that its batches do not contain."""

    dropped_count: int = 0  # rollouts older than learn.max_lag
    returns: list[float] = field(default_factory=list)  # of episodes that ended in those
    lengths: list[int] = field(default_factory=list)
    info_totals: list[InfoTotals] = field(default_factory=list)
    error: RunError | None = None  # the batch was invalid, and nothing was learned from it

    def add_episodes(self, episode_returns: Tensor, episode_lengths: Tensor) -> None:
        """The arguments are rows 1 to T on the host. Row 0 is row T of the previous rollout."""
        lengths = episode_lengths.numpy()
        has_ended = lengths > 0
        self.returns += episode_returns.numpy()[has_ended].tolist()
        self.lengths += lengths[has_ended].tolist()


class Collector(Protocol):
    """Steps environments with recent weights, and yields batches of rollouts on the device.

    The trainer calls `allocate`, `start_environments`, `capture_graphs` and `start`; and then, for
    each batch, `next_batch`, `publish_weights` and `release_batch`. On a GPU it may take the next
    batch before it releases the previous one.
    """

    @property
    def batch_rollouts(self) -> int:
        """The number of columns in every batch."""

    @property
    def workers(self) -> WorkerCounts:
        """With no agents, all the work happens inside `next_batch`, on the main thread."""

    @property
    def has_policy_lag(self) -> bool:
        """Whether a batch may hold actions that earlier weights chose."""

    def apply_to_config(self, config: Config) -> Config:
        """`config` with the sizes that are in effect."""

    def get_buffer_bytes(self) -> int: ...

    def allocate(self) -> None:
        """Allocate the buffers. Until then, a collector has only chosen and checked its sizes."""

    def start_environments(self) -> None: ...

    def capture_graphs(self) -> None:
        """Build the actors and capture their graphs. No other thread uses the device yet."""

    def start(self, version: int) -> None:
        """Begin to act with the network's weights, which have had `version` updates."""

    def next_batch(self, timeout: float) -> Batch | None:
        """None if no batch is complete within about `timeout` seconds."""

    def publish_weights(self, version: int) -> None:
        """Act with the weights that result from the update that has just been queued."""

    def release_batch(self) -> RolloutStatistics:
        """The update from the oldest unreleased batch has finished on the device."""

    def set_env_attribute(self, name: str, value: Any) -> None:
        """Set it in every current and future environment. On the main thread, after `allocate`."""

    def check_health(self) -> None:
        """Replace failed workers, or raise the error that ends the run. On the main thread."""

    def get_counters(self) -> Counters: ...

    def close(self) -> None: ...


def count_batch_rollouts(config: Config) -> int:
    return math.ceil(config.learn.batch / config.learn.rollout)


def check_host_memory(required_bytes: int) -> None:
    if required_bytes > (total_bytes := resources.get_memory_limit_bytes()) / 2:
        raise UsageError(
            f"The rollout buffers would take {required_bytes / 1e9:,.1f} GB, and the limit is half "
            f"of this machine's {total_bytes / 1e9:,.1f} GB. Lower learn.batch, learn.rollout or "
            "the number of environments."
        )
