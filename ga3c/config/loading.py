"""Builds a `Config` from each kind of source. An invalid one raises `UsageError`."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

from ga3c.config.credentials import check_variables
from ga3c.config.files import read_source
from ga3c.config.flattening import flatten_settings, is_within
from ga3c.config.layers import apply_layers, remove_unused_embedder_keys
from ga3c.config.overrides import COMMAND_LINE, parse_override
from ga3c.config.python_values import build_settings_tree
from ga3c.config.schema import Config
from ga3c.config.tree import Node, build_typed_tree, merge_trees
from ga3c.config.validation import validate_config, validate_layer

TRAINING_KEYS = ("steps", "model", "learn", "runtime", "gpu")


def load_config(source: str | None, overrides: Sequence[str] = ()) -> Config:
    """A preset, a YAML file or just the defaults, with `key=value` overrides on top."""
    config = validate_config(_merge_overrides(read_base_tree(source), overrides))
    check_variables(config)
    return config


def apply_overrides(config: Config, overrides: Sequence[str]) -> Config:
    """A copy of the config with `key=value` overrides on top."""
    tree = build_typed_tree(config.model_dump(), "the saved config")
    return validate_config(_merge_overrides(tree, overrides))


def load_selected_overrides(overrides: Sequence[str], keys: Collection[str]) -> Config:
    """The defaults with only those `keys` of the overrides, before the saved config is known."""
    tree = _merge_overrides(Node({}, COMMAND_LINE), overrides)
    validate_layer(tree)
    selected = [node for key, node in split_layer(tree).items() if key in keys]
    defaults = build_typed_tree({"env": {"id": "any"}}, COMMAND_LINE)
    return validate_config(reduce(merge_trees, selected, defaults))


def get_override_keys(overrides: Sequence[str]) -> list[str]:
    """The dotted keys that the overrides set, also with the form `section={key: value}`."""
    return list(split_layer(_merge_overrides(Node({}, COMMAND_LINE), overrides)))


def from_dict(data: dict[str, Any], origin: str) -> Config:
    """The inverse of `model_dump`. Error messages give `origin` as the source location."""
    tree = build_typed_tree(data, origin)
    return validate_config(remove_unused_embedder_keys(tree, tree))  # 0.4.0 saved and ignored them


def from_python(
    source: str | Config | Mapping[str, Any] | None, *changes: Mapping[str, Any]
) -> Config:
    """A preset, a file, a config or a dict, with dicts of settings on top."""
    layers = list(map(build_settings_tree, changes))
    return validate_config(apply_layers(read_base_tree({} if source is None else source), layers))


def read_base_tree(source: str | Config | Mapping[str, Any] | None) -> Node:
    """The settings of a preset, a file, a config or a dict, not yet validated."""
    if source is None:
        return Node({}, COMMAND_LINE)
    if isinstance(source, str):
        return read_source(source)
    if not isinstance(source, Config):
        return build_settings_tree(source)
    # Unset keys stay unset, as their defaults may depend on the spaces, unless edited in place.
    dumps = source.model_dump(exclude_defaults=True), source.model_dump(exclude_unset=True)
    return merge_trees(*map(build_settings_tree, dumps))


def substitute_preset(config: Config, source: str, substitute: Config) -> Config:
    """`config`, which is `source` with overrides, had its preset been `substitute`."""
    base, settings = (flatten_settings(x.model_dump()) for x in (from_python(source), config))
    overrides = {
        key: value
        for key, value in settings.items()
        if is_within(key, TRAINING_KEYS) and (key not in base or base[key] != value)
    }
    tree = read_source(source, build_typed_tree(substitute.model_dump(), "the saved config"))
    result = validate_config(apply_layers(tree, [build_settings_tree(overrides)]))
    return config.model_copy(update={key: getattr(result, key) for key in TRAINING_KEYS})


def resolve_gpu_section(config: Config, on_gpu: bool) -> Config:
    """A copy with an empty `gpu` section, whose settings are applied if `on_gpu`."""
    common = config.model_copy(update={"gpu": {}})
    if not (on_gpu and config.gpu):
        return common
    tree = build_typed_tree(common.model_dump(), "the config")
    return validate_config(merge_trees(tree, build_typed_tree(config.gpu, "gpu")))


def _merge_overrides(tree: Node, overrides: Sequence[str]) -> Node:
    return apply_layers(tree, list(map(parse_override, overrides)))


def split_layer(tree: Node) -> dict[str, Node]:
    """By dotted key, a tree that sets only that key."""
    trees = {}
    for key, child in tree.value.items():
        if isinstance(child.value, dict):
            for suffix, subtree in split_layer(child).items():
                trees[f"{key}.{suffix}"] = Node({key: subtree}, tree.source_location)
        else:
            trees[str(key)] = Node({key: child}, tree.source_location)
    return trees
