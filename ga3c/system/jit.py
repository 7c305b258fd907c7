"""numba decorators with a disk cache that is optional and that tracks other source files."""

import hashlib
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_cached(
    decorator: Callable[..., Any] = numba.njit, dependencies: Iterable[Any] = (), **options: Any
) -> Callable[[Callable[..., Any]], Any]:
    """`decorator(cache=True, **options)`, or uncached where no cache directory is writable.

    numba invalidates a cache entry only when the function's own file changes. `dependencies` are
    the other modules whose functions or constants it compiles; a package stands for all its files.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            if modules := list(dependencies):
                # numba names the cache files after `__qualname__`.
                function.__qualname__ += f"_{_hash_sources(modules)}"
            return decorator(cache=True, **options)(function)
        except (OSError, RuntimeError):  # no source file; numba found no cache directory
            return decorator(**options)(function)

    return decorate


def register_device_function(function: Function) -> Function:
    """Let compiled code call and inline `function`, which stays a plain Python function.

    It must not allocate: reference counting is off, so that an array view costs no atomic update.
    """
    register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)
    return function


def _hash_sources(modules: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for module in modules:
        path = Path(inspect.getfile(module))
        for source in sorted(path.parent.glob("*.py")) if path.stem == "__init__" else [path]:
            digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
