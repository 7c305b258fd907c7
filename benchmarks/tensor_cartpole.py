"""CartPole as a tensor environment, with the dynamics of Barto, Sutton and Anderson (1983)."""

import math

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

GRAVITY, POLE_MASS, TOTAL_MASS, HALF_LENGTH, FORCE, STEP_SECONDS = 9.8, 0.1, 1.1, 0.5, 10, 0.02
MAX_POSITION, MAX_ANGLE, MAX_STEPS = 2.4, math.radians(12), 500


class TensorCartPole(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "capturable": True}  # noqa: RUF012
    single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, num_envs, device="cpu"):
        self.num_envs = num_envs
        self._state = torch.zeros(num_envs, 4, device=device)
        self._steps = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self._has_ended = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, *, seed=None, options=None):
        generator = torch.Generator(self._state.device).manual_seed(seed or 0)
        self._state.uniform_(-0.05, 0.05, generator=generator)
        self._steps.zero_()
        self._has_ended.zero_()
        return self._state, {}

    def step(self, actions):
        _, speed, angle, angular_speed = self._state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        force = (2 * actions - 1) * FORCE + POLE_MASS * HALF_LENGTH * angular_speed.square() * sin
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cos.square())
        angular_acceleration = (GRAVITY * sin - cos * force / TOTAL_MASS) / inertia
        acceleration = (force - POLE_MASS * HALF_LENGTH * angular_acceleration * cos) / TOTAL_MASS
        rates = torch.stack([speed, acceleration, angular_speed, angular_acceleration], dim=1)
        initial = torch.empty_like(self._state).uniform_(-0.05, 0.05)
        moved = self._state + STEP_SECONDS * rates
        self._state.copy_(initial.where(self._has_ended[:, None], moved))
        self._steps.add_(1).masked_fill_(self._has_ended, 0)
        reward = (~self._has_ended).float()
        terminated = (self._state[:, 0].abs() > MAX_POSITION) | (
            self._state[:, 2].abs() > MAX_ANGLE
        )
        truncated = self._steps >= MAX_STEPS
        self._has_ended.copy_(terminated | truncated)
        return self._state, reward, terminated, truncated, {}


gymnasium.register("TensorCartPole-v0", vector_entry_point=TensorCartPole)
