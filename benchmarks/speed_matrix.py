"""Steps per second with default settings, by observation space, core and action space.

Each combination is timed in training with each collector, and in evaluation. The environments'
cost is negligible. The device collector gets a tensor environment with the same spaces.

The peers get ga3c's environment count, rollout length, minibatch size, epochs and layer sizes, in
one process. They use Adam and no normalisation. A core that they lack is replaced by the nearest
single layer. Run it on an idle machine. The first run installs the peers in benchmarks/.peers.
"""

import argparse
import itertools
import sys
import time
from functools import cache

import torch
from limits import measure_arithmetic_limit
from matrix_envs import ACTION_SPACES, OBSERVATION_SPACES
from throughput import PEERS, build_peer_command, install_peers
from timing import build_train_command, format_row, format_table, measure_speed
from workloads import PeerSettings, PeerWork

from ga3c.config import Config, load_config
from ga3c.envs.make import read_spaces
from ga3c.evaluation.runner import evaluate
from ga3c.learn.defaults import apply_vector_defaults
from ga3c.model.build import build_network
from ga3c.model.cores import CORES
from ga3c.model.network_vp import NetworkVP
from ga3c.policy import Policy

COLLECTOR_SETTINGS = {
    "ga3c": ["env.id=matrix_envs:Matrix-v0", "runtime.collector=ga3c"],
    "device": ["env.id=matrix_tensor_envs:TensorMatrix-v0", "env.vector=true"],
}
PEER_CORES = {"none": "none", "lstm": "lstm", "dual_lstm": "lstm", "gru": "gru", "min_gru": "gru"}
HEADINGS = ["Observation", "Core", "Action", "GA3C", "Device", "Evaluation"]
PEER_HEADINGS = ["Sample Factory", "Stable-Baselines3", "GA3C ÷ faster peer"]
EVALUATION_EPISODES = 16


def measure_rate(command: list, seconds: float) -> float:
    """0 for a run that fails."""
    try:
        return measure_speed(command, seconds).steps_per_second
    except SystemExit as error:
        print(error, file=sys.stderr)
        return 0


@cache
def measure_peer_rate(peer: str, work: PeerWork, settings: PeerSettings, seconds: float) -> float:
    if peer == "stable_baselines" and work.core == "gru":
        return 0
    return measure_rate(build_peer_command(peer, work, "cpu", settings), seconds)


def measure_evaluation_rate(config: Config, network: NetworkVP) -> float:
    torch.set_num_threads(1)
    policy = Policy(network)
    evaluate(policy, config.env, EVALUATION_EPISODES, seed=0, max_steps=1)  # warm-up
    start_time = time.monotonic()
    result = evaluate(policy, config.env, EVALUATION_EPISODES, seed=0, max_steps=None)
    return sum(result.lengths) / (time.monotonic() - start_time)


def measure_peer_rates(config: Config, network: NetworkVP, seconds: float) -> list[float]:
    learn, kwargs, has_images = config.learn, config.env.kwargs, network.has_image_input
    work = PeerWork(
        f"matrix-{kwargs['observation']}-{kwargs['action']}",
        learn.epochs,
        has_images,
        PEER_CORES[config.model.core],
        network.trunk.core.output_size,
    )
    minibatch_size, threads = learn.batch // learn.minibatches, 0 if has_images else 1
    settings = PeerSettings(config.runtime.envs, learn.rollout, 0, threads, minibatch_size)
    return [measure_peer_rate(peer, work, settings, seconds) for peer in PEERS]


def measure_row(settings: list[str], options: argparse.Namespace) -> list[str]:
    config = load_config(None, [*COLLECTOR_SETTINGS["ga3c"], *settings])
    config = apply_vector_defaults(config, spaces := read_spaces(config.env))
    network = build_network(config.model, spaces)
    commands = (build_train_command(*x, *settings) for x in COLLECTOR_SETTINGS.values())
    rates = [measure_rate(command, options.seconds) for command in commands]
    rates.append(measure_evaluation_rate(config, network))
    ratios = [f"{rates[0] / measure_arithmetic_limit(network, config.learn.epochs):.0%}"]
    if not options.alone:
        rates += (peer_rates := measure_peer_rates(config, network, options.seconds))
        ratios.insert(0, f"{rates[0] / max(peer_rates):.2f}" if any(peer_rates) else "-")
    return [*(f"{rate:,.0f}" if rate else "-" for rate in rates), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for every run")
    axes = {"observations": OBSERVATION_SPACES, "cores": CORES, "actions": ACTION_SPACES}
    for name, choices in axes.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--seconds", type=float, default=5, help="timed, in each training run")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    options = parser.parse_intermixed_args()

    if not options.alone:
        install_peers()
    headings = [*HEADINGS, *PEER_HEADINGS * (not options.alone), "GA3C ÷ arithmetic limit"]
    print(format_table(headings), flush=True)
    combinations = itertools.product(options.observations, options.cores, options.actions)
    for observation, core, action in combinations:
        settings = [f"env.kwargs.observation={observation}", f"env.kwargs.action={action}"]
        cells = measure_row([*settings, f"model.core={core}", *options.overrides], options)
        print(format_row([observation, core, action, *cells]), flush=True)


if __name__ == "__main__":
    main()
