"""The fraction of a run's CPU time spent on validation, supervision and checkpoints."""

import argparse
import functools
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout
from io import StringIO

from ga3c.collectors.ga3c.supervisor import Supervisor
from ga3c.commands import main as run_command
from ga3c.envs.masks import MaskWriter
from ga3c.envs.validation import ObservationWriter, RowValidator
from ga3c.storage.retention import CheckpointManager

# The writers' time includes their copy into the row, so validation is overestimated.
SAFEGUARD_METHODS = {
    "validation": [(RowValidator, "validate"), (ObservationWriter, "write"), (MaskWriter, "write")],
    "supervision of agents": [(Supervisor, "check_workers")],
    "checkpoints": [(CheckpointManager, "save")],
}
timed_seconds: Counter[str] = Counter()
call_counts: Counter[str] = Counter()


def add_timer(label, function):
    @functools.wraps(function)
    def wrapper(*arguments):
        start_time = time.thread_time()
        try:
            return function(*arguments)
        finally:
            timed_seconds[label] += time.thread_time() - start_time
            call_counts[label] += 1

    return wrapper


def measure_timer_overhead() -> float:
    """The seconds that `add_timer` records for a call that does nothing."""
    timed_noop = add_timer("overhead", lambda: None)
    for _ in range(100_000):
        timed_noop()
    return timed_seconds.pop("overhead") / call_counts.pop("overhead")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["maze-full", "cartpole"])
    parser.add_argument("--seconds", type=int, default=60)
    # Validation can be timed only in this process, and supervision only with agents.
    parser.add_argument("--agents", type=int, default=0)
    options = parser.parse_args()
    for label, methods in SAFEGUARD_METHODS.items():
        for owner, name in methods:
            setattr(owner, name, add_timer(label, getattr(owner, name)))
    overhead = measure_timer_overhead()
    settings = [f"runtime.agents={options.agents}", f"stop.seconds={options.seconds}", "steps=1e9"]
    for preset in options.presets:
        timed_seconds.clear()
        call_counts.clear()
        start_time = time.process_time()
        with tempfile.TemporaryDirectory() as root, chdir(root), redirect_stdout(StringIO()):
            run_command(["train", preset, "device=cpu", *settings])
        total_seconds = time.process_time() - start_time - 2 * overhead * call_counts.total()
        print(f"{preset}: of {total_seconds:.0f} s of this process's CPU time")
        for label, seconds in timed_seconds.items():
            print(f"  {(seconds - overhead * call_counts[label]) / total_seconds:6.2%}  {label}")


if __name__ == "__main__":
    main()
