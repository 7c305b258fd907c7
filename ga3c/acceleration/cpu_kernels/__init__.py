"""Faster CPU implementations of modules in `ga3c.model`, with the same results up to rounding.

Each is a subclass that overrides only the computation. `int8` is separate, because it changes the
results and serves only for acting. numba is slow to import, so kernels are imported on first use.
"""

from torch import nn

from ga3c.acceleration.cpu_kernels.gru import FusedGruCore
from ga3c.acceleration.cpu_kernels.lstm import FusedLstm
from ga3c.acceleration.cpu_kernels.scaling import FusedScaling
from ga3c.acceleration.cpu_kernels.sparse import SparseDense
from ga3c.model.cores import GruCore, Lstm
from ga3c.model.inputs import Scaling
from ga3c.model.layers import DenseAfterRelu

REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    DenseAfterRelu: SparseDense,
    GruCore: FusedGruCore,
    Lstm: FusedLstm,
    Scaling: FusedScaling,
}


def install_cpu_kernels(network: nn.Module) -> None:
    """Change the classes of the modules of `network` in place. No tensor is copied or changed."""
    for module in network.modules():
        module.__class__ = REPLACEMENTS.get(type(module), type(module))
