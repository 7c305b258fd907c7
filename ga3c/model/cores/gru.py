"""The core `gru` (Cho et al., 2014), with the equations of `torch.nn.GRU`."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ga3c.model.cores.base import Core, CoreSizes, check_counts


class GruStep(NamedTuple):
    state: Tensor
    gates: Tensor  # reset, then update
    candidate_term: Tensor  # the state's term of the candidate, before the reset gate
    candidate: Tensor


def iterate_gru_steps(
    projected: Tensor, weight: Tensor, bias: Tensor, state: Tensor, continues: Tensor
) -> Iterator[GruStep]:
    """`projected` [T, B, 3 × size] is the inputs' term of each gate. `continues` is [T, B, 1]."""
    split_sizes = [2 * state.shape[1], state.shape[1]]
    for gate_input, candidate_input, mask in zip(
        *projected.float().split(split_sizes, -1), continues.float(), strict=True
    ):
        state = state * mask
        gate_term, candidate_term = F.linear(state, weight, bias).float().split(split_sizes, 1)
        gates = (gate_input + gate_term).sigmoid()
        reset_gate, update_gate = gates.chunk(2, dim=1)
        candidate = torch.addcmul(candidate_input, reset_gate, candidate_term).tanh()
        state = torch.addcmul(candidate, update_gate, state - candidate)
        yield GruStep(state, gates, candidate_term, candidate)


class GruCore(Core):
    def __init__(self, sizes: CoreSizes, size: int = 128) -> None:
        super().__init__(sizes)
        check_counts(size=size)
        self.output_size = size
        # The outputs are the reset gate, the update gate and the candidate.
        self.input_projection = nn.Linear(sizes.total, 3 * size)
        self.state_projection = nn.Linear(size, 3 * size)

    def initial_state(self) -> Tensor:
        return torch.zeros(self.output_size)

    def forward(self, x: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = self.state_projection.weight, self.state_projection.bias
        steps = iterate_gru_steps(self.input_projection(x), weight, bias, state, ~first[..., None])
        outputs = [step.state for step in steps]
        return torch.stack(outputs), outputs[-1]
