"""Settings as one mapping from dotted keys to plain values, for comparing many configs."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ga3c.config.credentials import redact_config
from ga3c.config.schema import Config, EnvConfig

FlatSettings = dict[str, Any]

# If one of these is unset, `ga3c.learn.defaults` may give it another value than the schema's.
SPACE_DEPENDENT_KEYS = (
    *("model.activation", "model.policy.std", "model.value_scale", "runtime.envs"),
    *("learn.optimiser", "learn.muon_scale", "learn.lr", "learn.lr_end", "learn.epochs"),
    *("learn.minibatches", "learn.decoupled_clip", "learn.gamma", "learn.beta", "learn.beta_end"),
    *("learn.advantage_floor", "learn.target_kl", "learn.muon_damping", "runtime.overlap"),
)


def flatten_settings(settings: Mapping[Any, Any], prefix: str = "") -> FlatSettings:
    """Lists are leaves, and an empty mapping has no entry."""
    flat: FlatSettings = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        flat |= flatten_settings(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def flatten_config(config: Config) -> FlatSettings:
    """JSON values without credentials."""
    return flatten_settings(json.loads(json.dumps(redact_config(config))))


@functools.cache
def get_default_settings() -> FlatSettings:
    return flatten_config(Config(env=EnvConfig(id="")))


def find_unresolved_keys(config: Config) -> set[str]:
    """The unset keys whose values are not known until the spaces are."""
    given = flatten_settings(config.model_dump(exclude_unset=True))
    return set(SPACE_DEPENDENT_KEYS) - given.keys()


def flatten_without_defaults(config: Config) -> FlatSettings:
    """The result is the same under a version that has more settings."""
    defaults = get_default_settings()
    kept_keys = set(SPACE_DEPENDENT_KEYS) - find_unresolved_keys(config)
    return {
        key: value
        for key, value in flatten_config(config).items()
        if key in kept_keys or key not in defaults or defaults[key] != value
    }


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Whether `key` is one of `sections`, or a setting inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def encode_value(value: Any) -> str:
    """A hashable form, in which NaN equals itself and true differs from 1."""
    return json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)


def format_value(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value and value.isprintable()
    return value if is_plain_text else encode_value(value)


def format_settings(settings: FlatSettings) -> str:
    return " ".join(f"{key}={format_value(value)}" for key, value in settings.items())
