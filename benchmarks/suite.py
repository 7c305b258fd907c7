"""ga3c's defaults and Stable-Baselines3's, at equal steps, on the tasks of suite_tasks.py.

Each finished run is saved as RESULTS/LABEL/TASK-seedS.json and is never repeated, so the same
command resumes an interrupted benchmark. Use a new --label after changing ga3c or its overrides.
Choose defaults on the tuning half only. The first run installs the peer in benchmarks/.peers-suite.
It needs the extras box2d, minigrid and mujoco, and the package popgym.
"""

import argparse
import json
import signal
import subprocess
import sys
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from suite_report import PEER_LABEL, format_report, write_json
from suite_tasks import SCORE_WINDOW, TASK_SETS, TASKS
from timing import (
    BENCHMARKS_DIRECTORY,
    GA3C_COMMAND,
    METRICS_PATH,
    get_tree_cpu_seconds,
    read_complete_lines,
    read_output,
    start_process,
    temporary_directory,
)

PEER_PACKAGES = ["sb3-contrib==2.9.2", "stable-baselines3==2.9.2", "torch==2.13.0"]
# The peer gets the versions of these that ga3c has.
ENV_PACKAGES = ["gymnasium", "numpy", "box2d", "pygame-ce", "minigrid", "mujoco", "popgym"]
LOG_INTERVAL_SECONDS, POLL_INTERVAL_SECONDS = 0.5, 0.2


@dataclass(frozen=True)
class Run:
    command: list[str]
    settings: list[str]  # what distinguishes this run from another with the same result_path
    result_path: Path


def install_peer() -> Path:
    directory = BENCHMARKS_DIRECTORY / ".peers-suite"
    python, marker = directory / "bin" / "python", directory / "installed"
    pins = [f"{name}=={version(name)}" for name in ENV_PACKAGES]
    packages = [*PEER_PACKAGES, *pins, "gymnasium[mujoco]"]
    if not marker.exists() or marker.read_text().split() != packages:
        venv.create(directory.resolve(), with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        marker.write_text("\n".join(packages))
    return python


def build_run(trainer: str, task_name: str, seed: int, options: argparse.Namespace) -> Run:
    task = TASKS[task_name]
    steps = options.steps or task.steps
    settings = [f"env.id={task.env_id}", f"steps={steps}", f"seed={seed}"]
    if trainer == PEER_LABEL:
        label, script = PEER_LABEL, [install_peer(), BENCHMARKS_DIRECTORY / "peer_suite.py"]
        command = [*script, task_name, seed, steps, METRICS_PATH]
    else:
        if task.wrappers:
            settings.append(f"env.wrappers={json.dumps([{'type': x} for x in task.wrappers])}")
        if task.recurrent:
            settings.append(f"model.core={options.core}")
        settings += [*task.ga3c_overrides, *options.overrides]
        logging = [f"log.every_seconds={LOG_INTERVAL_SECONDS}", f"log.window={SCORE_WINDOW}"]
        label, command = (
            options.label,
            [*GA3C_COMMAND, "train", *settings, "name=benchmark", *logging],
        )
    result_path = options.results / label / f"{task_name}-seed{seed}.json"
    return Run(list(map(str, command)), settings, result_path)


def is_finished(run: Run) -> bool:
    if not run.result_path.exists():
        return False
    if (saved := json.loads(run.result_path.read_text())["settings"]) != run.settings:
        sys.exit(
            f"{run.result_path} has the settings {saved}, not {run.settings}. "
            "Use another --label or --results."
        )
    return True


def execute_run(run: Run, stop: threading.Event) -> bool:
    """Train and save the learning curve. Return whether the run finished."""
    if stop.is_set():
        return False
    with temporary_directory() as directory:
        metrics_path, curve, cpu_seconds = directory / METRICS_PATH, [], 0.0
        start_time, status = time.monotonic(), None
        with start_process(run.command, directory) as process:
            while status is None and not stop.wait(POLL_INTERVAL_SECONDS):
                cpu_seconds = max(cpu_seconds, get_tree_cpu_seconds(process))
                status = process.poll()
                lines = read_complete_lines(metrics_path)
                for metrics in map(json.loads, lines[len(curve) :]):
                    point = {key: metrics[key] for key in ("step", "episodes", "return_mean")}
                    # wall_seconds and cpu_seconds include the start-up; training_seconds does not.
                    point["training_seconds"] = round(metrics["seconds"], 2)
                    point["wall_seconds"] = round(time.monotonic() - start_time, 2)
                    curve.append(point | {"cpu_seconds": round(cpu_seconds, 2)})
        if status != 0:
            if not stop.is_set():
                output = read_output(directory)[-3000:]
                print(f"{output}\nExit status {status}: {run.command}", file=sys.stderr)
            return False
    write_json(run.result_path, {"settings": run.settings, "curve": curve})
    print(f"{run.result_path}: {curve[-1]}", file=sys.stderr, flush=True)
    return True


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for ga3c; needs --label")
    parser.add_argument("--label", default="ga3c", help="the name of ga3c's results")
    trainers = ["ga3c", PEER_LABEL]
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=trainers)
    parser.add_argument("--tasks", nargs="+", choices=[*TASK_SETS, *TASKS], default=list(TASK_SETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--core", default="min_gru", help="model.core for the tasks that need memory"
    )
    parser.add_argument("--steps", type=int, help="replaces every task's budget, for a smoke test")
    parser.add_argument("--results", type=Path, default=Path("logs/suite"), help="a directory")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs")
    parser.add_argument("--report", action="store_true", help="only report the finished runs")
    options = parser.parse_intermixed_args()
    if options.label == PEER_LABEL or (options.overrides and options.label == "ga3c"):
        parser.error(f"overrides need a --label other than ga3c, and {PEER_LABEL} is reserved")
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {options.jobs}")
    names = (name for choice in options.tasks for name in TASK_SETS.get(choice, [choice]))
    options.tasks = list(dict.fromkeys(names))
    return options


def execute_pending_runs(options: argparse.Namespace) -> int:
    """Return the number of runs that failed."""
    runs = [  # seed by seed, so that an interrupted benchmark covers every task
        build_run(trainer, task_name, seed, options)
        for seed in options.seeds
        for task_name in options.tasks
        for trainer in options.trainers
    ]
    pending_runs, stop = [run for run in runs if not is_finished(run)], threading.Event()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ThreadPoolExecutor(options.jobs) as executor:
        try:
            return list(executor.map(partial(execute_run, stop=stop), pending_runs)).count(False)
        except KeyboardInterrupt:
            sys.exit("Interrupted. The same command resumes the benchmark.")
        finally:
            stop.set()


def main() -> None:
    options = parse_arguments()
    failure_count = 0 if options.report else execute_pending_runs(options)
    print(format_report(options.results, options.label, options.tasks, options.seeds))
    if failure_count:
        sys.exit(f"{failure_count} runs failed.")


if __name__ == "__main__":
    main()
