"""`device=auto` falls back to the next slower settings, and logs the reason."""

import pytest
import torch
from cli import TINY
from gymnasium.spaces import Box, Discrete
from training import make_test_config

from ga3c.acceleration import options
from ga3c.config import load_config, resolve_gpu_section
from ga3c.distributed.group import SINGLE_PROCESS
from ga3c.errors import RunError, UsageError
from ga3c.spaces import Spaces
from ga3c.storage.comparison import resolve_gpu_section_like_saved
from ga3c.training import gpu_trial
from ga3c.training.gpu_trial import Stage, TrialFailure

SPACES = Spaces.from_gymnasium(Box(-1, 1, (2,)), Discrete(2))
OUT_OF_MEMORY = "OutOfMemoryError: CUDA out of memory."


@pytest.fixture
def select_settings(monkeypatch):
    """Select settings on a simulated GPU whose trial result is `trial(config)`."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)

    def select(trial, *settings):
        monkeypatch.setattr(gpu_trial, "run_trial", lambda config, _: trial(config))
        config = make_test_config("learn.batch=64", "gpu.learn.batch=4096", *settings)
        return gpu_trial.select_settings(config, SPACES, SINGLE_PROCESS)

    return select


def fail_unless(condition, stage, reason="RuntimeError: failed"):
    return lambda config: None if condition(config) else TrialFailure(stage, reason)


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        (
            fail_unless(lambda x: x.runtime.cuda_graphs is False, Stage.CAPTURE),
            ("cuda", 4096, "auto", False),
        ),
        (
            fail_unless(lambda x: x.runtime.collector == "ga3c", Stage.ENVIRONMENT),
            ("cuda", 4096, "ga3c", None),
        ),
        (
            fail_unless(lambda x: x.learn.batch == 64, Stage.BUILD, OUT_OF_MEMORY),
            ("cuda", 64, "auto", None),
        ),
        (fail_unless(lambda x: False, Stage.EAGER), ("cpu", 64, "auto", None)),
    ],
    ids=["capture", "maze kernel", "memory", "eager"],
)
def test_failed_trial_selects_next_slower_settings(select_settings, caplog, trial, expected):
    saved, config = select_settings(trial)
    runtime = config.runtime
    assert (config.device, config.learn.batch, runtime.collector, runtime.cuda_graphs) == expected
    assert len(caplog.messages) == 1 and "Error: " in caplog.text
    assert (saved.device, saved.runtime) == ("auto", make_test_config().runtime)


def test_persistent_out_of_memory_ends_on_cpu(select_settings):
    _, config = select_settings(lambda _: TrialFailure(Stage.BUILD, OUT_OF_MEMORY))
    assert (config.device, config.learn.batch) == ("cpu", 64)


def test_gpu_without_kernels_selects_cpu(select_settings, monkeypatch, caplog):
    for module in (options, gpu_trial):
        monkeypatch.setattr(module, "find_kernel_error", lambda _: "no kernel image is available")
    _, config = select_settings(
        lambda config: TrialFailure(Stage.BUILD, gpu_trial.try_settings(config, SPACES, None))
    )
    assert (config.device, config.learn.batch) == ("cpu", 64)
    assert len(caplog.messages) == 1 and "no kernel image" in caplog.text
    assert options.choose_device("auto").type == "cpu"
    with pytest.raises(UsageError, match="no kernel image"):
        options.choose_device("cuda")


def test_requested_gpu_is_not_replaced_by_cpu(select_settings):
    with pytest.raises(RunError, match="Training on cuda fails"):
        select_settings(fail_unless(lambda x: False, Stage.EAGER), "device=cuda")


def test_crash_during_capture_is_contained_in_trial_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = make_test_config(
        "device=cpu", "runtime.cpu_graphs=true", "model.network=faulty_models:CaptureCrashNetwork"
    )
    failure = gpu_trial.run_trial(config, SPACES)
    assert failure == TrialFailure(Stage.CAPTURE, "Killed by SIGKILL (exit code -9).")


def test_trial_passes_with_working_settings():
    config = make_test_config("device=cpu", "learn.epochs=1", "runtime.cpu_graphs=true")
    stage = type("SharedValue", (), {"value": Stage.BUILD})
    assert gpu_trial.try_settings(config, SPACES, stage) is None
    assert stage.value == Stage.CAPTURE


@pytest.mark.gpu
def test_uncapturable_model_trains_on_cuda_without_graphs(workspace):
    model = "model.network=faulty_models:HostReadNetwork runtime.cuda_graphs=true"
    command = workspace.start_python(f"-m ga3c train {TINY} {model} steps=500")
    assert "Falling back to runtime.cuda_graphs=false" in command.assert_exit_status(0).stderr
    assert " on cuda" in command.stdout


@pytest.mark.parametrize("started_on_gpu", [True, False])
def test_resumed_run_keeps_sizes_of_original_device(started_on_gpu):
    preset = load_config("maze-full")
    saved = resolve_gpu_section(preset, started_on_gpu)
    assert resolve_gpu_section_like_saved(saved, preset) == saved
    assert (saved.learn.optimiser == "muon") == started_on_gpu
