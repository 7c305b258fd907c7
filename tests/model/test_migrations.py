"""Configs and weights of 0.4.0 keep their meaning."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from training import make_navigation_spaces, make_network, make_test_config

from ga3c.model.build import build_network
from ga3c.model.migrations import migrate_model
from ga3c.spaces import Spaces

LSTM = ["model.core=lstm", "model.core_options.size=4"]
TABLE = Box(-np.inf, np.inf, (5, 6))


def migrate_config(spaces, *settings, weights=None):
    config, _ = migrate_model(make_test_config(*settings).model, spaces, weights or {})
    return config


def test_migration_leaves_maze_config_unchanged():
    config = make_test_config(preset="maze-full").model
    assert migrate_model(config, make_navigation_spaces(), {})[0] == config


def test_migration_keeps_table_as_image():
    spaces = Spaces.from_gymnasium(Dict(cars=TABLE, label=TABLE), Discrete(2), targets=["label"])
    network = build_network(migrate_config(spaces), spaces)
    assert network.trunk.embedders.cars.layout == "hw"
    assert (network.layers.default_activation, network.value_trunk) == ("relu", None)


def test_migration_finds_targets_of_user_head_without_import():
    spaces = Spaces.from_gymnasium(Dict(cars=TABLE, label=TABLE), Discrete(2))
    weights = {"trunk.embedders.cars.layers.conv1.bias": torch.zeros(16)}
    config = migrate_config(spaces, "model.heads.own.type=absent:Head", weights=weights)
    assert list(config.embedders) == ["cars"]


def test_migration_keeps_layers_of_configured_core_input():
    config = migrate_config(make_navigation_spaces(), *LSTM, "model.embedders.velocity.rescale=2")
    assert (
        build_network(config, make_navigation_spaces()).trunk.embedders.velocity.output_size == 64
    )


@pytest.mark.parametrize(
    ("ignored", "other_settings"),
    [
        ("model.core_options.siez=8", []),
        ("model.core_options.first_size=8", LSTM),
        ("model.core_inputs=[velocty]", LSTM),
        ("model.core_inputs=[arm]", LSTM),
        ("model.core_inputs=[cell, arm/angle]", LSTM),
        ("model.core_inputs=[cell]", []),
        ("model.embedders.cell.rescale=2", []),
    ],
)
def test_migration_removes_ignored_setting(ignored, other_settings):
    spaces = Spaces.from_gymnasium(
        Dict(cell=Discrete(2), arm=Dict(angle=Box(0, 1, (2,)))), Discrete(2)
    )
    network = build_network(migrate_config(spaces, ignored, *other_settings), spaces)
    assert repr(network) == repr(make_network(spaces, *other_settings))


def test_migration_renames_and_completes_weights():
    observation = Dict(type=Box(0, 1, (1,)), time=Box(0, np.inf, (1,), np.int64))
    spaces = Spaces.from_gymnasium(observation, Discrete(2))
    network = make_network(spaces, *LSTM)
    old_weights = {
        name.replace(".type_.", ".type."): torch.zeros_like(tensor)
        for name, tensor in network.state_dict().items()
        if not name.endswith((".origin", ".reward_feature.scale"))
    }
    network.load_state_dict(migrate_model(network.config, spaces, old_weights)[1])
    assert network.trunk.reward_feature.scale == 1
    assert network.returns.std.item() == pytest.approx(1e-3)
    assert network.trunk.embedders.type_.input.moments.std.item() == pytest.approx(1e-6)
