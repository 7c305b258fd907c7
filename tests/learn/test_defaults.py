import json
from pathlib import Path

import pytest
from cli import load_checkpoint
from gymnasium.spaces import Box, Discrete
from training import make_navigation_spaces, make_test_config

from ga3c.config import Config, EnvConfig, dump_config, from_python, load_config
from ga3c.config.flattening import SPACE_DEPENDENT_KEYS, flatten_settings
from ga3c.learn import defaults
from ga3c.learn.defaults import apply_vector_defaults
from ga3c.metrics.jsonl import read_json_lines
from ga3c.spaces import Spaces

VECTOR = Spaces.from_gymnasium(Box(-1, 1, (4,)), Discrete(2))
SIZES = "steps=32 learn.rollout=4 learn.batch=16 runtime.envs=4 runtime.agents=0"
TRAIN = f"train env.id=CartPole-v1 {SIZES}"
# What a run of 0.4.0 has saved for the same command.
OLD_SETTINGS = (
    "model.activation=null model.policy.std=1 learn.epochs=4 learn.minibatches=1 learn.gamma=0.99 "
    "learn.lr=1e-3 learn.lr_end=null learn.advantage_floor=0.3 learn.beta=0.003 "
    "learn.beta_end=null learn.optimiser=adam learn.muon_scale=0.5 learn.decoupled_clip=false "
    "model.value_scale=1 learn.target_kl=null learn.muon_damping=false runtime.overlap=true"
)


def load_saved_config(name):
    return load_checkpoint(max(Path("checkpoints", name).glob("step_*.pt")))["config"]


def test_vector_defaults_fill_only_unset_settings():
    config = apply_vector_defaults(make_test_config("learn={lr: 1e-3, lr_end: null}"), VECTOR)
    assert (config.learn.lr, config.learn.lr_end) == (1e-3, None)
    assert (config.learn.epochs, config.runtime.overlap, config.model.activation) == (
        8,
        False,
        "relu",
    )
    assert config.model.embedders["observation"].layer_norm


@pytest.mark.parametrize(("envs", "expected_lag"), [(2, 0), (4, 0), (3, None), (16, 1.5)])
def test_run_without_overlap_has_least_lag_and_drops_nothing(run_command, envs, expected_lag):
    run_command(TRAIN)
    run_command(f"resume steps=800 runtime.envs={envs}")
    metrics = read_json_lines(Path("logs/cartpole-1/metrics.jsonl"))[-1]
    assert metrics["dropped_rollouts"] == 0
    if expected_lag is not None:
        assert metrics["policy_lag"] == pytest.approx(expected_lag, rel=0.2)


@pytest.mark.parametrize(("core", "optimiser"), [("gru", "muon"), ("dual_lstm", "adam")])
def test_vector_defaults_choose_optimiser_by_core(core, optimiser):
    config = apply_vector_defaults(make_test_config(f"model.core={core}"), VECTOR)
    assert (config.learn.optimiser, config.learn.epochs) == (optimiser, 4)


def test_vector_defaults_skip_images():
    config = make_test_config()
    assert apply_vector_defaults(config, make_navigation_spaces()) is config


def test_train_resume_keeps_settings_that_preset_of_0_4_0_gave(run_command):
    old_preset = "model.core_options.size=8 learn.gae_lambda=0.8 learn.preserve_values=false"
    run_command(f"{TRAIN} model.core=lstm {OLD_SETTINGS} {old_preset}")
    for steps in (64, 96):
        expected = load_saved_config("cartpole-1") | {"steps": steps}
        run_command(f"{TRAIN} model.core=lstm steps={steps} --resume")
        assert load_saved_config("cartpole-1") == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["model.core=lstm"], {"size": 64}),
        (["model.core=lstm", "model.core_options={}"], {}),  # as in a log of 0.4.0
        (["model.core=lstm", "model.core_options.horizon=9"], {"size": 64, "horizon": 9}),
        (["model.core=gru", "model.core_options.size=8"], {"size": 8}),
        (["model.core=none"], {}),
    ],
)
def test_vector_defaults_set_core_size_unless_it_is_given(settings, expected):
    assert apply_vector_defaults(make_test_config(*settings), VECTOR).model.core_options == expected


@pytest.mark.parametrize("settings", [[], ["model.activation=tanh"], ["model.core=lstm"]])
def test_dumped_config_is_unchanged_by_vector_defaults(settings, tmp_path):
    config = apply_vector_defaults(make_test_config(*settings), VECTOR)
    (path := tmp_path / "config.yaml").write_text(dump_config(config))
    assert apply_vector_defaults(load_config(str(path)), VECTOR).model_dump() == config.model_dump()


@pytest.mark.parametrize(("settings", "activation"), [(OLD_SETTINGS, None), ("", "relu")])
def test_resume_and_start_from_keep_defaults_of_saved_run(run_command, settings, activation):
    run_command(f"{TRAIN} {settings}")
    expected = load_saved_config("cartpole-1") | {"steps": 64}
    assert "Resuming cartpole-1" in run_command(f"{TRAIN} steps=64 --resume").stdout
    assert load_saved_config("cartpole-1") == expected
    run_command(f"{TRAIN} name=next start_from=cartpole-1 learn.objective=vtrace")
    assert load_saved_config("next")["learn"]["optimiser"] == "muon"
    assert load_saved_config("next")["model"]["activation"] == activation


def test_config_logged_by_0_4_0_is_unchanged_by_vector_defaults(tmp_path):
    logged = make_test_config().model_dump(exclude={"gpu": True, "model": {"value_scale"}})
    for key in ("decoupled_clip", "target_kl", "muon_scale", "muon_damping"):
        del logged["learn"][key]
    del logged["runtime"]["overlap"]
    (path := tmp_path / "config.yaml").write_text(json.dumps(logged))
    resolved = apply_vector_defaults(load_config(str(path)), VECTOR)
    assert resolved.model_dump() == make_test_config().model_dump()


def test_config_object_gets_same_defaults_as_dict():
    config = Config(env=EnvConfig(id="CartPole-v1"))
    config.env.kwargs["sutton_barto_reward"] = True
    resolved = apply_vector_defaults(from_python(config), VECTOR)
    assert (resolved.learn.epochs, resolved.env.kwargs) == (8, {"sutton_barto_reward": True})


def test_space_dependent_keys_match_vector_defaults():
    tables = [x for name, x in vars(defaults).items() if name.endswith("_DEFAULTS")]
    keys = {key for table in tables for key in flatten_settings(table)}
    assert keys == set(SPACE_DEPENDENT_KEYS)
