"""Stable-Baselines3's PPO on one workload, until it is stopped: see throughput.py.

Its networks are those of peer_sample_factory.py.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import torch
from peer_envs import BATCH_ENV_CLASSES, make_env
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from torch import nn
from workloads import PeerSettings, PeerWork


class ConvExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 256)
        first, second = nn.Conv2d(space.shape[0], 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())
        feature_count = self.layers(torch.zeros(1, *space.shape)).shape[1]
        self.layers.extend([nn.Linear(feature_count, 256), nn.ReLU()])

    def forward(self, x):
        return self.layers(x)


class VecEnvAdapter(VecEnv):
    def __init__(self, batch, env_count):
        self._batch = batch
        super().__init__(env_count, batch.observation_space, batch.action_space)

    def reset(self):
        return self._batch.reset()

    def step_async(self, actions):
        self._actions = np.asarray(actions, np.int64)

    def step_wait(self):
        return *self._batch.step(self._actions), [{}] * self.num_envs

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


class MetricsWriter(BaseCallback):
    def __init__(self, file):
        super().__init__()
        self._file = file

    def _on_rollout_start(self):
        metrics = {"seconds": time.monotonic(), "step": self.num_timesteps}
        print(json.dumps(metrics), file=self._file, flush=True)

    def _on_step(self):
        return True


def make_model(work, device, settings):
    env_factories = [partial(make_env, work.env)] * settings.envs
    if work.env in BATCH_ENV_CLASSES:
        env = VecEnvAdapter(BATCH_ENV_CLASSES[work.env](settings.envs, 0), settings.envs)
    else:
        env = (
            SubprocVecEnv(env_factories, "fork") if settings.workers else DummyVecEnv(env_factories)
        )
    sizes = {"n_steps": settings.rollout, "batch_size": settings.batch, "n_epochs": work.epochs}
    if work.has_images:
        policy, options = "Cnn", {"features_extractor_class": ConvExtractor, "net_arch": []}
    else:
        is_nested = isinstance(env.observation_space, gymnasium.spaces.Dict)
        policy, options, device = "MultiInput" if is_nested else "Mlp", {}, "cpu"
    if work.core == "none":
        return PPO(f"{policy}Policy", env, policy_kwargs=options, device=device, **sizes)
    options |= {"shared_lstm": work.has_images, "enable_critic_lstm": not work.has_images}
    options["lstm_hidden_size"] = work.core_size
    return RecurrentPPO(f"{policy}LstmPolicy", env, policy_kwargs=options, device=device, **sizes)


if __name__ == "__main__":
    work_json, device, settings_json, metrics_path = sys.argv[1:]
    work, settings = PeerWork(**json.loads(work_json)), PeerSettings(**json.loads(settings_json))
    if settings.threads:
        torch.set_num_threads(settings.threads)
    Path(metrics_path).parent.mkdir(parents=True)
    with Path(metrics_path).open("w") as file:
        make_model(work, device, settings).learn(10**12, MetricsWriter(file))
