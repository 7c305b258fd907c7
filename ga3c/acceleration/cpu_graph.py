"""The CPU's equivalent of a CUDA graph: recorded operations, replayed without Python.

A small network's time is dominated by the interpreter, autograd and contention for the GIL. The
dispatched operations, including the backward pass, are therefore compiled to TorchScript.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils.weak import WeakIdKeyDictionary


class CpuGraph:
    """Recording runs `computation` once. A replay reads the current values of the same tensors."""

    def __init__(self, computation: Callable[[], Sequence[Tensor]]) -> None:
        with _OperationRecorder() as recorder:
            results = computation()
        self._function = torch.jit.CompilationUnit(recorder.generate_source(results)).replay
        self._tensors = [tensor.detach() for tensor in recorder.external_tensors]
        self._generator = recorder.generator

    @torch.inference_mode()
    def __call__(self) -> list[Tensor]:
        with torch.jit.optimized_execution(False):  # the optimiser would take seconds
            return self._function(self._tensors, self._generator)


def iterate_as_loop(indices: range) -> Iterator[int]:
    """Iterate over `indices`. A `CpuGraph` records only the first iteration, and repeats it.

    Every iteration must run the same operations, and have no effect but its in-place writes.
    """
    recorder = _get_current_dispatch_mode()
    if isinstance(recorder, _OperationRecorder) and indices:
        with recorder.record_loop(len(indices)):
            yield indices[0]
    else:
        yield from indices


class _OperationRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.external_tensors: list[Tensor] = []  # created before the recording
        self.generator: torch.Generator | None = None
        self._external_names: set[str] = set()
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._names = WeakIdKeyDictionary()  # weak, so that intermediate results are freed
        self._name_counter = count()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # avoids importing torch._dynamo, which takes two seconds

    def generate_source(self, results: Sequence[Tensor]) -> str:
        signature = "def replay(external: List[Tensor], generator: Optional[torch.Generator]):"
        return_line = f"return {self._format_value(results)}\n"
        return "\n    ".join([signature, *self._declarations, *self._lines, return_line])

    @contextmanager
    def record_loop(self, iteration_count: int) -> Iterator[None]:
        self._lines.append(f"for _iteration in range({iteration_count}):")
        start = len(self._lines)
        yield
        self._lines[start:] = [f"    {line}" for line in self._lines[start:]]

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result, name = (
            operation(*arguments, **(keywords or {})),
            operation.overloadpacket.__name__,
        )
        if name in ("detach", "alias"):
            self._names[result] = self._format_value(arguments[0])
            return result
        if operation.is_view and self._is_persistent(arguments[0]):
            return result  # the view stays valid, so replays read it as an external tensor
        operands = list(map(self._format_argument, arguments, operation._schema.arguments))
        operands += [f"{key}={self._format_value(x)}" for key, x in (keywords or {}).items()]
        call = f"torch.ops.aten.{name}({', '.join(operands)})"
        match result:
            case None:
                self._lines.append(call)
            case Tensor():
                self._lines.append(f"{self._assign_name(result)} = {call}")
            case list() | tuple():
                self._lines.append(f"{', '.join(map(self._assign_name, result))}, = {call}")
            case _:
                raise RuntimeError(f"{name} returns a tensor's value to Python")
        return result

    def _is_persistent(self, tensor: Tensor) -> bool:
        return tensor not in self._names or self._names[tensor] in self._external_names

    def _format_argument(self, x: Any, schema: Any) -> str:
        if type(x) is bool and "bool" not in str(schema.type):
            return self._format_value(torch.tensor(x))  # a number would change the dtype
        if isinstance(x, list) and x and schema.is_write:
            # TorchScript eliminates writes to a literal list's tensors; nesting prevents that.
            return f"[{self._format_value(x)}][0]"
        return self._format_value(x)

    def _format_value(self, x: Any) -> str:
        match x:
            case Tensor():
                if x not in self._names:
                    self._declarations.append(
                        f"{self._assign_name(x)} = external[{len(self.external_tensors)}]"
                    )
                    self.external_tensors.append(x)
                    self._external_names.add(self._names[x])
                return self._names[x]
            case torch.Generator():
                self.generator = x
                return "generator"
            case list() | tuple():
                return f"[{', '.join(map(self._format_value, x))}]"
            case torch.device():
                return f"torch.device({str(x)!r})"
            case float() if not math.isfinite(x):
                return f"float({str(x)!r})"
        return repr(x)

    def _assign_name(self, tensor: Tensor | None) -> str:
        if tensor is None:  # such as the gradient of a layer norm's absent weight
            return "_"
        return self._names.setdefault(tensor, f"x{next(self._name_counter)}")
