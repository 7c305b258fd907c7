"""The settings that a sweep varies, and the config at each combination of their values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ga3c.config import Config, check_variables
from ga3c.config.flattening import (
    FlatSettings,
    find_unresolved_keys,
    flatten_config,
    flatten_without_defaults,
    is_within,
)
from ga3c.config.layers import apply_layers
from ga3c.config.loading import read_base_tree, split_layer
from ga3c.config.overrides import parse_override
from ga3c.config.python_values import build_settings_tree
from ga3c.config.tree import Node
from ga3c.config.validation import validate_config
from ga3c.errors import UsageError
from ga3c.storage.input_files import embed_map_file
from ga3c.storage.lookup import ROOT_KEYS
from ga3c.sweeps.syntax import Distribution, parse_distribution, split_values
from ga3c.system.redaction import redact_arguments

# They do not change what a run learns, so they may differ when a sweep is continued.
OPERATIONAL_KEYS = (
    "name",
    "device",
    "checkpoint",
    *(f"log.{key}" for key in ("root", "sinks", "every_seconds", "pictures_every_seconds")),
    *(f"runtime.{key}_timeout" for key in ("step", "start", "stall", "rank")),
    "runtime.max_restarts",
    "eval.timeout",
    "log.sink_timeout",
)

Point = Mapping[str, Any]  # a value for each axis


class Space:
    def __init__(
        self,
        base: Node,
        settings: Iterable[tuple[str, Sequence[Any]]],
        build_layer: Callable[[str, Any], Node],
    ) -> None:
        """`settings` has each key with its values, in order of increasing precedence."""
        # The base is read once, so that editing the file does not change a running sweep.
        self._base, self._build_layer = base, build_layer
        self._settings = list(settings)
        self.axes: dict[str, Sequence[Any] | Distribution] = {}
        for key, values in self._settings:
            self.axes.pop(key, None)
            if axis := _parse_axis(key, values):
                self.axes[key] = axis

    @classmethod
    def from_overrides(cls, source: str | None, overrides: Sequence[str]) -> Self:
        pairs = (override.partition("=")[::2] for override in overrides)
        settings = [(key.strip(), split_values(text)) for key, text in pairs]
        for key, values in settings:
            if len(values) > 1 and "" in values:
                raise UsageError(f"{key} has an empty value. Remove the comma, or write null.")
        return cls(read_base_tree(source), settings, lambda key, x: parse_override(f"{key}={x}"))

    @classmethod
    def from_python(
        cls, source: str | Config | Mapping[str, Any] | None, settings: Iterable[tuple[str, Any]]
    ) -> Self:
        """A list, tuple, range or array holds the alternatives of its key."""
        lists: list[tuple[str, Any]] = [
            (key, x if isinstance(x, list | tuple | range | np.ndarray) else [x])
            for key, x in settings
        ]
        return cls(read_base_tree(source), lists, lambda key, x: build_settings_tree({key: x}))

    @cached_property
    def swept_keys(self) -> list[str]:
        """With `learn={lr: 1},{lr: 2}`, the axis is `learn` and the swept key is `learn.lr`."""
        keys: dict[str, object] = {}
        for key, axis in self.axes.items():
            for value in [axis.low] if isinstance(axis, Distribution) else axis:
                keys |= split_layer(self._build_layer(key, value))
        for key in keys.keys() & {"name", *ROOT_KEYS}:
            raise UsageError(f"{key} cannot be swept: it takes one value for all runs.")
        return list(keys)

    def build_config(self, point: Point) -> Config:
        layers = [
            self._build_layer(key, point.get(key, values[0]))
            for key, values in self._settings
            if key in point or not parse_distribution(key, values[0])  # else it was overridden
        ]
        config = validate_config(apply_layers(self._base, layers))
        check_variables(config)
        return embed_map_file(config)

    def get_swept_settings(self, config: Config) -> FlatSettings:
        unresolved_keys = find_unresolved_keys(config)
        settings = {k: x for k, x in flatten_config(config).items() if k not in unresolved_keys}
        return {k: settings[k] for key in self.swept_keys for k in settings if is_within(k, [key])}

    def get_definition(self, config: Config) -> FlatSettings:
        """The settings that identify a run."""
        return {
            key: value
            for key, value in flatten_without_defaults(config).items()
            if is_within(key, self.swept_keys) or not is_within(key, OPERATIONAL_KEYS)
        }


def _parse_axis(key: str, values: Sequence[Any]) -> Sequence[Any] | Distribution | None:
    """None for a fixed value."""
    if len(values) == 0:
        raise UsageError(f"{key} has no values. For an empty list as its value, pass [[]].")
    if isinstance(values, range):  # it may be too long to iterate
        axis: Any = values if len(values) > 1 else None
    elif len(values) == 1:
        axis = parse_distribution(key, values[0])
    else:
        axis = list(values)
        if any(parse_distribution(key, value) for value in values):
            raise UsageError(f"{key} takes either a list of values or one distribution.")
        assignments = [f"{key}={value}" for value in values if "${" not in str(value)]
        if redact_arguments(assignments) != assignments:
            raise UsageError(
                f"{key} holds a credential, which cannot be swept. "
                "If a comma is part of its value, put the value in quotes: key='\"a,b\"'."
            )
    return axis
