"""This checkout's speed against an earlier revision's, in alternating runs on an idle machine.

The `free` workload measures the GA3C collector's overhead: 16 agents, a no-op environment and a
linear network. `maze-device` compares this checkout's device collector with the revision's maze.
"""

import argparse
import subprocess
from pathlib import Path
from statistics import median

from timing import (
    REPOSITORY_ROOT,
    Speed,
    build_train_command,
    format_row,
    format_table,
    measure_speed,
    temporary_directory,
)
from workloads import PLAIN_VECTOR_SETTINGS, get_workloads

from ga3c.system import resources

NOOP_SETTINGS = [
    *("env.id=noop_env:Noop-v0", "runtime.agents=16", "learn.epochs=1", "learn.batch=4096"),
    *("model.embedders.observation.scheme=empty", "model.separate_value=false"),
    *("runtime.envs=32", "learn.rollout=32", "learn.minibatches=1", *PLAIN_VECTOR_SETTINGS),
]


def get_workload_settings() -> dict[str, list[str]]:
    workloads = get_workloads(resources.get_core_count())
    settings = {name: workload.build_ga3c_arguments() for name, workload in workloads.items()}
    return settings | {"maze-device": settings["maze"], "free": NOOP_SETTINGS}


def get_leaf_key(setting: str) -> str:
    return setting.partition("=")[0].rpartition(".")[2]


def measure_checkout(checkout: Path, settings: list[str], seconds: float) -> Speed:
    """Settings that the checkout does not have are omitted."""
    page = (checkout / "docs/settings.md").read_text(encoding="utf-8")
    settings = [x for x in settings if "=" not in x or f"`{get_leaf_key(x)}`" in page]
    if not (checkout / "configs/maze-full.yaml").exists():  # it was named maze
        settings = ["maze" if x == "maze-full" else x for x in settings]
    return measure_speed(build_train_command(*settings, "device=cpu"), seconds, checkout)


def format_speeds(speeds: list[Speed]) -> str:
    rates = ", ".join(f"{x.steps_per_second:,.0f}" for x in speeds)
    return f"{rates} | {median(x.cpu_seconds_per_step for x in speeds) * 1e6:.1f}"


def main() -> None:
    workload_settings = get_workload_settings()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="a git revision")
    parser.add_argument("overrides", nargs="*", help="key=value settings for both")
    parser.add_argument(
        "--workloads", nargs="+", choices=workload_settings, default=list(workload_settings)
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8, help="timed, in each run")
    options = parser.parse_args()

    headings = ["Workload", "Steps/s", "CPU µs/step", "Steps/s before", "CPU µs/step before"]
    print(format_table([*headings, "Speed ratio"]))
    with temporary_directory() as directory:
        archive = subprocess.check_output(["git", "archive", options.revision], cwd=REPOSITORY_ROOT)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        for name in options.workloads:
            settings, current, earlier = [*workload_settings[name], *options.overrides], [], []
            current_settings = settings + ["runtime.collector=device"] * (name == "maze-device")
            for _ in range(options.rounds):
                current.append(measure_checkout(REPOSITORY_ROOT, current_settings, options.seconds))
                earlier.append(measure_checkout(directory, settings, options.seconds))
            new, old = (median(x.steps_per_second for x in runs) for runs in (current, earlier))
            cells = [name, format_speeds(current), format_speeds(earlier), f"{new / old:.2f}"]
            print(format_row(cells), flush=True)


if __name__ == "__main__":
    main()
