"""Timeouts for blocking calls in the main thread, such as an environment's `step`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ga3c.errors import RunError

POLL_INTERVAL_SECONDS = 0.2


@dataclass
class _Call:
    remaining_seconds: float
    message: str


_current_call: _Call | None = None


@contextmanager
def limit_duration(seconds: float, message: str) -> Iterator[None]:
    """Inside `enforce_timeouts`, the block raises `RunError(message)` after `seconds`."""
    global _current_call
    outer_call, _current_call = _current_call, _Call(seconds, message)
    try:
        yield
    finally:
        _current_call = outer_call


@contextmanager
def enforce_timeouts() -> Iterator[None]:
    """Takes over SIGALRM, so it is for commands and not for a Python caller's process."""
    stopped = threading.Event()
    monitor = threading.Thread(target=_monitor_calls, args=[stopped], name="timeouts", daemon=True)
    previous_handler = signal.signal(signal.SIGALRM, _raise_if_expired)
    monitor.start()
    try:
        yield
    finally:
        stopped.set()
        monitor.join()
        signal.signal(signal.SIGALRM, previous_handler)


def _monitor_calls(stopped: threading.Event) -> None:
    # Counting polls, and not reading a clock, excludes the time that Ctrl+Z suspends the process.
    while not stopped.wait(POLL_INTERVAL_SECONDS):
        if call := _current_call:
            if call.remaining_seconds <= 0:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)
            call.remaining_seconds -= POLL_INTERVAL_SECONDS


def _raise_if_expired(signal_number: int, frame: object) -> None:
    if _current_call and _current_call.remaining_seconds <= 0:
        raise RunError(_current_call.message)
