"""ga3c, and Stable-Baselines3's PPO through SuperSuit, on simple_spread with one shared policy.

By default it compares the final policies' scores at equal steps. Each finished run is saved in
--results and never repeated, so the same command resumes. --speed compares steps per second, in
about 90 s on an idle machine. A step is one agent's decision. It needs the package mpe2, and the
first run installs the peer in benchmarks/.peers-suite.
The peer shares its environment with suite.py, so it needs the same packages.
"""

import argparse
import json
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import numpy as np
from mpe2 import simple_spread_v4
from suite import install_peer
from suite_report import write_json
from timing import (
    BENCHMARKS_DIRECTORY,
    GA3C_COMMAND,
    build_train_command,
    exit_with_check_results,
    format_table,
    measure_speed,
    read_output,
    start_process,
    temporary_directory,
)

from ga3c.system.resources import get_core_count

# PettingZoo's SB3 tutorial for vector observations (Waterworld) uses these with 8 environments.
TUTORIAL_PPO = {"learning_rate": 1e-3, "batch_size": 256}
# By label: the environment count and PPO's keyword arguments.
PEERS = {"sb3-defaults": (1, {}), "sb3-tutorial": (8, TUTORIAL_PPO)}
# The tutorial's update size from more environments, which makes acting cheaper.
SPEED_PEERS = PEERS | {"sb3-wide": (32, TUTORIAL_PPO | {"n_steps": 512})}
AGENT_COUNT, DEFAULT_PEER_ROLLOUT = 3, 2048
TUTORIAL_UPDATE_STEPS = 8 * AGENT_COUNT * DEFAULT_PEER_ROLLOUT
EVALUATION_EPISODES, SPEED_SECONDS, ENV_TRIAL_EPISODES = 200, 12, 200
MIN_SPEED_RATIO = 2


def install_multi_agent_peer() -> Path:
    python = install_peer()
    pins = [f"{name}=={version(name)}" for name in ("pettingzoo", "mpe2", "psutil")]
    subprocess.run([python, "-m", "pip", "install", "-q", "supersuit==3.11.0", *pins], check=True)
    return python


def run_to_end(command: list, directory: Path) -> str:
    """Return the last line of its output."""
    with start_process(list(map(str, command)), directory) as process:
        if process.wait():
            sys.exit(f"{read_output(directory)[-3000:]}\nFailed: {command}")
    return read_output(directory).splitlines()[-1]


def run_peer(python: Path, label: str, **arguments: int) -> dict:
    env_count, ppo = SPEED_PEERS[label]
    command = [python, BENCHMARKS_DIRECTORY / "peer_multi_agent.py", f"--ppo={json.dumps(ppo)}"]
    command += [f"--{name}={value}" for name, value in (arguments | {"envs": env_count}).items()]
    with temporary_directory() as directory:
        return json.loads(run_to_end(command, directory))


def run_ga3c(settings: list[str]) -> dict:
    with temporary_directory() as directory:
        run_to_end([*GA3C_COMMAND, "train", *settings, "name=benchmark"], directory)
        command = [*GA3C_COMMAND, "eval", "benchmark", "--json", "--episodes", EVALUATION_EPISODES]
        result = json.loads(run_to_end(command, directory))
    return {"steps": result["step"], "score": result["return_mean"]}


def get_score(label: str, seed: int, python: Path | None, options: argparse.Namespace) -> float:
    """From the saved result, or else from a new run."""
    path = options.results / f"{label}-seed{seed}.json"
    settings = [f"seed={seed}", f"steps={options.steps}"]
    if label not in PEERS:
        settings = [options.config, *settings, *options.overrides]
    if not path.exists():
        if python and label in PEERS:
            budget = {"steps": options.steps, "episodes": EVALUATION_EPISODES}
            result = run_peer(python, label, seed=seed, processes=1, **budget)
        else:
            result = run_ga3c(settings)
        write_json(path, result | {"settings": settings})
        print(f"{path}: {result}", file=sys.stderr, flush=True)
    result = json.loads(path.read_text())
    if result["settings"] != settings:
        sys.exit(f"{path} has the settings {result['settings']}. Use another --results.")
    return result["score"]


def compare_scores(options: argparse.Namespace) -> dict[str, bool]:
    python = install_multi_agent_peer() if PEERS.keys() & options.trainers else None
    scores = {
        label: [get_score(label, seed, python, options) for seed in options.seeds]
        for label in options.trainers
    }
    rows = [(label, *(f"{x:.2f}" for x in (*row, fmean(row)))) for label, row in scores.items()]
    print(f"Mean return of an agent in {EVALUATION_EPISODES} episodes, at {options.steps:,} steps")
    print(format_table(["trainer", *(f"seed {seed}" for seed in options.seeds), "mean"], rows))
    own_scores = scores.pop("ga3c", None)
    return {
        f"ga3c's mean is above that of {label}": fmean(own_scores) > fmean(row)
        for label, row in scores.items()
        if own_scores
    }


def measure_env_cpu_seconds() -> float:
    """For each step, under random actions and with no trainer."""
    env, random, step_count = simple_spread_v4.parallel_env(), np.random.default_rng(0), 0
    actions = iter(random.integers(5, size=100 * AGENT_COUNT * ENV_TRIAL_EPISODES))
    start = time.process_time()
    for _ in range(ENV_TRIAL_EPISODES):
        env.reset()
        while env.agents:
            step_count += len(env.agents)
            env.step({agent: next(actions) for agent in env.agents})
    return (time.process_time() - start) / step_count


def compare_speeds(options: argparse.Namespace) -> dict[str, bool]:
    python, peer_speeds = install_multi_agent_peer(), {}
    speed = measure_speed(build_train_command(options.config, *options.overrides), SPEED_SECONDS)
    for label, (env_count, _) in SPEED_PEERS.items():
        for process_count in sorted({1, min(env_count, get_core_count())}):
            # The peer rounds the steps up to one whole collection and update.
            result = run_peer(python, label, seed=0, steps=1, episodes=0, processes=process_count)
            peer_speeds[f"{label}, num_cpus={process_count}"] = (
                result["steps"] / result["seconds"],
                result["cpu_seconds"] / result["steps"],
            )
    speeds = {"ga3c": (speed.steps_per_second, speed.cpu_seconds_per_step)} | peer_speeds
    rows = [(label, f"{rate:,.0f}", f"{cpu * 1e6:.0f}") for label, (rate, cpu) in speeds.items()]
    rows.append(("the environment alone", "", f"{measure_env_cpu_seconds() * 1e6:.0f}"))
    print(format_table(["trainer", "steps/s", "CPU µs/step"], rows))
    ratio = speed.steps_per_second / max(rate for rate, _ in peer_speeds.values())
    description = f"ga3c has {ratio:.2f}× the fastest peer's speed (target: {MIN_SPEED_RATIO}×)"
    return {description: ratio >= MIN_SPEED_RATIO}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for ga3c")
    parser.add_argument("--config", default="simple-spread", help="a preset or an absolute path")
    parser.add_argument("--speed", action="store_true", help="compare only the speeds")
    trainers = ["ga3c", *PEERS]
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=trainers)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=2 * TUTORIAL_UPDATE_STEPS)
    parser.add_argument(
        "--results", type=Path, default=Path("logs/multi_agent"), help="a directory"
    )
    options = parser.parse_intermixed_args()
    exit_with_check_results(compare_speeds(options) if options.speed else compare_scores(options))


if __name__ == "__main__":
    main()
