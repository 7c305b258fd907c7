"""The operations that differ between targets, in their CPU form. `cuda_kernel` replaces them."""

from ga3c.system.jit import register_device_function


@register_device_function
def multiply(left: float, right: float) -> float:
    """A float64 product that is never fused with an addition. Use it wherever one is added.

    CUDA's compiler would contract `a * b + c` into an FMA, which rounds once instead of twice.
    """
    return left * right


@register_device_function
def synchronize_threads() -> None:
    """A barrier for the threads that step one maze. On a CPU there is only one."""
