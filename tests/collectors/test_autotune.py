from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import psutil
import pytest
from cli import wait_until
from training import add_batch_callback, make_test_config, start_trainer

from ga3c.collectors.counters import WorkerCounts
from ga3c.collectors.ga3c.autotune import SLICES_PER_WINDOW, ThroughputWindow, search_worker_counts
from ga3c.collectors.ga3c.topology import find_nearest_allowed
from ga3c.config import EnvConfig
from ga3c.envs.make import read_spaces
from ga3c.training.run import Run

LARGE = "model.embedders.observation.dense=[512, 512]"


def run_search(speed, start, noise=0.0, seed=0):
    """The worker counts that were measured, given the true `speed(workers)` and busy stages."""
    random, measured = np.random.default_rng(seed), []
    search = search_worker_counts(start, lambda workers: replace(workers, trainers=1))
    workers = next(search)
    with pytest.raises(StopIteration):
        for _ in range(200):
            measured.append(workers)
            rates = speed(workers) * random.normal(1, noise, SLICES_PER_WINDOW)
            busy = dict.fromkeys(vars(workers), 1.0)
            workers = search.send(ThroughputWindow(rates.tolist(), busy, load=0.1))
    return measured


def compute_speed(workers):
    """Best with 40 agents and one predictor."""
    return min(workers.agents, 40) * 0.999**workers.agents * 0.8**workers.predictors


@pytest.mark.parametrize("seed", range(10))
def test_search_converges_near_optimum_under_noise(seed):
    measured = run_search(compute_speed, WorkerCounts(1, 1, 1), noise=0.05, seed=seed)
    assert compute_speed(measured[-1]) > 0.9 * compute_speed(WorkerCounts(40, 1, 1))
    assert len(measured) < 30


def test_search_reverts_slower_worker_counts():
    best = WorkerCounts(40, 1, 1)
    measured = run_search(compute_speed, best)
    assert len(set(measured)) > 2 and measured[-1] == best
    assert all(best in neighbours for neighbours in pairwise(measured))


def test_search_keeps_worker_counts_under_measurement_noise():
    start = WorkerCounts(4, 1, 1)
    ends = [run_search(lambda _: 100, start, noise=0.2, seed=seed)[-1] for seed in range(50)]
    assert ends.count(start) > 35


def build_run(*settings):
    env = EnvConfig(id="counting_envs:Counting-v0")
    config = make_test_config("device=cpu", "runtime.envs=32", *settings).model_copy(
        update={"env": env}
    )
    return Run(config, read_spaces(env))


@pytest.mark.parametrize(
    ("settings", "expected", "envs"),
    [
        ([], WorkerCounts(8, 1, 1), 32),
        ([LARGE], WorkerCounts(8, 2, 3), 32),
        ([LARGE, "runtime.agents=1", "runtime.trainers=1"], WorkerCounts(1, 2, 1), 32),
        (["runtime.agents=1", "runtime.autotune=true"], WorkerCounts(8, 2, 3), 32),
        (
            ["runtime.agents=1", "runtime.envs_per_agent=64", "runtime.autotune=true"],
            WorkerCounts(4, 2, 3),
            256,
        ),
        (["runtime.agents=1", "runtime.autotune=false"], WorkerCounts(1, 1, 1), 32),
    ],
)
def test_nearest_allowed_counts_change_only_unset_settings(settings, expected, envs):
    topology = build_run(*settings).trainer.collector.topology
    resized = replace(topology, workers=find_nearest_allowed(topology, WorkerCounts(8, 2, 3)))
    assert (resized.workers, resized.env_count) == (expected, envs)


@pytest.mark.parametrize(("envs", "agents", "groups"), [(32, 12, 2), (7, 7, 1), (5, 3, 2)])
def test_agents_partition_columns_of_each_group(envs, agents, groups):
    sizes = f"runtime={{envs: {envs}, agents: {agents}, groups: {groups}}}"
    topology = build_run(sizes).trainer.collector.topology
    by_agent = [topology.get_columns(index) for index in range(agents)]
    cells = [
        (g, c) for x in by_agent for g, span in x.items() for c in range(span.start, span.stop)
    ]
    assert all(by_agent)
    assert sorted(cells) == sorted((index % groups, index // groups) for index in range(envs))


@pytest.mark.parametrize(
    "sizes", ["runtime.envs=6", pytest.param("runtime.envs_per_agent=2", marks=pytest.mark.slow)]
)
def test_resize_loses_no_rollout(sizes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["learn.rollout=4", "learn.batch=32", "learn.epochs=1", "learn.max_lag=1000"]
    run = build_run(*settings, "runtime.agents=1", "runtime.autotune=true", "steps=1000M", sizes)
    learner, learned = run.learner, []
    add_batch_callback(learner, lambda x: learned.append(x.rows.observation["observation"].clone()))
    with start_trainer(run) as trainer:
        collector, supervisor = trainer.collector, trainer.collector.supervisor
        for workers in (WorkerCounts(3, 2, 2), WorkerCounts(2, 1, 1)):
            wait_until(lambda since=learner.updates: learner.updates > since + 5)
            collector.resize(workers)
            wait_until(lambda: supervisor.check_workers() or supervisor.all_workers_running)
            assert collector.get_counters().workers == workers
        wait_until(lambda since=learner.updates: learner.updates > since + 10)
        trainer.advance(0)
        assert supervisor.restart_count == 0
        children = psutil.Process().children()
        assert sum("spawn_main" in " ".join(child.cmdline()) for child in children) == 2
        steps_when_closed = {int(x.name): int(x.read_text()) for x in tmp_path.iterdir()}

    assert {batch.shape for batch in learned} == {(4 + 1, 8, 2)}
    steps = Counter(int(name) for batch in learned for name in batch[:-1, :, 0].flatten())
    assert steps_when_closed and steps_when_closed.items() <= steps.items()
