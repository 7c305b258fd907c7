"""Graph capture: one call replays thousands of small kernels. Each graph is checked before use."""

import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ga3c.acceleration.cpu_graph import CpuGraph, iterate_as_loop
from ga3c.errors import RunError
from ga3c.learn.batch import Batch
from ga3c.learn.learner import Learner
from ga3c.model.layers import BatchRenorm
from ga3c.model.network import Network
from ga3c.rollout import Rows, allocate_rows

log = logging.getLogger(__name__)

# Relative errors. Some CUDA kernels sum in no fixed order, and Adam magnifies small differences.
TOLERANCES = {"cuda": 0.1, "cpu": 1e-4}
MAX_DISTINCT_TRIAL_CELLS = 509  # a prime, so that rows differ

Computation = Callable[[], Sequence[Tensor]]


class CaptureError(RunError):
    """A CUDA capture failed, after which CUDA's generators and allocator are not usable."""


def create_stream(device: torch.device, priority: int = 0) -> Any:
    """Return a CUDA stream, or a no-op stream on a CPU."""
    return torch.cuda.Stream(device, priority) if device.type == "cuda" else torch.cpu.Stream()


class CudaGraph:
    """Graphs that may run at the same time must be captured on different streams.

    That is because a graph holds the address of its stream's cuBLAS workspace.
    """

    def __init__(
        self, computation: Computation, stream: Any, generator: torch.Generator | None
    ) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # Newer versions of torch register generators themselves, and deprecate this call.
        if generator is not None and hasattr(self._graph, "register_generator_state"):
            with warnings.catch_warnings(action="ignore"):
                self._graph.register_generator_state(generator)
        try:
            with torch.cuda.graph(self._graph, stream=stream):
                self._results = computation()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise CaptureError(
                f"CUDA graph capture failed: {error.__context__ or error}"
            ) from error

    def __call__(self) -> Sequence[Tensor]:
        self._graph.replay()
        return self._results


def record_graph(
    computation: Computation, device: torch.device, stream: Any, generator: torch.Generator | None
) -> Computation:
    if device.type == "cuda":
        return CudaGraph(computation, stream, generator)
    return CpuGraph(computation)


def capture_graph(
    computation: Computation,
    initialise: Callable[[], None],
    device: torch.device,
    stream: Any,
    generator: torch.Generator | None = None,
    perturb: Callable[[], None] = lambda: None,
    get_side_effects: Computation = list,
) -> Computation | None:
    """Return a graph of `computation`, or None if its results differ from eager execution's.

    `initialise` sets every tensor that the computation reads, and is also called last. `perturb`
    changes the inputs for the recording, so that a value baked into the graph causes a mismatch.
    `get_side_effects` returns further tensors to compare. No other thread may use the device.
    """

    def run_trial(function: Computation) -> list[Tensor]:
        initialise()
        torch.manual_seed(torch.initial_seed())
        if generator is not None:
            generator.manual_seed(generator.initial_seed())
        return [x.to(torch.float32, copy=True) for x in (*function(), *get_side_effects())]

    device_module = torch.get_device_module(device)
    device_module.synchronize(device)
    try:
        with device_module.stream(stream):
            expected = run_trial(computation)  # also the warm-up that capture needs
            initialise()
            perturb()
            try:
                graph = record_graph(computation, device, stream, generator)
                result_pairs = list(zip(run_trial(graph), expected, strict=True))
            except Exception as error:  # CPU graphs depend on private parts of torch
                if device.type == "cuda":
                    raise
                log.warning("Running without a graph, because recording failed: %s", error)
                return None
            for index, (actual, eager) in enumerate(result_pairs):
                if not (actual - eager).norm() <= TOLERANCES[device.type] * eager.norm():
                    log.warning(
                        "Running without a graph, because its result %d differs from eager mode's.",
                        index,
                    )
                    return None
            return graph
    finally:
        if not isinstance(sys.exception(), CaptureError | torch.OutOfMemoryError):
            device_module.synchronize(device)
            initialise()
            device_module.synchronize(device)


def capture_update(learner: Learner, row_count: int, column_count: int) -> None:
    """Set `learner.captured` to a graph for batches of this shape, if the graph is correct."""
    if learner.config.has_custom_optimiser:
        return
    device = learner.network.device
    trial = make_trial_batch(learner.network, row_count, column_count)
    inputs = Batch(trial.rows.map(torch.clone), trial.state.clone())
    mutated = learner.get_mutated_tensors()
    saved = [tensor.clone() for tensor in mutated]
    # Batch norm collects each epoch's statistics in a Python list, which a loop cannot replay.
    has_batch_norm = any(isinstance(x, BatchRenorm) for x in learner.network.modules())

    def compute() -> Sequence[Tensor]:
        return learner.compute(inputs, iterate_epochs=iter if has_batch_norm else iterate_as_loop)

    def initialise() -> None:
        copy_tensors([*inputs.get_tensors(), *mutated], [*trial.get_tensors(), *saved])

    def get_changes() -> list[Tensor]:
        return [
            (new.double() - old.double()).nan_to_num(0, 0, 0)
            for new, old in zip(mutated, saved, strict=True)
        ]

    stream = create_stream(device)
    graph = capture_graph(
        compute, initialise, device, stream, None, lambda: perturb_rows(inputs.rows), get_changes
    )

    def replay(batch: Batch) -> Sequence[Tensor]:
        assert graph
        copy_tensors(inputs.get_tensors(), batch.get_tensors())
        return graph()

    learner.captured = replay if graph else None


def copy_tensors(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def perturb_rows(rows: Rows[Tensor]) -> None:
    """Overwrite `rows` [T, B] with copies of their first cell, which keeps every value valid."""
    for tensor in rows.iterate_arrays():
        tensor.copy_(tensor[:1, :1].clone())


def make_trial_batch(network: Network, row_count: int, column_count: int) -> Batch:
    """Return a batch of random values that are valid for the spaces of `network`."""
    random = np.random.default_rng(0)
    cell_count = min(row_count * column_count, MAX_DISTINCT_TRIAL_CELLS)
    cells = allocate_rows(network.spaces, cell_count)
    for key, part in network.spaces.observation.items():
        values = cells.observation[key].reshape(cell_count, part.size)
        values[:] = np.clip(random.random(values.shape, np.float32) * 8, *part.bounds)
    cells.reward[:] = random.normal(size=cell_count)
    cells.first[:] = random.random(cell_count) < 0.1
    cells.log_prob[:] = -1
    repeats = math.ceil(row_count * column_count / cell_count)
    rows = network.to_device(cells).map(
        lambda x: torch.cat([x] * repeats)[: row_count * column_count].unflatten(
            0, (row_count, column_count)
        )
    )
    return Batch(rows, network.get_initial_states(column_count).contiguous())
