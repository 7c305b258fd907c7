"""Threads that repeat one step, whose errors and progress the main thread can see."""

import threading
from collections.abc import Callable

POLL_TIMEOUT_SECONDS = 0.2  # the longest that an idle step may block


class LoopThread(threading.Thread):
    """Calls `setup()`, and then `step(timeout)` until `request_stop` or an exception."""

    def __init__(self, name: str, setup: Callable[[], None], step: Callable[[float], object]):
        super().__init__(name=name, daemon=True)
        self.iteration_count = 0
        self._setup, self._step = setup, step
        self._error: BaseException | None = None
        self._is_stopping = False

    def run(self) -> None:
        try:
            self._setup()
            while not self._is_stopping:
                self._step(POLL_TIMEOUT_SECONDS)
                self.iteration_count += 1
        except BaseException as error:
            self._error = error

    def request_stop(self) -> None:
        self._is_stopping = True

    def raise_error(self) -> None:
        """Raise the exception that ended the thread, if there was one."""
        if self._error:
            raise self._error
