"""The comparison of a checkpoint's settings with a run's, and what each difference invalidates."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ga3c.config import Config, EmbedderConfig, redact_config, resolve_gpu_section
from ga3c.config.credentials import find_credential_paths
from ga3c.config.introspection import KeyPath, format_key
from ga3c.errors import UsageError
from ga3c.plugins import FACTORY_PREFIX
from ga3c.spaces import Spaces
from ga3c.storage.digests import redact_saved_config
from ga3c.storage.input_files import embed_map_file

MAX_VALUE_CHARACTERS = 60


class Effect(Enum):
    NETWORK = auto()  # the saved weights would compute another function
    OPTIMISER = auto()  # the saved optimiser state does not apply
    ENVIRONMENT = auto()  # another experiment, whose scores are not comparable
    ORIGIN = auto()  # another experiment in the same environment
    SCORING = auto()  # scores are measured differently
    LEARNING = auto()
    NONE = auto()


# The first pattern that matches the whole key applies.
_EFFECTS = {
    r"model\.(init|value_scale|core_options\.horizon|embedders\..+\.dropout)": Effect.LEARNING,
    r"model\.policy\.(std|std_end|mean_penalty|logit_scale|min_probability|log_floor)": (
        Effect.LEARNING
    ),
    r"model\.heads\..+\.(weight|options\..+)|env\.life_ends_return": Effect.LEARNING,
    r"model\..+": Effect.NETWORK,
    r"learn\.(optimiser|dual_optimiser)": Effect.OPTIMISER,
    r"learn\..+|callbacks": Effect.LEARNING,
    r"env\.(allows_early_reset|autoreset_mode)": Effect.NONE,
    r"env\..+": Effect.ENVIRONMENT,
    r"seed|start_from": Effect.ORIGIN,
    r"eval\.(episodes|greedy|seed|max_steps)|log\.window": Effect.SCORING,
    r".+": Effect.NONE,
}
_IGNORED_KEYS = re.compile(r"name|checkpoint\.root|log\.root|gpu\..+")
_CLASS_KEYS = re.compile(
    r"model\.(network|core|dense_class|(embedders|heads)\..+\.type)|learn\.(objective|optimiser)"
)


@dataclass(frozen=True)
class SettingChange:
    key: str
    old: Any
    new: Any
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}: {_format_value(self.old)} -> {_format_value(self.new)}"


def compare_settings(saved: Config, current: Config, *effects: Effect) -> list[SettingChange]:
    """The changes that have one of `effects`, by default all. They contain no credential."""
    embedder_keys = [*saved.model.embedders, *current.model.embedders]
    old_values = _flatten_config(redact_saved_config(saved, current), embedder_keys)
    new_values = _flatten_config(redact_config(current), embedder_keys)
    if "text_map" in current.env.kwargs and "map_file" not in current.env.kwargs:
        old_values |= _read_saved_map(saved)
    changes = []
    for key in old_values | new_values:
        old, new = old_values.get(key), new_values.get(key)
        # repr, because NaN differs from itself.
        if old != new and repr(old) != repr(new) and not _IGNORED_KEYS.fullmatch(key):
            changes.append(SettingChange(key, old, new, _get_effect(key, old, new)))
    return [change for change in changes if not effects or change.effect in effects]


def resolve_gpu_section_like_saved(saved: Config, current: Config) -> Config:
    """`current` with or without its `gpu` section, whichever is closer to `saved`."""
    variants = (resolve_gpu_section(current, on_gpu) for on_gpu in (False, True))
    return min(variants, key=lambda variant: len(compare_settings(saved, variant)))


def apply_defaults_like_saved(saved: Config, current: Config, spaces: Spaces) -> Config:
    """`current` with the vector defaults; or, if `saved` lacks those, with the values of `saved`.

    A run of 0.4.0 lacks them, and its preset gave settings that today's leaves unset.
    """
    from ga3c.learn.defaults import apply_vector_defaults, fill_unset  # imports torch

    def count_changes(variant: Config) -> tuple[int, int]:
        changes = compare_settings(saved, variant)
        return sum(change.effect is Effect.NETWORK for change in changes), len(changes)

    defaulted = apply_vector_defaults(current, spaces)
    if count_changes(defaulted) <= count_changes(current):
        return defaulted
    runtime = {"envs": saved.runtime.envs}
    return fill_unset(current, {"model": saved.model, "learn": saved.learn, "runtime": runtime})


def apply_defaults_for_source(source: Config, current: Config, spaces: Spaces) -> Config:
    """`current` with the vector defaults, but with a network that fits the weights of `source`."""
    from ga3c.learn.defaults import apply_vector_defaults

    defaulted = apply_vector_defaults(current, spaces)
    variants = defaulted, defaulted.model_copy(update={"model": current.model})
    return min(variants, key=lambda x: len(compare_settings(source, x, Effect.NETWORK)))


def format_changes(changes: Iterable[SettingChange]) -> str:
    return "\n".join(f"  {change}" for change in changes)


def check_state_compatible(saved: Config, current: Config) -> None:
    """Refuse settings under which the saved weights or optimiser state change their meaning."""
    if changes := compare_settings(saved, current, Effect.NETWORK, Effect.OPTIMISER):
        raise UsageError(
            f"These settings cannot differ from the checkpoint's:\n{format_changes(changes)}\n"
            "To initialise a new run from its weights, use start_from."
        )


def find_score_changes(saved: Config, current: Config) -> list[SettingChange]:
    """The changes that make the scores by which best.pt is chosen incomparable."""
    changes = compare_settings(saved, current)
    if saved.eval.is_enabled != current.eval.is_enabled:
        return [change for change in changes if change.key.startswith("eval.every_")]
    section = "eval." if current.eval.is_enabled else "log."
    return [
        change
        for change in changes
        if change.effect is Effect.ENVIRONMENT
        or (change.effect is Effect.SCORING and change.key.startswith(section))
    ]


def _get_effect(key: str, old: Any, new: Any) -> Effect:
    if _CLASS_KEYS.fullmatch(key) and ":" in str(old) and ":" in str(new):
        if old.partition(":")[2] == new.partition(":")[2]:  # the class moved to another module
            return Effect.NONE
    elif (key == "env.id" and old.startswith(FACTORY_PREFIX)) or (
        key == "start_from" and new is None
    ):  # a checkpoint has only its name
        return Effect.NONE
    return next(effect for keys, effect in _EFFECTS.items() if re.fullmatch(keys, key, re.DOTALL))


def _read_saved_map(saved: Config) -> dict[str, Any]:
    """Up to 0.4.0, a checkpoint held only the path of its map."""
    with suppress(UsageError):
        kwargs = embed_map_file(saved).env.kwargs
        return {f"env.kwargs.{key}": kwargs.get(key) for key in ("map_file", "text_map")}
    return {}


def _flatten_config(settings: dict[str, Any], embedder_keys: Iterable[str]) -> dict[str, Any]:
    for key in embedder_keys:
        settings["model"]["embedders"].setdefault(key, EmbedderConfig().model_dump())
    return _flatten_settings(settings, (), find_credential_paths(settings))


def _flatten_settings(value: Any, path: KeyPath, excluded_paths: set[KeyPath]) -> dict[str, Any]:
    if path in excluded_paths:
        return {}
    if isinstance(value, dict):
        children = (_flatten_settings(x, (*path, key), excluded_paths) for key, x in value.items())
        return {key: leaf for leaves in children for key, leaf in leaves.items()}
    return {format_key(path): value}


def _format_value(value: Any) -> str:
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]}..."
