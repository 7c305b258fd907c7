"""Launches the CUDA maze kernel on torch tensors and torch's current stream."""

import warnings
from functools import lru_cache
from typing import Any

import torch
from numba import cuda
from torch import Tensor

from ga3c.envs.maze.cuda_kernel import IMAGE_WORD_COUNT, THREAD_COUNT, build_kernel
from ga3c.envs.maze.state import MazeState, StepBuffers, TaskConstants

_TYPE_STRINGS = {
    torch.bool: "|b1",
    torch.int8: "|i1",
    torch.uint8: "|u1",
    torch.uint32: "<u4",
    torch.int64: "<i8",
    torch.uint64: "<u8",
    torch.float32: "<f4",
    torch.float64: "<f8",
}


class CudaLauncher:
    """The first launch compiles and loads the kernel. Later ones can be captured in a graph."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kernel = build_kernel()
        self._launch_by_stream: dict[int, Any] = {}

    def launch(self, constants: TaskConstants, state: MazeState, buffers: StepBuffers) -> None:
        """The arrays are contiguous tensors on the device, and `buffers.image` is word-aligned."""
        count = len(buffers.action)
        with torch.cuda.device(self._device):  # numba uses the thread's current context
            words = _create_view(buffers.image.data_ptr(), (count, IMAGE_WORD_COUNT), torch.uint32)
            arguments = (
                TaskConstants(*map(_convert_argument, constants)),
                MazeState(*map(_convert_argument, state)),
                StepBuffers(*map(_convert_argument, buffers._replace(image=words))),
            )
            stream = torch.cuda.current_stream().cuda_stream
            if stream not in self._launch_by_stream:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Grid size")  # under 128 mazes
                    numba_stream = cuda.external_stream(stream) if stream else 0
                    self._launch_by_stream[stream] = self._kernel[count, THREAD_COUNT, numba_stream]
            self._launch_by_stream[stream](*arguments)


def _convert_argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _create_view(value.data_ptr(), value.shape, value.dtype)
    return value


@lru_cache(maxsize=8192)
def _create_view(pointer: int, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    """A contiguous device array that owns no memory, so the cache keeps no tensor alive."""
    interface = {
        "data": (pointer, False),
        "shape": tuple(shape),
        "strides": None,
        "typestr": _TYPE_STRINGS[dtype],
        "version": 2,
    }
    return cuda.from_cuda_array_interface(interface, sync=False)
