"""The oracle against a breadth-first search and a random policy."""

from functools import cache

import numpy as np
import pytest

from ga3c.envs.maze import Mazes
from ga3c.envs.maze.cpu_kernel import move_agents
from ga3c.envs.maze.oracle import oracle_actions
from ga3c.envs.maze.tasks import TASKS


def run_episodes(policy, task, episodes):
    """Each first map and heading, the rewards as [step, episode], and each depth bin's share."""
    mazes, restart = Mazes(range(episodes), task), np.zeros(episodes, bool)
    out = mazes.new_buffers()
    mazes.step(np.zeros(episodes, np.int64), ~restart, out)
    spawns = list(zip(map(mazes.map, range(episodes)), mazes.headings.copy(), strict=True))
    rewards, bins = [], np.zeros(8)
    for _ in range(mazes.episode_steps):
        rewards.append(mazes.step(policy(mazes), restart, out)[0])
        bins += np.bincount(out["depth"].ravel(), minlength=8)
    return spawns, np.array(rewards), bins / bins.sum()


def search_step_count(start, heading, grid):
    """Breadth-first search with the true motion, keeping one pose in each small square."""
    walls = start.walls[None].astype(np.int8) - 1
    visited = np.zeros((*np.multiply(start.walls.T.shape, grid), 24), bool)
    positions, headings = np.array([start.position]), np.array([heading])
    for step in range(1, 200):
        actions = np.tile(np.arange(8), len(headings))
        positions, headings = positions.repeat(8, axis=0), headings.repeat(8)
        move_agents(walls, positions, headings, actions, np.empty((len(actions), 6), np.float32))
        if (np.linalg.norm(positions - start.goal, axis=1) < 0.5).any():
            return step
        keys = np.ravel_multi_index((*(positions * grid).astype(int).T, headings), visited.shape)
        keys, keep = np.unique(keys, return_index=True)
        keep = keep[~visited.flat[keys]]
        visited.flat[keys] = True
        positions, headings = positions[keep], headings[keep]
    raise AssertionError("The search found no path to the goal.")


@cache
def run_oracle(task):
    return run_episodes(oracle_actions, task, 12)


@cache
def run_random_policy(task):
    rng = np.random.default_rng(0)
    return run_episodes(lambda mazes: rng.integers(8, size=len(mazes)), task, 24)


def mark_slow_tasks(*names):
    return [n if n == "static-small" else pytest.param(n, marks=pytest.mark.slow) for n in names]


@pytest.mark.parametrize("task", mark_slow_tasks(*TASKS))
def test_oracle_matches_breadth_first_search(task, grid=10):
    spawns, rewards, _ = run_oracle(task)
    oracle_steps = (rewards == 10).argmax(axis=0) + 1
    assert oracle_steps.sum() <= 1.01 * sum(search_step_count(*spawn, grid) for spawn in spawns)


@pytest.mark.slow
def test_oracle_matches_search_on_finer_grid():
    test_oracle_matches_breadth_first_search("static-small", grid=40)


@pytest.mark.parametrize("task", mark_slow_tasks(*TASKS))
def test_oracle_reaches_goal_at_bounded_intervals(task):
    for rewards in run_oracle(task)[1].T:
        goal_intervals = np.diff(np.flatnonzero(rewards == 10), prepend=0, append=len(rewards))
        assert goal_intervals.max() < (130 if "large" in task else 70)


def test_oracle_replans_for_each_generated_maze():
    mazes = Mazes(range(3), "generated", episode_steps=70, size=[8, 7], new_each_episode=True)
    out = mazes.new_buffers()
    for _ in range(3):
        mazes.step(np.zeros(3, np.int64), np.ones(3, bool), out)
        rewards = [mazes.step(oracle_actions(mazes), np.zeros(3, bool), out)[0] for _ in range(70)]
        assert (np.array(rewards) == 10).any(axis=0).all()


@pytest.mark.parametrize("task", mark_slow_tasks("static-small", "static-large"))
def test_random_policy_scores_under_5_percent_of_oracle(task):
    assert 0 < run_random_policy(task)[1].mean() < 0.05 * run_oracle(task)[1].mean()


@pytest.mark.parametrize("task", mark_slow_tasks("static-small", "static-large", "i-maze"))
def test_depth_bins_each_exceed_2_percent(task):
    assert min(run_oracle(task)[2].min(), run_random_policy(task)[2].min()) > 0.02
