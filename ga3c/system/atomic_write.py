"""Atomic writes of user-named output files. An incomplete file never replaces an existing one."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ga3c.errors import RunError, UsageError
from ga3c.system.working_directory import resolve_path


def check_destination(text: str, suffixes: Collection[str]) -> Path:
    """Validate the output path before any work starts, and return it as an absolute path."""
    path = resolve_path(text)
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name {text!r} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UsageError(f"{path} is a directory.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {path.parent} is not a writable directory.")
    return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{os.getpid()}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
