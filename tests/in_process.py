"""Runs commands in the test's own process, on an environment with a known score."""

import logging
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import pytest
from gymnasium.spaces import Discrete

from ga3c.commands import main

SMALL = "learn.rollout=8 learn.batch=32 learn.epochs=1 runtime.envs=4 runtime.agents=0 device=cpu"
SMALL += " learn.minibatches=1 runtime.cpu_graphs=false log.window=4 steps=64"
TRAIN = f"train env.id=in_process:Constant-v0 {SMALL}"


class ConstantEnv(gymnasium.Env):
    """Episodes of `length` steps, each with the reward `reward`."""

    observation_space = action_space = Discrete(2)

    def __init__(self, reward=1.0, length=4, api_key=None, directory=None, fault=None):
        self.reward, self.length, self.fault = reward, length, fault
        if api_key is not None and api_key != os.environ["EXPECTED_API_KEY"]:
            raise ValueError(f"the server rejected {api_key}")
        if directory:
            os.chdir(directory)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        if self.fault == "raise":
            raise ValueError("step failed")
        while self.fault == "hang":
            os.read(os.pipe()[0], 1)
        self.step_count += 1
        return 0, self.reward, self.step_count >= self.length, False, {}


gymnasium.register("Constant-v0", ConstantEnv)


class CommandOutput(NamedTuple):
    stdout: str
    stderr: str


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty directory, and asserts its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    logger = logging.getLogger("ga3c")
    for attribute in ("handlers", "propagate"):  # `main` replaces them
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    # Histograms and the traced graph take most of a short run's time.
    monkeypatch.setattr("ga3c.training.monitor.Monitor.report_network_summaries", lambda *_: None)

    def run_command(line, status=0):
        exit_status = main(shlex.split(line))
        output = CommandOutput(*capsys.readouterr())
        assert exit_status == status, output
        return output

    return run_command
