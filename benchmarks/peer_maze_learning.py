"""Sample Factory in the small maze, with the image and the velocity: see peer_time_to_score.py.

Arguments: the metrics file to write, then Sample Factory's flags.
"""

import sys
from statistics import fmean

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from peer_envs import MazeBatch
from peer_sample_factory import build_flags, run_training
from sample_factory.envs.env_utils import register_env
from workloads import PeerSettings, get_workloads

from ga3c.envs.maze import Mazes

SCORE_WINDOW = 100
LEARNING_FLAGS = "--value_bootstrap=True --encoder_mlp_layers 16"
scores = []


class StaggeredMazes(gymnasium.Env):
    """As in ga3c, the first episodes are truncated at random to desynchronise later ones."""

    observation_space = Dict(obs=MazeBatch.observation_space, velocity=Box(-1, 1, (6,)))
    action_space = MazeBatch.action_space

    def __init__(self, name, cfg, env_config, render_mode=None):
        self.num_agents = count = cfg.envs_per_instance
        self._mazes = Mazes(range(cfg.seed * count, (cfg.seed + 1) * count))
        self._buffers = self._mazes.new_buffers()
        self._steps_to_truncation = np.random.default_rng(cfg.seed).integers(
            1, self._mazes.episode_steps, count
        )
        self._ended, self._returns = np.ones(count, bool), np.zeros(count)

    def reset(self, **_):
        return self.step(np.zeros(self.num_agents))[::4]

    def step(self, actions):
        reward, ended = self._mazes.step(np.asarray(actions, np.int64), self._ended, self._buffers)
        self._returns = self._returns * ~self._ended + reward
        scores.extend(self._returns[ended])
        self._steps_to_truncation -= 1
        self._ended = ended | (self._steps_to_truncation == 0)
        image, velocity = self._buffers["image"].transpose(0, 3, 1, 2), self._buffers["velocity"]
        terminated, infos = np.zeros_like(ended), [{}] * self.num_agents
        return (
            {"obs": image, "velocity": velocity},
            reward.astype("f4"),
            terminated,
            self._ended,
            infos,
        )


def get_score_metrics():
    return {"episodes": len(scores), "return_mean": fmean(scores[-SCORE_WINDOW:] or [0])}


if __name__ == "__main__":
    metrics_path, *extra_flags = sys.argv[1:]
    register_env("maze", StaggeredMazes)
    run_training(
        [
            *build_flags(get_workloads(1)["maze"].work, "cpu", PeerSettings(64, 32)),
            *LEARNING_FLAGS.split(),
            *extra_flags,
        ],
        metrics_path,
        get_score_metrics,
    )
