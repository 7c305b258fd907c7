"""`compile_cached`: cache hits, invalidation by a dependency, and no writable cache directory."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import constants
from ga3c.system.jit import compile_cached

@compile_cached(dependencies=[constants])
def get_value():
    return constants.VALUE

print(get_value(), sum(get_value.stats.cache_hits.values()))
"""


@pytest.fixture
def source_directory(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "constants.py").write_text("VALUE = 1")
    return tmp_path


def run_kernel(directory, **variables):
    """The kernel's result and its number of cache hits, in a new process."""
    command = [sys.executable, "-B", directory / "kernel.py"]
    output = subprocess.check_output(command, env=os.environ | variables, timeout=120)
    return tuple(map(int, output.split()))


def test_compile_cached_reuses_cache_until_dependency_changes(source_directory):
    assert [run_kernel(source_directory) for _ in range(2)] == [(1, 0), (1, 1)]
    (source_directory / "constants.py").write_text("VALUE = 2")
    assert run_kernel(source_directory) == (2, 0)


def test_compile_cached_runs_without_writable_cache_directory(source_directory):
    # A file where each directory would be stops root too, which ignores permissions.
    blocking_file = source_directory / "__pycache__"
    blocking_file.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocking_file))
    assert [run_kernel(source_directory, **variables) for _ in range(2)] == [(1, 0), (1, 0)]
