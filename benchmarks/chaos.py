"""Train the maze agent under random faults, resuming as needed, and compare with a fault-free run.

Exit 1 on a hang, a leaked process or file, lost steps, or a final score that is 10% lower.
"""

import argparse
import json
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium
import psutil
from timing import BENCHMARKS_DIRECTORY, GA3C_COMMAND, exit_with_check_results, read_complete_lines

TRIGGER_FILE = "raise"
HANG_TIMEOUT_SECONDS = 180
MAX_STOP_SECONDS, CHILD_EXIT_TIMEOUT_SECONDS = 5, 10
MAX_SAVE_SECONDS = 2  # allowed on top of the checkpoint interval
TINY_SETTINGS = ["learn.rollout=8", "learn.batch=64", "runtime.envs=4", "runtime.step_timeout=2"]
TINY_SECONDS = 22


class RaiseOnTrigger(gymnasium.Wrapper):
    """Raises in the one environment that deletes the trigger file."""

    def step(self, action: Any) -> Any:
        if os.access(TRIGGER_FILE, os.F_OK):
            with suppress(FileNotFoundError):
                Path(TRIGGER_FILE).unlink()
                raise RuntimeError("injected fault")
        return self.env.step(action)


class Run:
    """A run across its restarts. Each fault is a method that returns after the recovery."""

    def __init__(self, name: str, settings: list[str], rng: random.Random) -> None:
        self.name, self._settings, self._rng = name, settings, rng
        self.seconds_lost, self.seconds_to_stop = [0.0], [0.0]
        self.failures: list[str] = []
        self._checkpoint_directory, self._output_path = (
            Path("checkpoints", name),
            Path(f"{name}.txt"),
        )
        self._launch()

    def kill_agent(self) -> None:
        self._replace_agent(lambda: self._choose_agent().kill())

    def suspend_agent(self) -> None:
        self._replace_agent(lambda: self._choose_agent().suspend())

    def raise_in_environment(self) -> None:
        self._replace_agent(Path(TRIGGER_FILE).touch)

    def terminate_parent(self) -> None:
        self.seconds_to_stop.append(self._end_with_signal(signal.SIGTERM, 128 + signal.SIGTERM))
        if self._get_saved_step() != self.read_step():
            self.failures.append("SIGTERM lost steps")
        self._resume()

    def kill_parent(self) -> None:
        killed_at = time.time()
        self._end_with_signal(signal.SIGKILL, -signal.SIGKILL)
        self.seconds_lost.append(killed_at - self._find_newest_checkpoint().stat().st_mtime)
        self._resume()

    def kill_parent_mid_save(self) -> None:
        while True:
            self.wait_until(self._is_saving, poll_interval=0.001)
            self.parent.suspend()
            self.wait_until(
                lambda: self.parent.status() == psutil.STATUS_STOPPED, poll_interval=0.001
            )
            if self._is_saving():
                return self.kill_parent()
            self.parent.resume()

    def train_to_step(self, step: float) -> None:
        """Wait until the run reaches `step`, and for at least one more report."""
        self._wait_for_progress()
        while self.read_step() < step:
            self._wait_for_progress()

    def finish_and_check_logs(self) -> None:
        with suppress(FinishedError):
            self.train_to_step(float("inf"))
        logs = Path("logs", self.name)
        steps = [json.loads(line)["step"] for line in read_complete_lines(logs / "metrics.jsonl")]
        episode_steps = [
            int(line.split(",")[0]) for line in read_complete_lines(logs / "episodes.csv")[1:]
        ]
        if (
            steps != sorted(set(steps))
            or episode_steps != sorted(episode_steps)
            or _read_tensorboard_steps(logs) != steps
        ):
            self.failures.append("the logs' steps are inconsistent or not increasing")
        if self._is_saving():
            self.failures.append("a partial checkpoint is left")

    def evaluate_score(self, episodes: int) -> float:
        """Use `eval`, because few training episodes complete between two faults."""
        arguments = ["eval", self.name, "--json", f"--episodes={episodes}", "env.wrappers=[]"]
        return json.loads(subprocess.check_output([*GA3C_COMMAND, *arguments]))["return_mean"]

    def read_step(self) -> int:
        lines = read_complete_lines(Path("logs", self.name, "metrics.jsonl"))
        return json.loads(lines[-1])["step"] if lines else 0

    def wait_until(self, condition: Callable[[], Any], poll_interval: float = 0.2) -> None:
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while not condition():
            if (status := self.parent.poll()) == 0:
                raise FinishedError
            if status is not None or time.monotonic() > deadline:
                sys.exit(f"The run hung or failed ({status=}): see {self._output_path.resolve()}")
            time.sleep(poll_interval)

    def close(self) -> None:
        if self.parent.poll() is None:
            self.parent.kill()

    def _wait_for_progress(self) -> None:
        initial_step = self.read_step()
        self.wait_until(lambda: self.read_step() > initial_step)

    def _launch(self) -> None:
        with self._output_path.open("a") as output:
            arguments = [*GA3C_COMMAND, "train", *self._settings, f"name={self.name}", "--resume"]
            self.parent = psutil.Popen(arguments, stdout=output, stderr=output)

    def _resume(self) -> None:
        offset, saved_step = len(self._output_path.read_text()), self._get_saved_step()
        self._launch()
        # Its first status line: the logs have been rewound, and the agents launched.
        self.wait_until(lambda: " | " in self._output_path.read_text()[offset:])
        if f"from step {saved_step:,}:" not in self._output_path.read_text()[offset:]:
            self.failures.append(f"did not resume from step {saved_step:,}")

    def _end_with_signal(self, signal_number: int, expected_status: int) -> float:
        children, start_time = self.parent.children(recursive=True), time.monotonic()
        self.parent.send_signal(signal_number)
        if (status := self.parent.wait(HANG_TIMEOUT_SECONDS)) != expected_status:
            self.failures.append(f"exit status {status} instead of {expected_status}")
        seconds = time.monotonic() - start_time
        self._check_processes_exit(children)
        return seconds

    def _replace_agent(self, fault: Callable[[], None]) -> None:
        def count_replacements() -> int:
            return self._output_path.read_text().count("is being replaced")

        initial_count = count_replacements()
        fault()
        self.wait_until(lambda: count_replacements() > initial_count)

    def _check_processes_exit(self, children: list[psutil.Process]) -> None:
        deadline = time.monotonic() + CHILD_EXIT_TIMEOUT_SECONDS
        while (survivors := list(filter(_is_alive, children))) and time.monotonic() < deadline:
            time.sleep(0.1)
        for process in survivors:
            self.failures.append(f"leaked process: {process}")
            process.kill()

    def _choose_agent(self) -> psutil.Process:
        def list_agents() -> list[psutil.Process]:
            # An agent is a child that has a child of its own, the watchdog.
            return [child for child in self.parent.children() if child.children()]

        self.wait_until(list_agents)
        return self._rng.choice(list_agents())

    def _is_saving(self) -> bool:
        return any(self._checkpoint_directory.glob(".*.partial"))

    def _find_newest_checkpoint(self) -> Path:
        return max(self._checkpoint_directory.glob("step_*.pt"))

    def _get_saved_step(self) -> int:
        return int(self._find_newest_checkpoint().stem.removeprefix("step_"))


class FinishedError(Exception):
    """The run has reached its budget."""


FAULTS = [
    Run.kill_agent,
    Run.suspend_agent,
    Run.raise_in_environment,
    Run.terminate_parent,
    Run.kill_parent,
    Run.kill_parent_mid_save,
]


def inject_faults(run: Run, count: int, steps: float, rng: random.Random) -> Counter[str]:
    """Inject each kind about equally often, in a random order, at random steps."""
    faults = [FAULTS[index % len(FAULTS)] for index in range(count)]
    rng.shuffle(faults)
    fault_counts: Counter[str] = Counter()
    with suppress(FinishedError):
        for index, fault in enumerate(faults):
            run.train_to_step(steps * (index + rng.random()) / count)
            print(f"{index + 1:3}  step {run.read_step():>11,}  {fault.__name__}", flush=True)
            fault(run)
            fault_counts[fault.__name__] += 1
    return fault_counts


def main() -> None:
    options = _parse_arguments()
    os.environ["PYTHONPATH"] = str(BENCHMARKS_DIRECTORY)
    os.chdir(directory := tempfile.mkdtemp(prefix="ga3c-chaos-"))
    print(f"Runs and their output are in {directory}", flush=True)
    settings = [
        *("maze-full", f"steps={options.steps}", f"seed={options.seed}"),
        *("env.wrappers=[{type: 'chaos:RaiseOnTrigger'}]", "runtime.step_timeout=10"),
        *(f"checkpoint.every_seconds={options.interval}", "log.every_seconds=1"),
        *options.settings,
    ]
    rng, shared_memory = random.Random(options.seed), set(Path("/dev/shm").glob("*"))
    with closing(Run("chaos", settings, rng)) as run:
        # The last tenth is a margin, since training continues while a fault is pending.
        fault_counts = inject_faults(
            run, options.faults, 0 if options.tiny else 0.9 * options.steps, rng
        )
        run.finish_and_check_logs()
    score = run.evaluate_score(options.episodes)
    seconds_lost, stop_seconds = max(run.seconds_lost), max(run.seconds_to_stop)
    checks = {
        f"{fault_counts.total()} faults: {dict(fault_counts)}": fault_counts.total()
        == options.faults,
        f"most training lost to SIGKILL: {seconds_lost:.1f} s": seconds_lost
        <= options.interval + MAX_SAVE_SECONDS,
        f"slowest stop on SIGTERM: {stop_seconds:.1f} s": stop_seconds <= MAX_STOP_SECONDS,
        "nothing left in /dev/shm": set(Path("/dev/shm").glob("*")) <= shared_memory,
        "; ".join(run.failures) or "no leaked process or file; steps increase": not run.failures,
    }
    if options.tiny:
        print(f"score {score:.1f}, not compared")
    else:
        with closing(Run("fault-free", settings, rng)) as reference_run:
            reference_run.finish_and_check_logs()
        reference_score = reference_run.evaluate_score(options.episodes)
        checks[f"score {score:.1f}, fault-free {reference_score:.1f}"] = (
            score >= reference_score - 0.1 * abs(reference_score)
        )
    exit_with_check_results(checks)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="key=value settings for both runs")
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--interval", type=float, default=10, help="seconds between checkpoints")
    parser.add_argument("--episodes", type=int, default=100, help="for the final scores")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--tiny", action="store_true", help="each fault once, and no fault-free run"
    )
    options = parser.parse_args()
    if options.tiny:
        options.faults, options.interval, options.episodes = len(FAULTS), 1, 1
        options.settings = [*TINY_SETTINGS, f"stop.seconds={TINY_SECONDS}", *options.settings]
    return options


def _read_tensorboard_steps(logs: Path) -> list[int]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns at every resume
    events = EventAccumulator(str(logs), {"scalars": 0}).Reload()
    return [event.step for event in events.Scalars("learn/lr")]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    main()
