"""The rules of an episode, and the contract of `Mazes.step`."""

import zlib

import numpy as np
import pytest

from ga3c.envs.maze import Mazes

TURN_LEFT, FORWARD, BACK = 0, 4, 5


def start_mazes(seeds, **options):
    mazes = Mazes(seeds, **options)
    out = mazes.new_buffers()
    mazes.step(np.zeros(len(mazes), np.int64), np.ones(len(mazes), bool), out)
    return mazes, out


def step_maze(mazes, out, action, restart=False):
    reward, truncated = mazes.step(np.array([action]), np.array([restart]), out)
    return reward[0], truncated[0]


def set_pose(mazes, x, y, heading):
    mazes.positions[0], mazes.headings[0] = (x, y), heading


@pytest.mark.parametrize(
    ("x", "y", "heading", "expected_reward"), [(2.8, 1.5, 0, 1), (9.5, 2.8, 6, 2)]
)
def test_step_rewards_fruit_once_per_episode(x, y, heading, expected_reward):
    mazes, out = start_mazes([0])
    for _ in range(2):
        set_pose(mazes, x, y, heading)
        assert [step_maze(mazes, out, a)[0] for a in (FORWARD, BACK, FORWARD)] == [
            expected_reward,
            0,
            0,
        ]
        step_maze(mazes, out, 0, restart=True)


def test_step_rewards_goal_and_respawns_agent():
    mazes, out = start_mazes([0])
    cells, headings = set(), set()
    for _ in range(500):
        set_pose(mazes, 7.5, 7.8, 6)
        assert step_maze(mazes, out, FORWARD) == (10, False)
        assert not out["velocity"].any()
        assert abs(out["position"] % 1 - 0.5).max() <= 0.3
        cells.add(tuple(out["position"][0, ::-1].astype(int)))
        headings.add(mazes.headings[0])
    empty = (mazes.walls[0] < 0) & (mazes.task.layout.items == 0)
    assert cells == {tuple(cell) for cell in np.argwhere(empty)}
    assert headings == set(range(24))


@pytest.mark.parametrize(("episode_steps", "length"), [(None, 900), (3, 3)])
def test_step_truncates_at_episode_steps(episode_steps, length):
    mazes, out = start_mazes([0], episode_steps=episode_steps)
    for _ in range(2):
        truncations = [step_maze(mazes, out, TURN_LEFT)[1] for _ in range(length)]
        assert truncations == [False] * (length - 1) + [True]
        assert step_maze(mazes, out, 0, restart=True) == (0, False)


@pytest.mark.parametrize("action", [FORWARD, -1, 99])
def test_restart_ignores_action(action):
    (mazes, out), (reference, reference_out) = start_mazes([0]), start_mazes([0])
    set_pose(mazes, 7.5, 7.99, 6)  # about to reach the goal
    assert step_maze(mazes, out, action, restart=True) == (0, False)
    step_maze(reference, reference_out, 0, restart=True)
    assert not out["velocity"].any()
    np.testing.assert_equal(out, reference_out)


def test_episode_is_independent_of_batch():
    rng = np.random.default_rng(0)
    (mazes, out), (single, single_out) = start_mazes([5, 6, 7]), start_mazes([6])
    for _ in range(500):
        actions, restart = rng.integers(8, size=3), rng.random(3) < 0.02
        reward, truncated = mazes.step(actions, restart, out)
        assert step_maze(single, single_out, actions[1], restart[1]) == (reward[1], truncated[1])
        for key in out:
            assert (out[key][1] == single_out[key][0]).all()


def test_static_small_matches_released_checksum():
    """Scores are only comparable while this holds. A changed task needs a new version."""
    mazes, out = start_mazes(range(8))
    checksum, score, brightness, depth = 0, 0.0, 0.0, 0.0
    for actions in (np.random.default_rng(0).random((900, 8)) * 8).astype(np.int64):
        reward, _ = mazes.step(actions, np.zeros(8, bool), out)
        record = np.column_stack([reward, mazes.positions * 1000]).round().astype("<i4")
        checksum = zlib.crc32(record.tobytes(), checksum)
        score += reward.sum()
        brightness += out["image"].mean() / 900
        depth += out["depth"].mean() / 900
    assert (checksum, score) == (566290579, 51)
    assert (brightness, depth) == pytest.approx((123.856, 2.252), abs=0.002)


def test_step_writes_only_inside_buffers():
    mazes, expected = start_mazes([0, 1])
    for fill_value in (0, 255):
        allocations = {
            key: np.full((3, *a.shape), fill_value, a.dtype) for key, a in expected.items()
        }
        out = {key: allocation[1] for key, allocation in allocations.items()}
        Mazes([0, 1]).step(np.zeros(len(mazes), np.int64), np.ones(len(mazes), bool), out)
        np.testing.assert_equal(out, expected)
        assert all((allocation[[0, 2]] == fill_value).all() for allocation in allocations.values())


@pytest.mark.parametrize(
    ("actions", "restart", "message"),
    [
        ([0, 8], [False, False], r"in 0\.\.7"),
        ([-1, 0], [False, False], r"in 0\.\.7"),
        ([0.0, 1.0], [False, False], "actions must be integers"),
        ([0], [False, False], r"actions must be integers of shape \(2,\)"),
        ([0, 0], [0, 1], "restart must be bool"),
        ([0, 0], [True], r"restart must be bool of shape \(2,\)"),
    ],
)
def test_step_rejects_invalid_arguments_without_side_effects(actions, restart, message):
    mazes, out = start_mazes([0, 1])
    headings = mazes.headings.copy()
    with pytest.raises(ValueError, match=message):
        mazes.step(np.array(actions), np.array(restart), out)
    assert (mazes.headings == headings).all()


@pytest.mark.parametrize("key", ["image", "velocity", "depth", "position"])
@pytest.mark.parametrize(
    "invalidate",
    [
        lambda buffer: buffer[:1],
        lambda buffer: buffer.astype(np.float64),
        lambda buffer: buffer[::-1],
        lambda buffer: np.frombuffer(buffer.tobytes(), buffer.dtype).reshape(buffer.shape),
        None,
    ],
    ids=["short", "type", "strided", "read-only", "missing"],
)
def test_step_rejects_invalid_buffer(key, invalidate):
    mazes, out = start_mazes([0, 1])
    buffer = out.pop(key)
    if invalidate:
        out[key] = invalidate(buffer)
    with pytest.raises(ValueError, match=f"'{key}'"):
        mazes.step(np.zeros(2, np.int64), np.zeros(2, bool), out)


def test_first_step_requires_restart_of_every_maze():
    mazes = Mazes([0, 1])
    with pytest.raises(ValueError, match="first step"):
        mazes.step(np.zeros(2, np.int64), np.array([True, False]), mazes.new_buffers())


def test_constructor_rejects_empty_batch_and_episode():
    with pytest.raises(ValueError, match="at least one seed"):
        Mazes([])
    with pytest.raises(ValueError, match="episode_steps"):
        Mazes([0], episode_steps=0)
