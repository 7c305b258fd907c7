"""Merges a file's or a caller's settings over those that they extend."""

from collections.abc import Sequence
from functools import reduce

from ga3c.config.scalars import NULLS
from ga3c.config.schema import CUSTOM_EMBEDDER_KEYS, EmbedderConfig
from ga3c.config.tree import Node, build_typed_tree, get_value, merge_trees, remove_key

_LOGGED_KEYS = {"name", "seed", "device", "env", "model", "learn", "runtime", "stop", "checkpoint"}
# How 0.4.0 behaved, for settings that it lacked and whose defaults now depend on the spaces.
_IMPLICIT_LOGGED_SETTINGS = {
    "model": {"value_scale": 1},
    "learn": {"decoupled_clip": False, "target_kl": None, "muon_scale": 0.5, "muon_damping": False},
    "runtime": {"overlap": True},
}
_CORES_BY_OPTION = {
    "first_size": {"dual_lstm"},
    "horizon": {"lstm", "dual_lstm"},
    "layers": {"min_gru"},
    "window": {"min_gru"},
}


def apply_layers(base: Node, layers: Sequence[Node]) -> Node:
    """A new core or embedder type drops the settings of `base` that it would reject."""
    changes = reduce(merge_trees, layers, Node({}, base.source_location))
    if _get_core(changes) != _get_core(base):
        base = _remove_unused_core_keys(base, _get_core(changes))
    return reduce(_merge_layer, layers, remove_unused_embedder_keys(base, changes))


def migrate_logged_config(tree: Node) -> Node:
    """0.4.0 logged every section but `gpu`, including the settings that it ignored."""
    if not tree.value.keys() >= _LOGGED_KEYS or "gpu" in tree.value:
        return tree
    tree = merge_trees(build_typed_tree(_IMPLICIT_LOGGED_SETTINGS, tree.source_location), tree)
    return remove_unused_embedder_keys(_remove_unused_core_keys(tree, _get_core(tree)), tree)


def remove_unused_embedder_keys(tree: Node, layer: Node) -> Node:
    """Remove the built-in embedder's settings from each input that `layer` gives a custom type."""
    embedders = get_value(layer, ("model", "embedders"))
    for name, embedder in embedders.items() if isinstance(embedders, dict) else ():
        if str(get_value(embedder, ("type",)) or "") not in NULLS:
            for key in EmbedderConfig.model_fields.keys() - CUSTOM_EMBEDDER_KEYS:
                tree = remove_key(tree, ("model", "embedders", name, key))
    return tree


def _remove_unused_core_keys(tree: Node, core: str) -> Node:
    if core == "none":
        return reduce(remove_key, [("model", "core_options"), ("model", "core_inputs")], tree)
    if not core or ":" in core:
        return tree
    unused_options = (option for option, cores in _CORES_BY_OPTION.items() if core not in cores)
    return reduce(remove_key, [("model", "core_options", x) for x in unused_options], tree)


def _get_core(tree: Node) -> str:
    return str(get_value(tree, ("model", "core")) or "").lower()


def _merge_layer(base: Node, layer: Node) -> Node:
    """A key that `layer` sets also overrides the `gpu` section of `base`."""
    if "gpu" in base.value:
        gpu_section = _remove_overridden_keys(base.value["gpu"], layer)
        base = Node(base.value | {"gpu": gpu_section}, base.source_location)
    return merge_trees(base, layer)


def _remove_overridden_keys(section: Node, layer: Node) -> Node:
    if not (isinstance(section.value, dict) and isinstance(layer.value, dict)):
        return section
    remaining = {
        key: _remove_overridden_keys(child, layer.value[key]) if key in layer.value else child
        for key, child in section.value.items()
        if key not in layer.value or isinstance(child.value, dict)
    }
    return Node(remaining, section.source_location)
