"""The directory that relative paths refer to, even after an environment calls `os.chdir`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_start_directory: Path | None = None


@contextmanager
def pin_start_directory() -> Iterator[None]:
    """Resolve paths against the current directory, and return to it on exit."""
    global _start_directory
    previous = _start_directory
    _start_directory = directory = get_start_directory()
    try:
        yield
    finally:
        _start_directory = previous
        with suppress(OSError):
            os.chdir(directory)


def get_start_directory() -> Path:
    return _start_directory or Path.cwd()


def resolve_path(path: str | os.PathLike[str]) -> Path:
    # `Path.expanduser` raises for a name such as `~draft`, which is a valid relative path.
    return get_start_directory() / os.path.expanduser(path)  # noqa: PTH111


def format_path(path: Path | None) -> str:
    """For messages: relative to the start directory, if it is inside."""
    directory = get_start_directory()
    return str(path.relative_to(directory) if path and path.is_relative_to(directory) else path)
