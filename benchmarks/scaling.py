"""The maze's speed and memory with increasing environment counts."""

import argparse

from timing import build_train_command, measure_speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="key=value settings for every run")
    parser.add_argument("--envs", type=int, nargs="+", default=[48, 480])
    parser.add_argument("--seconds", type=float, default=20, help="timed, in each run")
    options = parser.parse_args()
    for env_count in options.envs:
        command = build_train_command("maze-full", f"runtime.envs={env_count}", *options.overrides)
        speed = measure_speed(command, options.seconds)
        rate, memory = speed.steps_per_second, speed.memory_gigabytes
        print(f"{env_count:6} mazes {rate:9,.0f} steps/s {memory:6.2f} GB")


if __name__ == "__main__":
    main()
