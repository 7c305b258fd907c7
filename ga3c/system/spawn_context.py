"""Passes definitions from a script or notebook to child processes, which cannot import them.

Environments and classes are pickled by value, and sent only to this process's own children.
"""

import pickle
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.sharedctypes import RawArray
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium

from ga3c.errors import UsageError

_spawn_payload: Any = None


def copy_to_shared_memory(data: bytes) -> Any:
    """Passed to a child by reference, so that starting the child does not block on a copy."""
    memory = RawArray("B", len(data))
    memoryview(memory).cast("B")[:] = data
    return memory


@contextmanager
def share_with_children(env_id: str, main_names: Collection[str]) -> Iterator[None]:
    """Inside the block, new children get Gymnasium's registry and `main_names` from `__main__`."""
    global _spawn_payload
    main_globals = vars(sys.modules["__main__"])
    optional_specs = []
    for spec in gymnasium.registry.values():  # a factory may make any of them
        with suppress(Exception):
            optional_specs.append(cloudpickle.dumps(spec))
    main_objects = {name: main_globals[name] for name in main_names if name in main_globals}
    try:
        required = cloudpickle.dumps((gymnasium.registry.get(env_id), main_objects))
    except Exception as error:
        raise UsageError(
            f"{', '.join([env_id, *main_objects])} cannot be sent to other processes: {error}. "
            "Create that object inside the factory or class, and not outside it."
        ) from error
    _spawn_payload = copy_to_shared_memory(pickle.dumps((required, optional_specs)))
    try:
        yield
    finally:
        _spawn_payload = None


def get_spawn_payload() -> Any:
    return _spawn_payload


@contextmanager
def hide_main_module() -> Iterator[None]:
    """A child with a payload needs no `__main__`, and spawn would rerun the script in it."""
    main_module = sys.modules["__main__"]
    if _spawn_payload is not None:
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def load_spawn_payload(payload: Any) -> None:
    if payload is None:
        return
    required, optional_specs = pickle.loads(payload)
    env_spec, main_objects = pickle.loads(required)
    vars(sys.modules["__main__"]).update(main_objects)
    for pickled in optional_specs:
        with suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec
    if env_spec:
        gymnasium.registry[env_spec.id] = env_spec
    # A simulator registers its ids again when it is imported.
    warnings.filterwarnings("ignore", ".*Overriding environment")
