"""Run the GPU tests and benchmarks, and write one report that can be attached to a bug.

Each part has a timeout, and together they stay under 8 minutes once the peers are installed. A
part that fails is reported, and the others still run. The report holds no environment variable.
"""

import argparse
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch
from throughput import build_peer_command, install_peers
from timing import (
    BENCHMARKS_DIRECTORY,
    GA3C_COMMAND,
    REPOSITORY_ROOT,
    build_train_command,
    measure_speed,
    read_metrics,
    read_output,
    start_process,
    temporary_directory,
)
from workloads import PeerSettings, get_workloads

from ga3c.system import resources

TARGET_SCORE = 335  # 75% of the oracle in the small static maze
TIMED_SECONDS = 3
# In the maze, every trainer runs one epoch over batches of this many steps, in rollouts of 16.
MAZE_BATCH_SIZE = 16384
PONG_ENV_COUNT, PONG_BATCH_SIZE = 256, 2048  # with two epochs
TOTAL_TIMEOUT_SECONDS = 470


def describe_machine(device: str, timeout: float) -> str:
    gpu = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    return (
        f"{gpu}; {resources.get_core_count()} cores; {platform.platform()}\n"
        f"Python {platform.python_version()}, torch {torch.__version__}, "
        f"CUDA {torch.version.cuda}, " + run_command([*GA3C_COMMAND, "--version"], timeout)
    )


def run_command(command: list, timeout: float, directory: Path = REPOSITORY_ROOT) -> str:
    with temporary_directory() as output_directory:
        shell = ["sh", "-c", 'cd "$0" && exec "$@"', directory]
        with start_process([*shell, *command], output_directory) as process:
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(timeout)
            timeout_notice = (
                "" if process.poll() is not None else f"\nStopped after {timeout:.0f} s."
            )
        return read_output(output_directory)[-20_000:] + timeout_notice


def measure_throughput(command: list, timeout: float) -> str:
    speed = measure_speed(command, TIMED_SECONDS, timeout=timeout)
    lines = speed.output.splitlines()
    fallbacks = [line for line in lines if line.startswith(("Falling back", "Running without"))]
    return "\n".join([f"{speed.steps_per_second:,.0f} steps/s", *fallbacks])


def measure_time_to_score(device: str, timeout: float) -> str:
    settings = ["maze", f"device={device}", "name=benchmark", "log.every_seconds=0.5"]
    with temporary_directory() as directory:
        output = run_command([*GA3C_COMMAND, "train", *settings], timeout, directory)
        scored = [x for x in read_metrics(directory) if x["episodes"] >= 100]
    if first := next((x for x in scored if x["return_mean"] >= TARGET_SCORE), None):
        result = f"after {first['seconds']:.1f} s of training and {first['step']:,} steps"
    else:
        result = "never"
    return f"Score {TARGET_SCORE}: {result}\n" + "\n".join(output.splitlines()[-3:])


def list_parts(device: str) -> list[tuple[str, float, Callable[[float], str]]]:
    """Each part's title, its timeout in seconds, and the function that runs it."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "6", "--tb=short"]
    profiler = [
        sys.executable,
        BENCHMARKS_DIRECTORY / "kernel_profile.py",
        "maze",
        f"device={device}",
    ]
    parts = [
        ("Machine", 10, partial(describe_machine, device)),
        ("Tests", 110, partial(run_command, pytest)),
        ("Time to 75% of the oracle: ga3c train maze", 60, partial(measure_time_to_score, device)),
        ("Kernel profile", 35, partial(run_command, profiler)),
    ]
    for collector, envs in (("device", 4096), ("ga3c", 2048)):
        sizes = [
            f"runtime.collector={collector}",
            f"runtime.envs={envs}",
            f"learn.batch={MAZE_BATCH_SIZE}",
        ]
        command = build_train_command("maze-full", f"device={device}", *sizes)
        parts.append((f"Maze: {' '.join(sizes)}", 50, partial(measure_throughput, command)))
    pong = [
        "atari",
        f"runtime.envs={PONG_ENV_COUNT}",
        "learn.rollout=16",
        f"learn.batch={PONG_BATCH_SIZE}",
    ]
    command = build_train_command(*pong, f"device={device}")
    parts.append(("Pong: runtime.collector=ga3c", 45, partial(measure_throughput, command)))
    worker_count = 2 ** (max(2, resources.get_core_count()).bit_length() - 1)
    for workload, peer_settings in (
        ("maze", PeerSettings(4096, 16, worker_count, batch=MAZE_BATCH_SIZE, splits=2)),
        ("pong", PeerSettings(PONG_ENV_COUNT, 16, worker_count, batch=PONG_BATCH_SIZE, splits=2)),
        ("maze", PeerSettings(2048, 16, worker_count // 2, batch=MAZE_BATCH_SIZE, splits=2)),
        ("maze", PeerSettings(1024, 16, worker_count // 2, batch=MAZE_BATCH_SIZE)),
    ):
        work = get_workloads(1)[workload].work
        command = build_peer_command("sample_factory", work, device, peer_settings)
        title = f"{workload.title()}: Sample Factory, {peer_settings}"
        parts.append((title, 50, partial(measure_throughput, command)))
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--parts", nargs="+", default=[""], help="words in the titles to run")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    parts = [x for x in list_parts(options.device) if any(word in x[0] for word in options.parts)]
    if any("Sample Factory" in title for title, *_ in parts):
        with suppress(subprocess.CalledProcessError):  # the peer's parts then report the failure
            install_peers()

    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    with options.out.open("w", encoding="utf-8") as report:
        for title, timeout, run_part in parts:
            start_time = time.monotonic()
            try:
                text = run_part(min(timeout, deadline - start_time))
            except (Exception, SystemExit) as failure:  # `measure_speed` exits with the output
                text = str(failure)
            section = (
                f"## {title} ({time.monotonic() - start_time:.0f} s)\n\n```\n{text.strip()}\n```\n"
            )
            print(section.replace(str(Path.home()), "~"), file=report, flush=True)
            print(section, flush=True)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
