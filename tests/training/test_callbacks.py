import collections
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cli import TINY, load_checkpoint
from in_process import SMALL, TRAIN
from sample_callbacks import RisingReward
from tensor_envs import get_env_config
from test_docs import run_page_examples

import ga3c
from ga3c.config import load_config
from ga3c.errors import UsageError
from ga3c.metrics.jsonl import read_json_lines
from ga3c.storage import checkpoints
from ga3c.training.callbacks import Callback

slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("run_command")
RISING = "callbacks=[sample_callbacks:RisingReward]"
CONSTANT = f"train {TINY} env.id=in_process:Constant-v0 name=run"


def train(*callbacks, settings="", resume=False):
    overrides = f"env.id=in_process:Constant-v0 name=run {SMALL} log.every_steps=50 {settings}"
    return ga3c.train(load_config(None, overrides.split()), callbacks=callbacks, resume=resume)


def make_callback(**methods):
    return type("Example", (Callback,), methods)()


def read_newest_checkpoint():
    return checkpoints.read(max(Path("checkpoints/run").glob("step_*.pt")))


def read_returns():
    return np.loadtxt("logs/run/episodes.csv", delimiter=",", skiprows=1)[:, 2].tolist()


def test_callback_module_imports_no_torch():
    code = "import sys, ga3c.training.callbacks; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_hooks_receive_logged_data_in_order():
    calls = []
    hooks = ("on_start", "on_episode", "on_report", "on_checkpoint", "on_end")
    methods = {
        name: lambda self, run, data=None, name=name: calls.append((name, run.step, data))
        for name in hooks
    }
    result = train(make_callback(**methods), settings="steps=200")
    assert calls[0] == ("on_start", 0, None)
    assert calls[-2:] == [
        ("on_checkpoint", result.steps, result.checkpoint),
        ("on_end", result.steps, None),
    ]
    reports = [(step, data) for name, step, data in calls if name == "on_report"]
    assert reports == [(line["step"], line) for line in result.metrics]
    episodes = [(x["return"], x["length"]) for name, _, x in calls if name == "on_episode"]
    assert episodes == [(4, 4)] * result.episodes != []


@pytest.mark.parametrize("hook", ["on_start", "on_report"])
def test_stop_saves_and_returns_reason(hook):
    callback = make_callback(**{hook: lambda self, run, *_: run.stop("enough")})
    result = train(callback, settings="steps=1M")
    assert result.reason == "enough"
    assert result.steps == read_newest_checkpoint().steps
    assert 50 <= result.steps < 50 + 32 if hook == "on_report" else result.steps == 0


def test_log_scalar_reaches_jsonl_and_tensorboard_from_any_hook(workspace):
    def on_report(self, run, metrics):
        run.log_scalar("double", np.int64(2 * run.step))
        run.log_scalar("step", torch.tensor(0.5))

    callback = make_callback(on_report=on_report, on_end=lambda _, run: run.log_scalar("a/b", 7))
    lines = train(callback, settings="steps=200").metrics
    assert [(x["double"], x["callback/step"]) for x in lines] == [
        (2 * x["step"], 0.5) for x in lines
    ]
    assert [line.get("a/b") for line in lines] == [None, None, None, 7]
    events = workspace.read_events("run")
    assert [x.value for x in events.Scalars("learn/double")] == [x["double"] for x in lines]
    assert [(x.step, x.value) for x in events.Scalars("a/b")] == [(lines[-1]["step"], 7)]


def test_resume_restores_state_and_sets_attributes_before_first_reset():
    first = train(RisingReward(max_level=3), settings="steps=200")
    resumed = RisingReward(max_level=3)
    second = train(resumed, settings="steps=300", resume=True)
    assert (resumed.level, resumed.episode_count) == (3, second.episodes)
    assert set(read_returns()[first.episodes :]) == {12}


def test_resume_without_callback_keeps_its_state_and_attributes(run_command):
    episode_count = train(RisingReward(max_level=2), settings="steps=100").episodes
    assert "RisingReward, which is absent" in run_command("resume steps=200").stderr
    assert read_newest_checkpoint().callbacks["states"]["RisingReward"]["level"] == 2
    assert set(read_returns()[episode_count:]) == {8}


def test_state_round_trips_through_weights_only_checkpoint():
    loaded = []
    state = {"array": np.arange(6.0)[::-2], 1: (np.float32(0.5), [None, torch.ones(2)])}
    methods = {"state_dict": lambda _: state, "load_state_dict": lambda _, x: loaded.append(x)}
    train(make_callback(**methods))
    train(make_callback(**methods), settings="steps=200", resume=True)
    assert repr(loaded) == repr([{"array": np.array([5.0, 3, 1]), 1: (0.5, state[1][1])}])


@pytest.mark.parametrize(
    "value", [collections.deque(), Path(), 1 << 3000, np.array(["a"])], ids=type
)
def test_unsupported_state_is_named_and_run_is_saved_with_last_valid_state(value):
    def on_report(self, run, metrics):
        self.value = value
        run.set_env_attribute("reward", 2)

    methods = {"value": 0, "on_report": on_report, "state_dict": lambda self: {"x": [self.value]}}
    with pytest.raises(UsageError, match=r"Example\.state_dict\(\)\['x'\]\[0\] is a"):
        train(make_callback(**methods))
    saved = read_newest_checkpoint()
    assert saved.steps >= 50
    assert saved.callbacks == {"states": {"Example": {"x": [0]}}}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("reward", object(), "cannot hold"), ("api_key", "abcd", "credential"), ("x", 1, "no attr")],
)
def test_invalid_attribute_is_refused_and_not_saved(name, value, message):
    callback = make_callback(on_report=lambda _, run, __: run.set_env_attribute(name, value))
    with pytest.raises(UsageError, match=message):
        train(callback)
    assert read_newest_checkpoint().callbacks == {}


@pytest.mark.parametrize("hook", ["on_episode", "on_report", "on_checkpoint", "on_end"])
def test_exception_in_hook_propagates_after_saving(hook):
    with pytest.raises(ZeroDivisionError, match="The last checkpoint is"):
        train(make_callback(**{hook: lambda *_: 1 / 0}))
    assert (
        read_newest_checkpoint().steps
        == read_json_lines(Path("logs/run/metrics.jsonl"))[-1]["step"]
    )


def test_best_checkpoint_follows_changed_task():
    def on_report(self, run, metrics):
        run.set_env_attribute("reward", 1 if run.step < 150 else 0.5)

    result = train(make_callback(on_report=on_report), settings="steps=400")
    assert load_checkpoint(result.best)["score"] == 2

    callback = make_callback(on_start=lambda _, run: run.set_env_attribute("reward", 0.25))
    train(callback, settings="steps=600", resume=True)
    assert load_checkpoint(result.best)["score"] == 1
    assert load_checkpoint("checkpoints/run/superseded-1/best.pt")["score"] == 2


def test_attribute_is_set_and_restored_with_device_collector():
    def on_report(self, run, metrics):
        run.set_env_attribute("_options", {"masked": False})  # rewards then depend on actions

    env = get_env_config(constant_reward=True).model_dump()
    settings = {"env": env, "name": "run", "device": "cpu", "runtime.envs": 4}
    settings |= {"learn.rollout": 8, "learn.batch": 32, "log.every_steps": 50, "log.window": 20}
    first = ga3c.train(settings, steps=300, callbacks=make_callback(on_report=on_report))
    assert first.metrics[0]["return_mean"] == 5 > first.score
    assert ga3c.train(settings, steps=600, resume=True).score < 5


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("absent:Mine", "no module 'absent'"),
        ("pathlib:Path", "must subclass"),
        ("{type: 'sample_callbacks:RisingReward', options: {max_levl: 1}}", "'max_level'"),
    ],
)
def test_invalid_entry_is_refused_before_writing_files(run_command, entry, message):
    assert message in run_command(f'{TRAIN} "callbacks=[{entry}]"', status=2).stderr
    assert not list(Path().iterdir())


def test_foreign_checkpoint_needs_callback_and_trust_only_to_resume(run_command):
    run_command(f"{TRAIN} name=run {RISING}")
    contents = load_checkpoint(read_newest_checkpoint().path)
    contents["config"] |= {"name": "copy", "callbacks": ["absent:RisingReward"]}
    contents["config"]["env"]["id"] = "Constant-v0"
    torch.save(contents, "shared.pt")
    run_command("eval shared.pt --episodes 2")
    assert ga3c.load("shared.pt").config.callbacks == []
    for override in ("", "callbacks=[]"):
        message = run_command(f"resume shared.pt steps=200 {override}", status=2).stderr
        assert "absent:RisingReward, and set attributes" in message and "--trust" in message
    run_command(f"resume shared.pt steps=200 --trust {RISING}")


def test_callbacks_page_example_logs_level(monkeypatch):
    monkeypatch.delitem(sys.modules, "corridor", raising=False)
    run_page_examples("callbacks.md")
    lines = read_json_lines(Path("logs/corridor/metrics.jsonl"))
    assert lines[-1]["level"] == 1 + sum((line["return_mean"] or 0) > 0.7 for line in lines)


@slow
def test_curriculum_continues_at_saved_level_after_sigkill(workspace):
    command = workspace.start(f"{CONSTANT} {RISING} checkpoint.every_seconds=1")
    command.wait_until(lambda: len(workspace.list_checkpoints("run")) > 1)
    command.wait_for_training("run")
    os.kill(command.pid, signal.SIGKILL)
    command.assert_exit_status(-signal.SIGKILL)
    saved = workspace.load_newest_checkpoint("run")
    step, state = saved["learner"]["steps"], saved["callbacks"]["states"]["RisingReward"]
    assert state["episode_count"] == saved["progress"]["episodes"]

    workspace.run(f"resume steps={step + 2000} log.every_steps=1000M")
    returns = {row["return"] for row in workspace.read_episodes("run") if row["step"] > step}
    assert returns == {4 * state["level"]}
    levels = [line["level"] for line in workspace.read_metrics("run")]
    assert levels == list(range(2, state["level"] + 2))


@slow
def test_command_shows_traceback_of_callback_and_exits_1(workspace):
    error = workspace.run(f"{CONSTANT} callbacks=[sample_callbacks:Failing]", status=1).stderr
    assert 'raise ValueError("the callback broke")' in error and "ga3c resume run" in error
    assert workspace.load_newest_checkpoint("run")["learner"]["steps"] > 0
    workspace.assert_no_leftover_processes()


@slow
def test_attribute_that_agents_reject_is_not_saved(workspace):
    message = workspace.assert_usage_error(f"{CONSTANT} callbacks=[sample_callbacks:Misspelling]")
    assert "no attribute 'rewrd'" in message
    assert workspace.load_newest_checkpoint("run")["callbacks"]["env_attributes"] == {"reward": 2}
