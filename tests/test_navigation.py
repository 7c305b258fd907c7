"""The commands in the navigation docs run as printed, and the benchmark resumes after SIGINT."""

import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli import DEFAULT_TIMEOUT, wait_until
from test_docs import empty_directory, read_logged_metrics, run_page_examples  # noqa: F401 (a fixture)

from ga3c.analysis.curves import Curve
from ga3c.commands import main

pytestmark = pytest.mark.slow
pytest.importorskip("matplotlib")

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "navigation.py"


def test_maze_page_examples_run():
    run_page_examples("maze.md")
    for example in ("one_maze.py", "many_mazes.py", "tensor_mazes.py"):
        runpy.run_path(example)
    assert read_logged_metrics("rooms")["step"] >= 256


def test_navigation_page_examples_run(capsys):
    run_page_examples("navigation.md")
    assert Path("position.png").exists()
    report = capsys.readouterr().out
    for label in ("goals per episode", "position accuracy", "loop-closure F1", "always positive"):
        assert label in report
    assert main(["resume", "navigator", "steps=512"]) == 0
    assert read_logged_metrics("navigator")["step"] >= 512


def test_navigation_benchmark_resumes_after_sigint():
    options = "--agents lstm dual+D1D2L --seeds 5 --steps 256 --episodes 2"
    settings = "env.kwargs.episode_steps=20 runtime.envs=4 runtime.agents=0 learn.batch=64"
    command = [sys.executable, SCRIPT, *options.split(), *settings.split()]
    with subprocess.Popen(command) as interrupted:
        wait_until(lambda: list(Path("logs").glob("*/eval-2.json")) or interrupted.poll())
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait(DEFAULT_TIMEOUT) == 130
    resumed = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=DEFAULT_TIMEOUT
    )
    assert "maze-full-lstm" not in resumed.stderr, "the lstm run had finished"
    table = Path("logs/navigation-maze-full/table.md").read_text("utf-8")
    rows = [row.split(" | ") for row in table.splitlines() if row.startswith(("| lstm", "| dual"))]
    assert [row[:2] for row in rows[2:]] == [["| lstm", "5"], ["| dual+D1D2L", "5"]]
    assert rows[0][3] == "1.00"
    assert Path("logs/navigation-maze-full/by-time.png").exists()


def test_normalised_area_is_area_divided_by_last_x(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from navigation import compute_normalised_area

    curve = Curve(np.array([2, 4, 10]), np.array([1, 3, 3]))
    assert compute_normalised_area(curve) == (2 + 4 + 18) / 10
