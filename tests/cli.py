"""Drives the real `ga3c` command in a temporary directory, and reads its output files."""

import csv
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

GA3C = str(Path(sys.executable).with_name("ga3c"))
DEFAULT_TIMEOUT = 240  # seconds: only a hang takes this long
WORKSPACE_VARIABLE = "GA3C_TEST_WORKSPACE"
# The package of this checkout, whichever is installed, and the modules beside the tests.
IMPORT_PATH = os.pathsep.join(map(str, Path(__file__).parents[:2]))

# A small run that reports often. It runs until it is stopped, unless `steps=` follows.
TINY = (
    "env.id=faulty_envs:Faulty-v0 steps=1000M learn.rollout=8 learn.batch=64 learn.epochs=1 "
    "learn.minibatches=1 runtime.agents=1 runtime.envs=4 log.every_seconds=0.2"
)


def wait_until(condition, seconds=DEFAULT_TIMEOUT):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds:.0f} s"
        time.sleep(0.05)
    return result


def scale_timeout_for_load(seconds):
    """`seconds`, divided by the fraction of a core that this thread currently gets."""
    wall, cpu = time.monotonic(), time.thread_time()
    while time.thread_time() - cpu < 0.03:
        pass
    return seconds * (time.monotonic() - wall) / (time.thread_time() - cpu)


def is_strictly_increasing(steps):
    return len(steps) > 1 and steps == sorted(set(steps))


class Command:
    """`ga3c` in a process group of its own, as a shell would start it."""

    def __init__(self, workspace, line, prefix, streams, program=GA3C):
        self._workspace = workspace
        self._files = {name: workspace.create_scratch_file() for name in ("stdout", "stderr")}
        environment = {**os.environ, "PYTHONPATH": IMPORT_PATH, "TERM": "xterm"}
        with self._files["stdout"].open("w") as out, self._files["stderr"].open("w") as err:
            self.process = subprocess.Popen(
                [*prefix, program, *shlex.split(line)],
                cwd=workspace.path,
                env={**environment, WORKSPACE_VARIABLE: str(workspace.path)},
                process_group=0,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **streams},
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._files["stdout"].read_text(errors="replace")

    @property
    def stderr(self):
        return self._files["stderr"].read_text(errors="replace")

    def wait_until(self, condition):
        """Wait for the condition, and fail at once if the command ends first."""

        def check():
            has_ended = self.process.poll() is not None
            result = condition()
            assert result or not has_ended, f"ended early:\n{self.stdout}\n{self.stderr}"
            return result

        return wait_until(check)

    def wait_for_output(self, text, times=1):
        self.wait_until(lambda: (self.stdout + self.stderr).count(text) >= times)

    def wait_for_training(self, name):
        """Until two more lines of metrics: the first may cover earlier steps."""
        expected = len(self._workspace.read_metrics(name)) + 2
        self.wait_until(lambda: len(self._workspace.read_metrics(name)) >= expected)

    def assert_exit_status(self, status, seconds=DEFAULT_TIMEOUT):
        assert self.process.wait(seconds) == status, f"{self.stdout}\n{self.stderr}"
        return self


class Workspace:
    """A user's working directory."""

    def __init__(self, path):
        self.path = path
        self._scratch = tempfile.TemporaryDirectory()

    def __truediv__(self, name):
        return self.path / name

    def create_scratch_file(self):
        descriptor, name = tempfile.mkstemp(dir=self._scratch.name)
        os.close(descriptor)
        return Path(name)

    def start(self, line, prefix=(), **streams):
        return Command(self, line, prefix, streams)

    def start_python(self, line):
        return Command(self, line, (), {}, sys.executable)

    def run(self, line, status=0, prefix=()):
        return self.start(line, prefix).assert_exit_status(status)

    def assert_usage_error(self, line):
        """Run `line`, expect exit status 2, and return the error message."""
        message = self.run(line, status=2).stderr
        assert "Traceback" not in message, message
        return message

    def make_sitecustomize_prefix(self, code):
        """A prefix under which every Python process first runs `code`."""
        directory = Path(tempfile.mkdtemp(dir=self._scratch.name))
        (directory / "sitecustomize.py").write_text(code)
        return ["env", f"PYTHONPATH={directory}{os.pathsep}{IMPORT_PATH}"]

    def request_fault(self, fault, when="once"):
        """Ask `faulty_envs` or `faulty_models` for a fault."""
        (self / "request").write_text(fault)
        (self / "request").rename(self / when)

    def read_metrics(self, name):
        return [
            json.loads(line) for line in self._read_complete_lines(f"logs/{name}/metrics.jsonl")
        ]

    def read_evaluations(self, name):
        return [
            json.loads(line) for line in self._read_complete_lines(f"logs/{name}/evaluations.jsonl")
        ]

    def read_episodes(self, name):
        rows = csv.DictReader(self._read_complete_lines(f"logs/{name}/episodes.csv"))
        return [{key: float(value) for key, value in row.items()} for row in rows]

    def read_events(self, name):
        """What TensorBoard shows."""
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        return EventAccumulator(str(self / "logs" / name), {"scalars": 0}).Reload()

    def list_checkpoints(self, name):
        return sorted((self / "checkpoints" / name).glob("step_*.pt"))

    def load_newest_checkpoint(self, name):
        return load_checkpoint(self.list_checkpoints(name)[-1])

    def read_all_files(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def assert_consistent_logs(self, name):
        steps = [line["step"] for line in self.read_metrics(name)]
        assert is_strictly_increasing(steps)
        assert [event.step for event in self.read_events(name).Scalars("learn/lr")] == steps
        ends = [episode["step"] for episode in self.read_episodes(name)]
        assert ends == sorted(ends)
        assert len(ends) == self.load_newest_checkpoint(name)["progress"]["episodes"]

    def list_processes(self):
        """Every process that these commands started, including orphans."""
        found, start_time = [], psutil.Process().create_time()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.create_time() >= start_time and process.environ().get(
                    WORKSPACE_VARIABLE
                ) == str(self.path):
                    found.append(process)
        return found

    def list_agents(self):
        """The running processes that have stepped a `Faulty-v0`."""
        pids = {int(line.split()[0]) for line in self._read_complete_lines("seeds")}
        return [process for process in self.list_processes() if process.pid in pids]

    def read_seeds(self):
        return [int(line.split()[1]) for line in self._read_complete_lines("seeds")]

    def assert_no_leftover_processes(self):
        with suppress(AssertionError):
            wait_until(lambda: not self.list_processes(), scale_timeout_for_load(10))
        leftover = self.list_processes()
        assert not leftover, leftover

    def close(self):
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()
        self._scratch.cleanup()

    def _read_complete_lines(self, name):
        return (self / name).read_text().split("\n")[:-1] if (self / name).exists() else []


def load_checkpoint(path):
    import torch

    return torch.load(path, weights_only=True)


@pytest.fixture
def workspace(tmp_path):
    """An empty workspace."""
    with closing(Workspace(tmp_path)) as workspace:
        yield workspace


FINISHED_STEPS = 4000
FINISHED_SETTINGS = (
    f"{TINY} steps={FINISHED_STEPS} runtime.agents=2 model.core=lstm model.core_options.size=8 "
    "learn.lr=4e-3 learn.lr_end=0 learn.beta=0.02 learn.beta_end=0 log.every_seconds=0.05 "
    "checkpoint.every_seconds=0.05"
)


@pytest.fixture
def finished(workspace, tmp_path_factory):
    """A workspace with the run `faulty-1` in it. It is trained once, and each test gets a copy."""
    original, workspace.stdout, workspace.stderr = _train_once(tmp_path_factory.getbasetemp())
    shutil.copytree(original, workspace.path, dirs_exist_ok=True)
    return workspace


@functools.cache
def _train_once(parent):
    with closing(Workspace(Path(tempfile.mkdtemp(prefix="finished", dir=parent)))) as workspace:
        command = workspace.run(f"train {FINISHED_SETTINGS}")
        workspace.assert_no_leftover_processes()
        return workspace.path, command.stdout, command.stderr
