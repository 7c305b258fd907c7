"""What each alternative execution path saves: CPU time per step with it disabled ÷ enabled.

Each variant is a serial trainer (`runtime.agents=0`) in this process, with `learn.lr=0`. Rounds are
interleaved, and the table gives medians. A simulator's own process, as in ViZDoom, is not counted.
The sparse layer needs trained weights to take effect:

    python benchmarks/ablation.py maze --checkpoint checkpoints/maze-full-1/best.pt
"""

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from timing import format_table
from workloads import get_workloads

from ga3c.acceleration.cpu_kernels import REPLACEMENTS
from ga3c.config import Config, load_config
from ga3c.envs.make import read_spaces
from ga3c.model.build import build_network
from ga3c.storage import checkpoints
from ga3c.training.builder import build_trainer
from ga3c.training.trainer import Trainer

BASE_SETTINGS = [
    *("device=cpu", "steps=1000M", "learn.lr=0", "learn.lr_end=0"),
    *("runtime.agents=0", "runtime.cpu_graphs=true"),
]
# By field of `ComputeOptions`, the setting that disables it.
DISABLING_SETTINGS = {
    "uses_graphs": "runtime.cpu_graphs=false",
    "reuses_convolutions": "learn.reuse_convolutions=false",
    "acts_in_int8": "runtime.int8_acting=false",
}
MIN_STEPS_PER_ROUND = 1024


def parse_config(arguments: Sequence[str]) -> Config:
    preset = None if "=" in arguments[0] else arguments[0]
    return load_config(preset, [x for x in arguments if x != preset])


def start_trainer(config: Config, checkpoint_path: Path | None, stack: ExitStack) -> Trainer:
    torch.manual_seed(0)
    spaces = read_spaces(config.env)
    if checkpoint_path:
        network = checkpoints.read(checkpoint_path).restore_network(config, spaces)
    else:
        network = build_network(config.model, spaces)
    trainer = build_trainer(config, network, np.random.SeedSequence(0))
    trainer.collector.allocate()
    stack.enter_context(closing(trainer)).start()
    return trainer


def start_variants(
    arguments: Sequence[str], checkpoint_path: Path | None, stack: ExitStack
) -> dict[str, Trainer]:
    """Start the baseline, and one trainer without each path that the baseline uses."""

    def start_variant(*settings: str) -> Trainer:
        return start_trainer(parse_config([*arguments, *settings]), checkpoint_path, stack)

    baseline = start_variant()
    trainers = {"nothing": baseline}
    settings = [x for field, x in DISABLING_SETTINGS.items() if getattr(baseline.compute, field)]
    if baseline.compute.dtype != torch.float32:
        settings.append("runtime.precision=float32")
    trainers |= {setting: start_variant(setting) for setting in settings}
    module_types = {type(module) for module in baseline.learner.network.modules()}
    for plain_class, kernel_class in dict(REPLACEMENTS).items():
        if kernel_class in module_types:
            with patch.dict(REPLACEMENTS, {plain_class: plain_class}):
                trainers[kernel_class.__name__] = start_variant()
    return trainers


def measure_cpu_seconds_per_step(trainer: Trainer, update_count: int) -> float:
    learner = trainer.learner
    start_steps, start_updates, start_time = learner.steps, learner.updates, time.process_time()
    while learner.updates < start_updates + update_count:
        trainer.step(timeout=1)
    return (time.process_time() - start_time) / (learner.steps - start_steps)


def main() -> None:
    workloads = get_workloads(1)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["maze", "pong", "vizdoom", "cartpole"])
    parser.add_argument("settings", nargs="*", help="key=value, for every variant")
    parser.add_argument("--checkpoint", type=Path, help="default: untrained weights")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    torch.set_num_threads(1)
    workload = workloads[options.workload]
    arguments = [*workload.build_ga3c_arguments(), *BASE_SETTINGS, *options.settings]
    config = parse_config(arguments)
    # A round covers a rollout of every environment, so that it includes acting time.
    round_steps = max(MIN_STEPS_PER_ROUND, config.runtime.envs * config.learn.rollout)
    update_count = max(1, round_steps // config.learn.batch)
    with ExitStack() as stack:
        trainers = start_variants(arguments, options.checkpoint, stack)
        _warm_up, *rounds = (
            {name: measure_cpu_seconds_per_step(x, update_count) for name, x in trainers.items()}
            for _ in range(1 + options.rounds)
        )
    rows = []
    for name in trainers:
        microseconds = 1e6 * median(x[name] for x in rounds)
        ratio = median(x[name] / x["nothing"] for x in rounds)
        rows.append((name, f"{microseconds:.0f}", f"{ratio:.2f}"))
    print(format_table(["Disabled", "CPU µs per step", "Disabled ÷ enabled"], rows))


if __name__ == "__main__":
    main()
