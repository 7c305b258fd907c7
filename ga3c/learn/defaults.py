"""Defaults for a network without images, whose optimiser steps cost little.

They were chosen on the tuning half of `benchmarks/suite.py`. Each applies where the config does not
give that setting, and a run saves the resulting values.
"""

from collections.abc import Iterable
from typing import Any

from ga3c.config import Config, EmbedderConfig, ModelConfig, replace_settings
from ga3c.config.section import Section
from ga3c.config.training import AnySection
from ga3c.model.network import Network
from ga3c.spaces import Spaces

Defaults = dict[str, Any]

VECTOR_DEFAULTS: Defaults = {
    "model": {
        "activation": "relu",
        "policy": {"std": 0.5},
        "value_scale": 0.01,  # random initial values would outweigh the first sparse rewards
    },
    "learn": {
        "optimiser": "muon",
        "muon_scale": 0.3,
        "muon_damping": True,  # otherwise gradient noise degrades a converged policy
        "epochs": 8,
        "minibatches": 2,
        "target_kl": 0.03,  # otherwise policies with many action dimensions become unstable
        "decoupled_clip": True,
        "gamma": 0.997,  # at 0.99, LunarLander learns to hover
        "lr": 3e-3,
        "lr_end": 0.0,
        "beta_end": 0.0,
        "advantage_floor": 0.1,
    },
    "runtime": {"envs": 16, "overlap": False},  # policy lag lowers the sample efficiency
}
# In a small finite state space, high values would sustain a policy that loops without reward.
DISCRETE_INPUT_DEFAULTS: Defaults = {"learn": {"gamma": 0.99, "beta": 0.05}}
DISCRETE_ACTION_DEFAULTS: Defaults = {"learn": {"beta": 0.02}}
RECURRENT_DEFAULTS: Defaults = {"learn": {"epochs": 4}}
# Orthogonalising an LSTM's large matrices takes up to half of an update, and gained no score.
LSTM_DEFAULTS: Defaults = {"learn": {"optimiser": "adam"}}
CORE_SIZE, RESIZED_CORES = 64, ("lstm", "dual_lstm", "gru")


def apply_vector_defaults(config: Config, spaces: Spaces) -> Config:
    """Return `config` itself if it has an image input or a custom network."""
    if config.model.network or (network := Network(config.model, spaces)).has_image_input:
        return config
    if config.model.core in ("lstm", "dual_lstm"):
        config = fill_unset(config, LSTM_DEFAULTS)
    if config.model.core != "none":
        config = fill_unset(config, RECURRENT_DEFAULTS)
    if spaces.choices:
        if all(part.discrete for part in network.input_parts.values()):
            config = fill_unset(config, DISCRETE_INPUT_DEFAULTS)
        config = fill_unset(config, DISCRETE_ACTION_DEFAULTS)
    config = fill_unset(config, VECTOR_DEFAULTS)
    return replace_settings(config, model=_fill_model_mappings(config.model, network.input_parts))


def _fill_model_mappings(model: ModelConfig, input_keys: Iterable[str]) -> ModelConfig:
    """A mapping that is given as empty stays so, as in a config that a run has logged."""
    given_empty = {key for key in model.model_fields_set if not getattr(model, key)}
    embedders, core_options = dict(model.embedders), model.core_options
    if model.activation == "relu" and "embedders" not in given_empty:
        for key in input_keys:
            if not (embedder := embedders.get(key, EmbedderConfig())).type:
                embedders[key] = fill_unset(embedder, {"layer_norm": True})
    if model.core in RESIZED_CORES and "core_options" not in given_empty:
        core_options = {"size": CORE_SIZE} | core_options
    return model.model_copy(update={"embedders": embedders, "core_options": core_options})


def fill_unset(section: AnySection, values: Defaults | Section) -> AnySection:
    """A copy of `section` that has `values` for the settings that it does not give."""
    changes = {}
    for key, value in dict(values).items():
        if isinstance(current := getattr(section, key), Section):
            changes[key] = fill_unset(current, value)
        elif key not in section.model_fields_set:
            changes[key] = value
    return section.model_copy(update=changes)
