"""The numbers of workers and the sizes of their buffers, chosen from the config and the machine."""

import logging
import math
from dataclasses import dataclass, replace

from ga3c.acceleration.options import ComputeOptions
from ga3c.collectors.base import check_host_memory, count_batch_rollouts
from ga3c.collectors.counters import WorkerCounts
from ga3c.config import Config, RuntimeConfig
from ga3c.config.training import MAX_AGENTS, MAX_THREADS
from ga3c.envs.make import supports_maze_kernel
from ga3c.errors import UsageError
from ga3c.spaces import Spaces
from ga3c.system import resources

log = logging.getLogger(__name__)

FILES_PER_AGENT, BASE_FILE_COUNT = 6, 64
MIN_ROLLOUTS_PER_TRAINER = 4
MAX_PREDICTION_GRAPHS = 4
CORES_RESERVED_FOR_GPU = 2  # for the threads that launch its work


@dataclass(frozen=True)
class Topology:
    """Environments are numbered, and each agent has a range. Groups take the numbers in turn.

    Sizes count columns. A multi-agent environment has `columns_per_env` of them, in one block.
    """

    workers: WorkerCounts  # 0 agents: one, in the main process
    adjustable_stages: frozenset[str]  # those whose worker counts may change during the run
    envs_per_agent: int | None  # None: `max_envs` is divided among the agents
    max_envs: int
    group_count: int
    rollout: int
    batch_rollouts: int
    max_lag: int  # above which rollouts are dropped
    overlaps_updates: bool
    prediction_batch: int
    host_bytes_per_slot: int
    is_deterministic: bool
    columns_per_env: int

    @property
    def agent_count(self) -> int:
        return max(1, self.workers.agents)

    @property
    def env_count(self) -> int:
        return self.agent_count * self.envs_per_agent if self.envs_per_agent else self.max_envs

    @property
    def group_capacity(self) -> int:
        return self._divide_columns(self.max_envs, self.group_count)

    @property
    def max_block_size(self) -> int:
        return self._divide_columns(self.env_count, self.agent_count * self.group_count)

    @property
    def min_lag(self) -> int:
        """The lag that lets all environments step together."""
        envs, batch = self.env_count, self.batch_rollouts
        # A round starts at most `batch - gcd` rollouts into a batch.
        return (batch - math.gcd(envs, batch) + envs - 1) // batch

    @property
    def scheduled_lag(self) -> int:
        """Agents wait rather than begin a rollout that would exceed this lag."""
        return self.max_lag if self.overlaps_updates else min(self.min_lag, self.max_lag)

    @property
    def max_in_flight(self) -> int:
        """Rollouts that have been begun and not yet learned from."""
        envs, batch = self.env_count, self.batch_rollouts
        if self.is_deterministic:
            return envs + max(envs, batch) + batch
        # A block may begin while all environments act, one batch is being learned and one is ready.
        return min(
            envs + 2 * batch + self.max_block_size - 1,
            envs * (1 + math.ceil(2 * batch / envs)),
            (self.scheduled_lag + 1) * batch,
        )

    @property
    def slot_count(self) -> int:
        """Enough for any worker counts that the run may adjust to."""
        if "agents" not in self.adjustable_stages:
            return max(self.max_in_flight, self.batch_rollouts + self.max_block_size)
        largest_block = self.max_block_size if self.envs_per_agent else self.group_capacity
        return self.max_envs + 2 * self.batch_rollouts + largest_block

    @property
    def prediction_sizes(self) -> list[int]:
        """The batch sizes that get a graph, ascending. The last holds any batch."""
        halvings = range(1 if self.is_deterministic else MAX_PREDICTION_GRAPHS)
        sizes = {math.ceil(self.group_capacity / 2**halving) for halving in halvings}
        is_fixed = "agents" not in self.adjustable_stages
        return sorted(size for size in sizes if size >= self.max_block_size * is_fixed)

    def count_required_updates(self, round_index: int) -> int:
        """Under runtime.deterministic, the updates that precede a round of one rollout per env."""
        envs, batch = self.env_count, self.batch_rollouts
        collected = round_index * envs
        # One round, or one batch if that is larger, is learned while this round is collected.
        overlapped = (collected - max(envs, batch)) // batch
        within_lag = (collected + envs - 1) // batch - self.scheduled_lag
        return max(0, overlapped, within_lag)

    def get_columns(self, agent_index: int) -> dict[int, slice]:
        """The agent's columns in each group in which it has any."""
        width = self.columns_per_env
        instance_count = self.env_count // width
        ends = [i * instance_count // self.agent_count for i in (agent_index, agent_index + 1)]
        columns = {
            group: slice(*(width * len(range(group, end, self.group_count)) for end in ends))
            for group in range(self.group_count)
        }
        return {group: x for group, x in columns.items() if x.stop > x.start}

    def _divide_columns(self, column_count: int, part_count: int) -> int:
        """The size of the largest part, when no environment is split."""
        return math.ceil(column_count / (self.columns_per_env * part_count)) * self.columns_per_env


def choose_topology(
    config: Config,
    compute: ComputeOptions,
    spaces: Spaces,
    slot_bytes: int,
    local_world_size: int = 1,
) -> Topology:
    """The topology of one rank."""
    runtime, learn = config.runtime, config.learn
    core_count = max(1, resources.get_core_count() // local_world_size)
    batch_rollouts, agents = count_batch_rollouts(config), runtime.agents
    width = spaces.columns_per_env
    instance_count = math.ceil(runtime.envs / width)
    envs_per_agent = runtime.envs_per_agent and math.ceil(runtime.envs_per_agent / width) * width
    if agents is None:
        agents = core_count
        if compute.on_gpu:
            agents = max(core_count - CORES_RESERVED_FOR_GPU, min(core_count, 2))
        elif supports_maze_kernel(config.env):  # one agent feeds many cores of learning
            agents = core_count // 4
        agents = max(1, min(agents, instance_count * width // (envs_per_agent or max(2, width))))
    if runtime.deterministic:
        if envs_per_agent:
            instance_count, envs_per_agent = envs_per_agent * max(1, agents) // width, None
        # Environments that share a vector or a generator depend on their neighbours.
        is_indivisible = spaces.autoreset_mode is not None or spaces.uses_global_random
        agents = min(agents, 1 if is_indivisible else instance_count)
    predictors = (runtime.predictors or 1) if agents else 1
    trainers = _choose_trainer_count(config, compute, batch_rollouts, core_count)
    adjustable_stages = _find_adjustable_stages(runtime, compute)
    if envs_per_agent:
        max_envs = env_count = envs_per_agent * max(1, agents)
        if "agents" in adjustable_stages:
            # Each agent adds environments, and so lag. Near its bound, rollouts would be dropped.
            max_envs = max(max_envs, learn.max_lag // 2 * batch_rollouts // width * width)
    else:
        max_envs = env_count = max(instance_count, agents) * width
    # With two groups, one steps while the other waits for actions. Without a core for that, they
    # only halve the prediction batches.
    has_spare_cores = agents and core_count >= agents + predictors + trainers
    group_count = runtime.groups or (2 if has_spare_cores and not runtime.deterministic else 1)
    topology = Topology(
        workers=WorkerCounts(agents, predictors, trainers),
        adjustable_stages=adjustable_stages,
        envs_per_agent=envs_per_agent,
        max_envs=max_envs,
        group_count=min(group_count, math.ceil(env_count / width / max(1, agents))),
        rollout=learn.rollout,
        batch_rollouts=batch_rollouts,
        max_lag=learn.max_lag,
        overlaps_updates=runtime.overlap,
        prediction_batch=runtime.prediction_batch,
        host_bytes_per_slot=0 if compute.on_gpu else slot_bytes,
        is_deterministic=runtime.deterministic,
        columns_per_env=width,
    )
    if runtime.deterministic:
        _check_lockstep(topology, runtime)
    check_resources(topology, local_world_size)
    if topology.max_block_size > (within_lag := (learn.max_lag + 1) * batch_rollouts):
        log.warning(
            "%d environments step together, and only %d of their rollouts can be learned from "
            "within learn.max_lag. The rest are dropped: raise it, learn.batch or runtime.agents.",
            topology.max_block_size,
            within_lag,
        )
    return topology


def find_nearest_allowed(topology: Topology, target: WorkerCounts) -> WorkerCounts:
    """The counts nearest to `target` that the settings and the machine allow."""
    current = topology.workers
    counts = vars(current) | {stage: getattr(target, stage) for stage in topology.adjustable_stages}
    max_agents = min(
        current.agents + resources.estimate_worker_capacity(),
        topology.max_envs // (topology.envs_per_agent or topology.columns_per_env),
        MAX_AGENTS,
    )
    agents = min(counts.pop("agents"), max_agents)
    if agents != current.agents and not topology.envs_per_agent:
        # More agents than this would not shorten the slowest one's step.
        instance_count = topology.max_envs // topology.columns_per_env
        agents = math.ceil(instance_count / math.ceil(instance_count / agents))
    nearest = WorkerCounts(agents, **{stage: min(x, MAX_THREADS) for stage, x in counts.items()})
    try:
        check_resources(replace(topology, workers=nearest))
    except UsageError:
        return current
    return nearest


def check_resources(topology: Topology, local_world_size: int = 1) -> None:
    slots_in_use = max(topology.max_in_flight, topology.max_block_size)
    check_host_memory(slots_in_use * topology.host_bytes_per_slot * local_world_size)
    file_count = BASE_FILE_COUNT + FILES_PER_AGENT * topology.agent_count
    if (limit := resources.raise_open_file_limit(file_count)) < file_count:
        raise UsageError(
            f"{topology.agent_count} agents need {file_count} open files, and the limit is "
            f"{limit}. Raise `ulimit -n`, or lower runtime.agents."
        )


def _check_lockstep(topology: Topology, runtime: RuntimeConfig) -> None:
    conflicts = {
        "predictors": (runtime.predictors or 1) > 1,
        "groups": runtime.groups == 2,
        "autotune": runtime.autotune,
    }
    if key := next((key for key, conflict in conflicts.items() if conflict), None):
        raise UsageError(f"runtime.deterministic=true does not allow runtime.{key}: remove it.")
    envs, min_lag = topology.env_count, topology.min_lag
    if min_lag > topology.max_lag:
        raise UsageError(
            f"runtime.deterministic=true with {envs} environments needs learn.max_lag={min_lag} "
            "or more, or a learn.batch that is a multiple of runtime.envs × learn.rollout."
        )


def _choose_trainer_count(
    config: Config, compute: ComputeOptions, batch_rollouts: int, core_count: int
) -> int:
    if config.runtime.is_serial:
        return 1
    if config.runtime.trainers:
        return config.runtime.trainers
    shard_count = batch_rollouts // config.learn.minibatches // MIN_ROLLOUTS_PER_TRAINER
    benefits_from_threads = compute.is_large_network and not compute.on_gpu
    return max(1, min(core_count, shard_count)) if benefits_from_threads else 1


def _find_adjustable_stages(runtime: RuntimeConfig, compute: ComputeOptions) -> frozenset[str]:
    if runtime.autotune is False or runtime.agents == 0 or runtime.deterministic:
        return frozenset()
    is_set = {
        "agents": runtime.agents or runtime.envs_per_agent,
        "predictors": runtime.predictors,
        "trainers": runtime.trainers,
    }
    # A new predictor's graphs cannot be captured while the others are running.
    can_add_threads = (compute.is_large_network or runtime.autotune) and not compute.on_gpu
    stages = is_set if can_add_threads else ["agents"]
    return frozenset(stage for stage in stages if runtime.autotune or not is_set[stage])
