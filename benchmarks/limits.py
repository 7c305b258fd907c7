"""Upper bounds on a workload's speed, from the single-core cost of each stage in isolation."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import nn

from ga3c.acceleration.capture import make_trial_batch
from ga3c.acceleration.cpu_kernels import install_cpu_kernels
from ga3c.config import Config
from ga3c.envs.group import EnvGroup
from ga3c.envs.make import read_spaces
from ga3c.learn.defaults import apply_vector_defaults
from ga3c.learn.learner import Learner
from ga3c.model.build import build_network
from ga3c.model.convolution import Conv
from ga3c.model.cores import Lstm
from ga3c.rollout import allocate_rows
from ga3c.system import resources


@dataclass(frozen=True)
class Limits:
    """In steps per second, with all the cores."""

    arithmetic: float  # float32 multiply-adds at the rate of a large matrix product
    stages: float  # stepping, acting and learning, with no overhead between them


def measure_limits(config: Config) -> Limits:
    torch.set_num_threads(1)
    resources.disable_heap_trimming()
    spaces = read_spaces(config.env)
    config = apply_vector_defaults(config, spaces)
    learn, env_count = config.learn, config.runtime.envs
    network = build_network(config.model, spaces)
    install_cpu_kernels(network)
    learner = Learner(learn, network, config.steps)
    batch = make_trial_batch(network, learn.rollout + 1, learn.batch // learn.rollout)
    batch.rows.first[:] = False
    observations, row = make_trial_batch(network, 1, env_count), allocate_rows(spaces, env_count)
    with closing(EnvGroup(config.env, spaces, env_count, np.random.SeedSequence(0))) as group:
        step_seconds = _measure_cpu_seconds(lambda: group.step_into(row)) / env_count
    with torch.inference_mode():
        act_seconds = (
            _measure_cpu_seconds(lambda: network.unroll(observations.rows, None)) / env_count
        )
    learn_seconds = _measure_cpu_seconds(lambda: learner.update(batch)) / learn.batch
    return Limits(
        arithmetic=measure_arithmetic_limit(network, learn.epochs),
        stages=resources.get_core_count() / (step_seconds + act_seconds + learn_seconds),
    )


def measure_arithmetic_limit(network: nn.Module, epochs: int) -> float:
    seconds = _measure_multiply_add_seconds() * _count_multiply_adds(network, epochs)
    return resources.get_core_count() / seconds


@cache
def _measure_multiply_add_seconds() -> float:
    torch.set_num_threads(1)
    matrix = torch.rand(1024, 1024)
    return _measure_cpu_seconds(lambda: matrix @ matrix) / 1024**3


def _count_multiply_adds(network: nn.Module, epochs: int) -> int:
    """Per step. Acting skips the heads. An epoch is three passes, or two for the first layer."""
    total = 0
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear | Conv | Lstm):
            weight_count = sum(p.numel() for p in layer.parameters() if p.ndim > 1)
            position_count = math.prod(layer.output_shape[:2]) if isinstance(layer, Conv) else 1
            passes = epochs * (2 if name.endswith("conv1") else 3) + (not name.startswith("heads"))
            total += weight_count * position_count * passes
    return total


def _measure_cpu_seconds(function: Callable[[], object]) -> float:
    """The mean over calls of `function`, including a simulator's child processes."""
    function(), function()  # warm-up
    call_count, deadline = 0, time.monotonic() + 2
    initial_seconds = resources.get_process_tree_cpu_seconds()
    while time.monotonic() < deadline:
        function()
        call_count += 1
    return (resources.get_process_tree_cpu_seconds() - initial_seconds) / call_count
