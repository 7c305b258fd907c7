"""The workloads' environments for the peers: the same simulators and images, in their fastest form.

This runs in the peers' virtual environment, whose Gymnasium is older than ga3c's.
"""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class MazeBatch:
    """The image only. All mazes are stepped in one compiled call, as ga3c's are."""

    observation_space = Box(0, 255, (3, 84, 84), np.uint8)
    action_space = Discrete(8)

    def __init__(self, env_count, first_seed):
        from ga3c.envs.maze import Mazes

        self._mazes = Mazes(range(first_seed, first_seed + env_count))
        self._buffers = self._mazes.new_buffers()
        self._all_false = np.zeros(env_count, bool)

    def reset(self):
        self._mazes.step(self._all_false.astype(np.int64), ~self._all_false, self._buffers)
        return self._buffers["image"].transpose(0, 3, 1, 2)

    def step(self, actions):
        reward, ended = self._mazes.step(actions, self._all_false, self._buffers)
        if ended.any():  # simultaneously, since only time ends an episode
            self.reset()
        return self._buffers["image"].transpose(0, 3, 1, 2), reward.astype(np.float32), ended


class PongBatch:
    """ALE's own vector interface, as ga3c uses it, but with a thread for each core."""

    observation_space = Box(0, 255, (4, 84, 84), np.uint8)
    action_space = Discrete(6)

    def __init__(self, env_count, first_seed):
        from ale_py import roms
        from ale_py._ale_py import ALEVectorInterface  # only exported under a newer Gymnasium

        self._ale = ALEVectorInterface(
            rom_path=roms.get_rom_path("pong"), num_envs=env_count, repeat_action_probability=0.25
        )
        self._env_ids, self._first_seed = np.arange(env_count), first_seed

    def reset(self):
        return self._ale.reset(self._env_ids, self._env_ids + self._first_seed)[0]

    def step(self, actions):
        self._ale.send(actions, np.ones(len(actions), np.float32))
        observation, reward, terminated, truncated, _ = self._ale.recv()
        return observation, reward.astype(np.float32), terminated | truncated


class DoomScreen(gymnasium.ObservationWrapper):
    observation_space = Box(0, 255, (3, 60, 80), np.uint8)

    def reset(self, **kwargs):
        was_running, result = self.unwrapped.game.is_running(), super().reset(**kwargs)
        pattern = f"ViZDoom*{self.unwrapped.game.get_instance_id()}"
        for path in () if was_running else Path("/dev/shm").glob(pattern):
            path.unlink()  # otherwise a killed peer leaks the file
        return result

    def observation(self, observation):
        return observation["screen"][1::2, 1::2].transpose(2, 0, 1)


class FlattenNestedDict(gymnasium.ObservationWrapper):
    """Neither peer accepts a nested Dict."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Dict(self.observation(env.observation_space))

    def observation(self, observation):
        return {**observation["arm"], "target": observation["target"]}


BATCH_ENV_CLASSES = {"maze": MazeBatch, "pong": PongBatch}


class OneHotMode(gymnasium.ObservationWrapper):
    """Sample Factory accepts no Discrete part."""

    def __init__(self, env):
        super().__init__(FlattenNestedDict(env))
        self._rows = np.eye(self.env.observation_space["mode"].n, dtype=np.float32)
        mode_space = Box(0, 1, self._rows.shape[1:])
        self.observation_space = Dict({**self.env.observation_space, "mode": mode_space})

    def observation(self, observation):
        return observation | {"mode": self._rows[observation["mode"]]}


class ChannelsFirst(gymnasium.ObservationWrapper):
    observation_space = Box(0, 255, (3, 84, 84), np.uint8)

    def observation(self, observation):
        return observation.transpose(2, 0, 1)


def make_env(workload):
    if workload.startswith("matrix-"):
        _, observation, action = workload.split("-")
        env = _make_unchecked("matrix_envs:Matrix-v0", observation=observation, action=action)
        wrappers = {"image": ChannelsFirst, "nested": OneHotMode}
        return wrappers[observation](env) if observation in wrappers else env
    if workload == "vizdoom":
        env_id = "vizdoom.gymnasium_wrapper:VizdoomBasic-v1"
        return DoomScreen(_make_unchecked(env_id, frame_skip=4, screen_resolution="RES_160X120"))
    return (
        FlattenNestedDict(_make_unchecked("slow_env:Slow-v0"))
        if workload == "slow"
        else _make_unchecked("CartPole-v1")
    )


def _make_unchecked(env_id, **kwargs):
    return gymnasium.make(env_id, disable_env_checker=True, **kwargs)
