"""Mixed precision: bfloat16 arithmetic over float32 weights."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ga3c.model.cores import Lstm


class Float32Module(nn.Module):
    """A module that runs with autocast disabled."""

    def __call__(self, features: Tensor, *args: Any) -> Any:
        if features.is_meta or not torch.is_autocast_enabled(features.device.type):
            return super().__call__(features, *args)
        with torch.autocast(features.device.type, enabled=False):
            return super().__call__(features, *args)


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has native bfloat16 multiplication. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast_to(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def cast_weights_for_inference(dtype: torch.dtype, module: nn.Module) -> None:
    """Cast to `dtype` the weights that autocast would cast at every call. For inference only."""
    if isinstance(module, nn.Linear | nn.Conv2d | Lstm):
        module.to(dtype)
    elif not isinstance(module, Float32Module):
        for child in module.children():
            cast_weights_for_inference(dtype, child)
