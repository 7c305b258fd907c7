"""Training steps per second and memory of ga3c, Sample Factory and Stable-Baselines3.

All run the same epochs over batches of 512, and no peer's network is larger than ga3c's. Each
candidate setting of each peer is timed once, and the fastest then alternates with ga3c. Run it on
an idle Linux machine. The first run installs the peers in benchmarks/.peers.
"""

import argparse
import json
import subprocess
import venv
from statistics import median

from latencies import print_latencies
from limits import measure_limits
from timing import (
    BENCHMARKS_DIRECTORY,
    METRICS_PATH,
    Speed,
    build_train_command,
    format_table,
    measure_speed,
)
from workloads import PeerSettings, PeerWork, Workload, get_workloads

from ga3c.config import load_config, split_arguments
from ga3c.system import resources

PEER_PACKAGES = [
    *("sample-factory==2.1.1", "sb3-contrib==2.9.2", "torch==2.13.0"),
    *("ale-py==0.12.1", "numba", "vizdoom==1.3.3"),
]
PEERS = ("sample_factory", "stable_baselines")
PEER_DIRECTORY = BENCHMARKS_DIRECTORY / ".peers"
PEER_PYTHON = PEER_DIRECTORY / "bin" / "python"


def install_peers() -> None:
    """Sample Factory needs numpy < 2 and gymnasium < 1, so the peers have their own environment."""
    marker = PEER_DIRECTORY / "installed"
    if not marker.exists():
        venv.create(PEER_DIRECTORY, with_pip=True)
        subprocess.run([PEER_PYTHON, "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
        marker.touch()


def build_peer_command(peer: str, work: PeerWork, device: str, settings: PeerSettings) -> list:
    script = BENCHMARKS_DIRECTORY / f"peer_{peer}.py"
    work_json, settings_json = json.dumps(vars(work)), json.dumps(vars(settings))
    return [PEER_PYTHON, script, work_json, device, settings_json, METRICS_PATH]


def measure_and_print_speed(label: str, command: list, seconds: float) -> Speed:
    speed = measure_speed(command, seconds)
    print(
        f"  {label:96}{speed.steps_per_second:9,.0f} steps/s {speed.memory_gigabytes:6.2f} GB",
        flush=True,
    )
    return speed


def compare_trainers(name: str, workload: Workload, options: argparse.Namespace) -> list[str]:
    """Return the workload's table row."""
    print(name)
    arguments = [*workload.build_ga3c_arguments(), f"device={options.device}", *options.overrides]
    commands = {"ga3c": build_train_command(*arguments)}
    speeds: dict[str, list[Speed]] = {"ga3c": []}
    for peer in () if options.alone else PEERS:
        trials = []
        for settings in getattr(workload, peer):
            command = build_peer_command(peer, workload.work, options.device, settings)
            speed = measure_and_print_speed(f"{peer}, {settings}", command, options.seconds)
            trials.append((speed, command))
        best_speed, commands[peer] = max(trials, key=lambda trial: trial[0].steps_per_second)
        speeds[peer] = [best_speed]  # it counts as the first round
    for peer in sorted(commands.keys() & PEERS, key=lambda x: speeds[x][0].steps_per_second)[:-1]:
        del commands[peer]
    for round_index in range(options.rounds):
        for trainer, command in commands.items():
            if len(speeds[trainer]) == round_index:
                speeds[trainer].append(measure_and_print_speed(trainer, command, options.seconds))

    rates = {trainer: median(x.steps_per_second for x in runs) for trainer, runs in speeds.items()}
    cells = [
        f"{rates[trainer]:,.0f} ({median(x.memory_gigabytes for x in speeds[trainer]):.1f} GB)"
        if trainer in rates
        else "-"
        for trainer in ("ga3c", *PEERS)
    ]
    ga3c_rate = rates.pop("ga3c")
    cells.append(f"{ga3c_rate / max(rates.values()):.2f}×" if rates else "-")
    if options.device != "cpu":
        return [name, *cells, "-", "-"]
    limits = measure_limits(load_config(*split_arguments(arguments)))
    return [name, *cells, *(f"{ga3c_rate / x:.0%} of {x:,.0f}" for x in vars(limits).values())]


def main() -> None:
    workloads = get_workloads(resources.get_core_count())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for ga3c")
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="timed, in each run")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    options = parser.parse_args()

    if not options.alone:
        install_peers()
    headings = ["Workload", "ga3c", "Sample Factory", "Stable-Baselines3", "Ratio"]
    rows = [compare_trainers(name, workloads[name], options) for name in options.workloads]
    print(format_table([*headings, "Arithmetic limit", "Limit of the parts"], rows))
    print_latencies(options.device)


if __name__ == "__main__":
    main()
