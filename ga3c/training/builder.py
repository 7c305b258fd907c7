"""Builds one rank's trainer from its config."""

import math

import numpy as np
import torch

from ga3c.acceleration.cpu_kernels import install_cpu_kernels
from ga3c.acceleration.options import choose_compute_options, set_current_device
from ga3c.collectors.selection import create_collector
from ga3c.config import Config, replace_settings
from ga3c.distributed.group import SINGLE_PROCESS, ProcessGroup
from ga3c.errors import UsageError
from ga3c.learn.learner import Learner
from ga3c.model.network import Network
from ga3c.training.progress import Progress
from ga3c.training.trainer import Trainer


def build_trainer(
    config: Config,
    network: Network,
    seed: np.random.SeedSequence,
    ranks: ProcessGroup = SINGLE_PROCESS,
) -> Trainer:
    """Move `network` to the device. No buffer is allocated, and no environment is built."""
    compute = choose_compute_options(config, network)
    set_current_device(compute.device)
    network.to(compute.device)
    if compute.on_gpu and config.runtime.deterministic:
        torch.backends.cudnn.deterministic = True
    if not compute.on_gpu:
        install_cpu_kernels(network)
    collector = create_collector(config, compute, network, seed, ranks.local_world_size)
    learner = Learner(config.learn, network, config.steps, compute.dtype, ranks.all_reduce_sum)
    learner.has_policy_lag = collector.has_policy_lag
    progress = Progress(config.steps, config.stop, config.log.window)
    return Trainer(config, compute, learner, progress, collector, ranks)


def get_rank_config(config: Config, ranks: ProcessGroup) -> Config:
    """Divide `learn.batch` and `runtime.envs` among the ranks, and give each its own GPU."""
    if ranks.world_size == 1:
        return config
    device = config.device
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        device, gpu_count = f"cuda:{ranks.local_rank}", torch.cuda.device_count()
    else:
        gpu_count = 1 if device.startswith("cuda") else ranks.local_world_size
    if ranks.local_world_size > gpu_count:
        raise UsageError(
            f"Each of the {ranks.local_world_size} ranks here needs its own GPU, and "
            f"device={config.device} gives them {gpu_count}. Lower --nproc-per-node, or set "
            "device=cpu."
        )
    return replace_settings(
        config,
        device=device,
        learn={"batch": math.ceil(config.learn.batch / ranks.world_size)},
        runtime={"envs": math.ceil(config.runtime.envs / ranks.world_size), "autotune": False},
    )
