"""Resuming with other settings, and next to other runs."""

import errno
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cli import load_checkpoint
from in_process import SMALL, TRAIN, read_all_files

import ga3c
from ga3c.config import apply_overrides, from_dict, load_config, redact_config
from ga3c.errors import UsageError
from ga3c.storage import checkpoints
from ga3c.storage.comparison import check_state_compatible, compare_settings, find_score_changes
from ga3c.storage.digests import attach_digests, compute_digests
from ga3c.storage.retention import CheckpointManager
from ga3c.storage.run_directory import RunStore

MAP = "#####\n#S.G#\n#####"


def load_config_pair(common, change):
    return (load_config("cartpole", line.split()) for line in (common, f"{common} {change}"))


@pytest.mark.parametrize(
    "change",
    [
        "model.activation=relu",
        "model.embedders.observation.rescale=2",
        "model.normalise_observations=false",
        "model.policy.mean_activation=none",
        "model.options.temperature=2",
        "model.dense_class=mine:Other",
        "learn.optimiser=rmsprop",
    ],
)
def test_comparison_refuses_change_to_meaning_of_saved_state(change):
    with pytest.raises(UsageError, match=rf"(?s){change.partition('=')[0]}: .* -> .*start_from"):
        check_state_compatible(*load_config_pair("model.dense_class=mine:Dense", change))


@pytest.mark.parametrize(
    "change",
    [
        "learn.lr=0.5",
        "model.heads.d.weight=2",
        "model.embedders.other.dropout=0.1",
        "model.policy.mean_penalty=0",
        "model.dense_class=moved:Dense",
    ],
)
def test_comparison_reports_and_allows_training_only_change(change):
    saved, current = load_config_pair("model.dense_class=mine:Dense model.heads.d.weight=1", change)
    check_state_compatible(saved, current)
    assert [x.key for x in compare_settings(saved, current)] == [change.partition("=")[0]]


@pytest.mark.parametrize(
    ("common", "change", "is_comparable"),
    [
        ("", "learn.lr=0.5 seed=3 eval.episodes=5", True),
        ("env.kwargs.token=first", "env.kwargs.token=second", True),
        ("eval.every_steps=10", "eval.every_steps=20 log.window=7", True),
        ("", "log.window=7", False),
        ("", 'env.wrappers=[{"type":"ClipReward"}]', False),
        ("eval.every_steps=10", "eval.greedy=true", False),
        ("eval.every_steps=10", "eval.every_steps=null", False),
    ],
)
def test_scores_are_comparable_only_with_same_scoring_settings(common, change, is_comparable):
    assert (not find_score_changes(*load_config_pair(common, change))) == is_comparable


def test_resume_prints_and_records_changed_settings(run_command):
    run_command(f"{TRAIN} name=run learn.lr=2e-3")
    assert "learn.lr: 0.002 -> 0.0005" in run_command("resume steps=128 learn.lr=5e-4").stdout
    assert load_config("logs/run/superseded-config-1.yaml").learn.lr == 2e-3
    assert load_config("logs/run/config.yaml").learn.lr == 5e-4

    before = read_all_files()
    message = run_command("resume run name=fork steps=256 model.activation=tanh", 2).stderr
    assert "model.activation: relu -> tanh" in message
    assert "start_from" in run_command("resume run steps=256 start_from=run", 2).stderr
    assert read_all_files() == before


def test_resume_validates_overrides_against_saved_settings(run_command):
    run_command(f"{TRAIN} name=run")
    for path in Path("checkpoints/run").glob("*.pt"):
        contents = load_checkpoint(path)
        contents["config"]["eval"]["every_steps"] = 10**6
        torch.save(contents, path)
    assert "eval.target_return: null -> 490" in run_command("resume eval.target_return=490").stdout


def test_train_resume_continues_only_same_experiment(run_command):
    run_command(f"{TRAIN} --resume")
    assert "Training constant-2" in run_command(f"{TRAIN} env.kwargs.reward=-1 --resume").stdout
    assert "Training constant-3" in run_command(f"{TRAIN} learn.lr=0.5 --resume").stdout
    assert "Resuming constant-1" in run_command(f"{TRAIN} steps=96 --resume").stdout

    before = read_all_files()
    for change in ("env.kwargs.reward=-1", "seed=1", "model.activation=elu"):
        message = run_command(f"{TRAIN} name=constant-1 steps=1k {change} --resume", 2).stderr
        assert f"{change.partition('=')[0]}: " in message
    assert read_all_files() == before


def test_best_checkpoint_is_superseded_when_environment_changes(run_command):
    run_command(f"{TRAIN} name=run stop.target_return=4")
    best = Path("checkpoints/run/best.pt")
    previous = best.read_bytes()
    assert "superseded-1" in run_command("resume steps=192 env.kwargs.reward=0.5").stderr
    assert Path("checkpoints/run/superseded-1/best.pt").read_bytes() == previous
    assert load_checkpoint(best)["score"] == 2
    assert load_checkpoint(best)["config"]["env"]["kwargs"] == {"reward": 0.5}


def test_resume_detects_changed_variable(run_command, monkeypatch):
    train = f"{TRAIN} name=run env.kwargs.reward=${{REWARD}} env.kwargs.max_episode_steps=${{N}}"
    monkeypatch.setenv("N", "2")
    monkeypatch.setenv("REWARD", "7.03125")
    run_command(train)
    assert "env.kwargs" not in run_command(f"{train} steps=96 --resume").stdout

    monkeypatch.setenv("REWARD", "0.5")
    assert "env.kwargs.reward" in run_command(f"{train} steps=192 --resume", 2).stderr
    assert "superseded-1" in run_command("resume steps=192").stderr
    assert load_checkpoint("checkpoints/run/best.pt")["score"] == 1
    assert "env.kwargs" not in run_command("resume steps=256").stdout
    assert [path for path, data in read_all_files().items() if b"7.03125" in data] == []


@pytest.mark.parametrize(
    ("saved_value", "current_value", "is_changed"),
    [
        ("sim --level easy --password first", "sim --level easy --password second", False),
        ("sim --level easy --password first", "sim --level hard --password first", True),
        ("${LEVEL}", "easy", False),
        ("${LEVEL}", "${LEVEL}", True),
        ("${SIMULATOR_TOKEN}", "${SIMULATOR_TOKEN}", False),
    ],
)
def test_comparison_detects_change_to_redacted_value(
    saved_value, current_value, is_changed, monkeypatch
):
    def load_with_variables(value, variable_value):
        monkeypatch.setenv("LEVEL", variable_value)
        monkeypatch.setenv("SIMULATOR_TOKEN", variable_value)
        return load_config("cartpole", [f"env.kwargs.launch={value}"])

    original = load_with_variables(saved_value, "easy")
    current = load_with_variables(current_value, "hard")
    saved = from_dict(redact_config(original), "the checkpoint")
    attach_digests(saved, compute_digests(original))
    assert bool(compare_settings(saved, current)) == is_changed


def test_best_checkpoint_is_superseded_when_evaluation_is_enabled(run_command):
    run_command(f"{TRAIN} name=run")
    paths = RunStore(Path("checkpoints"), Path("logs")).get_run_paths("run")
    previous, checkpoint = paths.best.read_bytes(), checkpoints.read_newest_checkpoint(paths)
    config = apply_overrides(checkpoint.config, ["eval.every_steps=1k"])
    manager = CheckpointManager(paths, keep=1, by_evaluation=True)
    assert manager.save(replace(checkpoint, config=config, score=None))
    assert (paths.checkpoints / "superseded-1/best.pt").read_bytes() == previous
    assert load_checkpoint(paths.best)["score"] is None


@pytest.mark.parametrize("has_run_ids", [True, False])
def test_resume_refuses_log_directory_of_another_run(run_command, has_run_ids):
    run_command(f"{TRAIN} name=same checkpoint.root=archive log.root=scratch")
    shutil.rmtree("scratch")
    run_command(f"{TRAIN} name=same steps=256")
    for path in [] if has_run_ids else list(Path().rglob(".run_id")):
        path.unlink()
    before = read_all_files()
    message = run_command("resume same checkpoint.root=archive steps=128", 2).stderr
    assert "logs/same holds the logs of another run" in message
    assert int(run_command("list checkpoint.root=archive").stdout.split()[-3]) < 256
    assert read_all_files() == before


def test_run_name_is_released_after_failure_before_first_update(run_command):
    with suppress(ValueError, AssertionError):  # an environment's own error keeps its traceback
        run_command(f"{TRAIN} name=run env.kwargs.fault=raise")
    assert [path.name for path in Path("checkpoints/run").glob("step*")] == ["step_0000000000.pt"]
    assert "Training run" in run_command(f"{TRAIN} name=run").stdout
    assert "exists" in run_command(f"{TRAIN} name=run", 2).stderr


def test_checkpoint_embeds_map_file(run_command):
    Path("map.txt").write_text(MAP, encoding="utf-16")
    maze = "env.id=ga3c/Maze-Custom-v0 env.kwargs.map_file=map.txt env.kwargs.episode_steps=4"
    train = f"train {SMALL} {maze} model.inputs=[velocity] name=run"
    run_command(train)
    Path("map.txt").write_text(MAP.replace("S.G", "G.S"))
    assert ga3c.load("checkpoints/run/best.pt").config.env.kwargs["text_map"] == MAP
    assert "env.kwargs.text_map" in run_command(f"{train} --resume", 2).stderr
    assert "text_map" in run_command("resume run env.kwargs.map_file=map.txt").stdout

    Path("map.txt").unlink()
    assert "over 1 episodes" in run_command("eval run --episodes 1").stdout


def test_lock_excludes_second_holder_without_flock(tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    paths = RunStore(tmp_path, tmp_path).get_run_paths("run")
    with paths.hold_lock(), pytest.raises(UsageError, match="Another process"), paths.hold_lock():
        pass

    lease = paths.checkpoints / ".lease"
    lease.write_text("other-host 1")
    os.utime(lease, (0, 0))
    with paths.hold_lock():
        assert lease.read_text().endswith(f" {os.getpid()}")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["maze", "mine.yaml"])
def test_train_resume_keeps_settings_of_run_whose_preset_has_changed(run_command, source):
    def train(preset, arguments, status=0):
        Path("mine.yaml").write_text(f"extends: {preset}\nlearn: {{gamma: 0.5}}")
        sizes = "learn.batch=32 runtime.envs=2 runtime.agents=0 runtime.int8_acting=false"
        command = f"train {source.replace('maze', preset)} name=job {sizes} {arguments} --resume"
        return run_command(command, status)

    def load_saved_config():
        return load_checkpoint(max(Path("checkpoints/job").glob("step_*.pt")))["config"]

    train("maze-full", "steps=32 learn.beta=0.1")
    expected = load_saved_config() | {"steps": 64}
    expected["learn"]["beta"] = 0.2
    assert "keeps its settings" in train("maze", "steps=64 learn.beta=0.2").stdout
    assert load_saved_config() == expected
    assert "start_from" in train("maze", "steps=96 model.core=gru", 2).stderr
