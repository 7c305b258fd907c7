"""Readers of an environment's `info`. In a vector's, `_key` flags the members that gave `key`."""

import math
import numbers
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeGuard

import numpy as np

from ga3c.errors import UsageError

MAX_NESTING_DEPTH = 8  # `info` may contain itself


def extract_scalars(info: Any, path: tuple[Any, ...] = ()) -> dict[str, float]:
    """The finite numbers in `info`. Those of an inner dict are named `outer/inner`."""
    scalars: dict[str, float] = {}
    if not isinstance(info, Mapping) or len(path) > MAX_NESTING_DEPTH:
        return scalars
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, numbers.Real | np.bool_):
            with suppress(OverflowError):  # an integer beyond the range of float
                if math.isfinite(value):
                    scalars["/".join(map(str, (*path, key)))] = float(value)
        elif value is not info:
            scalars |= extract_scalars(value, (*path, key))
    return scalars


def extract_final_scalars(info: Mapping[str, Any], index: int, count: int) -> dict[str, float]:
    """`extract_scalars` for member `index` of `count`, whose episode has just ended."""
    final_info = info.get("final_info", info)
    if isinstance(final_info, Mapping):
        return extract_scalars(_select_member(final_info, index, count))
    return extract_scalars(final_info[index] if _is_batched(final_info, count) else None)


def read_lives(info: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    """`info["lives"]` as a float array of `shape`, with NaN where it is absent."""
    if (lives := info.get("lives")) is None:
        return np.full(shape, np.nan)
    try:
        counts = np.array(lives, np.float64).reshape(shape)
    except (TypeError, ValueError):
        raise UsageError(
            f"env.life_ends_return needs one number in info['lives'] for each environment, "
            f"not {lives!r}."
        ) from None
    return np.where(info["_lives"], counts, np.nan) if "_lives" in info else counts


def merge_info(
    info: Mapping[str, Any], reset_info: Mapping[str, Any], keys: Iterable[str], mask: np.ndarray
) -> dict[str, Any]:
    """The entries at `keys`: from `reset_info` for the members in `mask`, else from `info`."""
    merged: dict[str, Any] = {}
    for key in keys:
        old, new = info.get(key), reset_info.get(key)
        if old is None and new is None:
            continue
        was_given = info.get(f"_{key}", old is not None)
        merged[f"_{key}"] = np.where(mask, reset_info.get(f"_{key}", new is not None), was_given)
        if isinstance(new, Mapping):
            inner_keys = [name for name in new if not str(name).startswith("_")]
            merged[key] = merge_info(old or {}, new, inner_keys, mask)
        elif old is None or new is None:
            merged[key] = new if old is None else old
        else:
            merged[key] = np.array(old)
            merged[key][mask] = np.asarray(new)[mask]
    return merged


def _select_member(
    info: Mapping[str, Any], index: int, count: int, depth: int = 0
) -> dict[str, Any]:
    member: dict[str, Any] = {}
    for key, value in info.items():
        is_given = info.get(f"_{key}")
        if str(key).startswith("_") or (
            _is_batched(is_given, count) and not np.all(is_given[index])
        ):
            continue
        if _is_batched(value, count) and key not in ("final_obs", "final_observation"):
            member[key] = value[index]
        elif isinstance(value, Mapping) and value is not info and depth < MAX_NESTING_DEPTH:
            member[key] = _select_member(value, index, count, depth + 1)
    return member


def _is_batched(value: Any, count: int) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.shape[:1] == (count,)
