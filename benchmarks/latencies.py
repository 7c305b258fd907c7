"""The latencies of ga3c's commands, with the maze agent."""

import subprocess
import time
from pathlib import Path
from statistics import median

from timing import (
    GA3C_COMMAND,
    build_train_command,
    read_metrics,
    start_process,
    temporary_directory,
)


def time_command(directory: Path, *arguments: str) -> float:
    start_time = time.monotonic()
    subprocess.run([*GA3C_COMMAND, *arguments], cwd=directory, check=True, capture_output=True)
    return time.monotonic() - start_time


def time_start_and_stop(directory: Path, command: list[str]) -> tuple[float, float]:
    """Return the seconds until the first new metrics, and from SIGINT until the exit."""
    start_time, initial_count = time.monotonic(), len(read_metrics(directory))
    with start_process(command, directory) as process:
        while len(read_metrics(directory)) <= initial_count and process.poll() is None:
            time.sleep(0.02)
        interrupt_time = time.monotonic()
    return interrupt_time - start_time, time.monotonic() - interrupt_time


def print_latencies(device: str) -> None:
    with temporary_directory() as directory:
        train_command = build_train_command("maze-full", f"device={device}")
        start_seconds, stop_seconds = time_start_and_stop(directory, train_command)
        resume_seconds, _ = time_start_and_stop(directory, [*GA3C_COMMAND, "resume"])
        latencies = {
            "--help": median(time_command(directory, "--help") for _ in range(5)),
            "train, to the first update": start_seconds,
            "Ctrl+C, to the exit": stop_seconds,
            "resume, to the first update": resume_seconds,
            "eval of 20 episodes": time_command(directory, "eval", "benchmark", f"device={device}"),
        }
    for label, seconds in latencies.items():
        print(f"{label:32}{seconds:6.2f} s")


if __name__ == "__main__":
    print_latencies("auto")
