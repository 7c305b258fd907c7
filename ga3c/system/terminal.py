"""Output whose failure does not stop a run: a closed terminal, a broken pipe, a full disk."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

STDOUT, STDERR = 1, 2


def print_line(line: str) -> None:
    with suppress_write_errors(STDOUT):
        print(line, flush=True)


@contextmanager
def suppress_write_errors(descriptor: int) -> Iterator[None]:
    """After a failed write, redirect `descriptor` to /dev/null so that later writes succeed."""
    try:
        yield
    except OSError as error:
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)
        log.warning("Output is disabled after a write error: %s.", error.strerror)
