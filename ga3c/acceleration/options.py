"""The device, the dtype and the fast paths of a run, chosen from its config and its network."""

import logging
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from ga3c.acceleration.cpu_kernels import int8
from ga3c.acceleration.cpu_kernels.lstm import FusedLstm
from ga3c.config import Config, replace_settings
from ga3c.errors import UsageError
from ga3c.model.cores import Lstm
from ga3c.model.embedders import SchemeEmbedder
from ga3c.model.layers import DenseAfterRelu
from ga3c.model.network import Network
from ga3c.model.precision import has_bfloat16

log = logging.getLogger(__name__)

# Below this size Python overhead dominates, so neither threads nor bfloat16 help.
LARGE_NETWORK_PARAMETERS = 500_000
# Recording a CPU graph takes 0.1 s for each optimiser step of the first two epochs.
MIN_UPDATES_FOR_CPU_GRAPH, MAX_MINIBATCHES_IN_CPU_GRAPH = 40, 16
MAX_PRODUCTS_IN_CPU_GRAPH = 10**8  # per optimiser step; with more, arithmetic dominates


@dataclass(frozen=True)
class ComputeOptions:
    device: torch.device
    dtype: torch.dtype
    is_large_network: bool
    is_arithmetic_bound: bool  # kernels, not Python, dominate an optimiser step
    uses_graphs: bool
    captures_updates: bool  # otherwise graphs serve only for acting
    reuses_convolutions: bool
    acts_in_int8: bool
    needs_contiguous_batches: bool  # users' modules may `view` their inputs

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def apply_to_config(self, config: Config) -> Config:
        """`config` with the values that are in effect."""
        runtime = {
            "precision": str(self.dtype).removeprefix("torch."),
            "int8_acting": self.acts_in_int8,
            "cuda_graphs" if self.on_gpu else "cpu_graphs": self.uses_graphs,
        }
        learn = {"reuse_convolutions": self.reuses_convolutions}
        return replace_settings(config, device=str(self.device), runtime=runtime, learn=learn)


def choose_compute_options(config: Config, network: Network) -> ComputeOptions:
    device, runtime = choose_device(config.device), config.runtime
    is_large = _count_parameters(network) >= LARGE_NETWORK_PARAMETERS
    is_built_in, on_cpu = _has_only_built_in_code(config, network), device.type == "cpu"
    precision = runtime.precision
    if precision == "auto":
        precision = "bfloat16" if is_large and is_built_in and has_bfloat16(device) else "float32"
    if on_cpu:
        uses_graphs = _should_use_cpu_graphs(config, network)
    else:
        uses_graphs = is_built_in if runtime.cuda_graphs is None else runtime.cuda_graphs
    # The fused kernel's sequence length depends on the episode starts, so it cannot be recorded.
    has_lstm = any(isinstance(x, Lstm) for x in network.modules())
    fuses_lstm = on_cpu and has_lstm and config.learn.rollout + 1 >= FusedLstm.MIN_FUSED_STEPS
    embedders = [x for x in network.modules() if type(x) is SchemeEmbedder]
    has_convolutions = on_cpu and any(x.convolutional_layers for x in embedders)
    allows_int8 = on_cpu and int8.is_supported() and any(map(int8.supports_embedder, embedders))
    return ComputeOptions(
        device=device,
        dtype=getattr(torch, precision),
        is_large_network=is_large,
        is_arithmetic_bound=_is_arithmetic_bound(config, network),
        uses_graphs=uses_graphs,
        captures_updates=uses_graphs and not fuses_lstm,
        reuses_convolutions=config.learn.reuse_convolutions and has_convolutions,
        acts_in_int8=runtime.int8_acting and allows_int8,
        needs_contiguous_batches=not is_built_in,
    )


def choose_device(name: str) -> torch.device:
    """Resolve `name` and check that kernels run on the device. This opens a CUDA context."""
    device = resolve_device(name)
    if device.type == "cuda" and (error := find_kernel_error(str(device))):
        if name != "auto":
            raise UsageError(f"device={name}: torch cannot run kernels on this GPU: {error}")
        log.warning("Using the CPU, because torch cannot run kernels on the GPU: %s", error)
        return torch.device("cpu")
    return device


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"device={name}: torch sees {count} CUDA devices here. Try device=auto.")
    return device


@cache
def find_kernel_error(device: str) -> str | None:
    """Run a kernel and return any error: `cuda.is_available` is true for unsupported GPUs too."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None


def set_current_device(device: torch.device) -> None:
    """Each thread must call this, or torch would also open a context on the first GPU."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def _should_use_cpu_graphs(config: Config, network: Network) -> bool:
    runtime, learn = config.runtime, config.learn
    # These CPU kernels depend on the data, or cannot be recorded.
    has_dynamic_kernels = any(isinstance(x, DenseAfterRelu) for x in network.modules())
    if network.has_image_input or has_dynamic_kernels:
        return False
    if runtime.cpu_graphs is not None:
        return runtime.cpu_graphs
    is_profitable = (
        not _is_arithmetic_bound(config, network)
        and config.steps >= MIN_UPDATES_FOR_CPU_GRAPH * learn.batch
        and learn.minibatches <= MAX_MINIBATCHES_IN_CPU_GRAPH
    )
    has_one_trainer = runtime.trainers in (None, 1) and not runtime.autotune
    # runtime.agents=0 is meant for debuggers, which need the Python code to run.
    return (
        is_profitable
        and has_one_trainer
        and not runtime.is_serial
        and _has_only_built_in_code(config, network)
    )


def _is_arithmetic_bound(config: Config, network: nn.Module) -> bool:
    size, row_count = _count_parameters(network), config.learn.batch / config.learn.minibatches
    return size >= LARGE_NETWORK_PARAMETERS or size * row_count > MAX_PRODUCTS_IN_CPU_GRAPH


def _count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _has_only_built_in_code(config: Config, network: nn.Module) -> bool:
    """Users' modules and objectives may fail in bfloat16, or keep state in Python."""
    return not config.learn.has_custom_objective and all(
        type(module).__module__.startswith(("ga3c.", "torch.")) for module in network.modules()
    )
