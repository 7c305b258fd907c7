"""A GRU with an explicit backward pass, which has fewer operations than autograd's."""

from typing import Any

import torch
from torch import Tensor

from ga3c.model.cores.gru import GruCore, iterate_gru_steps


class FusedGruCore(GruCore):
    def forward(self, x: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return super().forward(x, state, first)
        weight, bias = self.state_projection.weight, self.state_projection.bias
        continues = (~first[..., None]).float()
        outputs = GruSequence.apply(self.input_projection(x), weight, bias, state, continues)
        return outputs, outputs[-1]


class GruSequence(torch.autograd.Function):
    """The states of `iterate_gru_steps`, stacked."""

    @staticmethod
    def forward(
        context: Any,
        projected: Tensor,
        weight: Tensor,
        bias: Tensor,
        state: Tensor,
        continues: Tensor,
    ) -> Tensor:
        steps = iterate_gru_steps(projected, weight, bias, state, continues)
        sequences = list(map(torch.stack, zip(*steps, strict=True)))
        context.save_for_backward(weight, state, continues, *sequences)
        return sequences[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, state, continues, states, gates, candidate_term, candidate = context.saved_tensors
        previous_states = torch.cat([state[None], states[:-1]]).mul_(continues)
        reset_gate, update_gate = gates.chunk(2, dim=-1)
        # Each logit's gradient is its factor × the gradient of the step's new state.
        candidate_factor = torch.ops.aten.tanh_backward(1 - update_gate, candidate)
        gate_terms = torch.cat([candidate_factor * candidate_term, previous_states - candidate], -1)
        gate_factors = torch.ops.aten.sigmoid_backward(gate_terms, gates)
        logit_gradients = torch.cat([gate_factors, candidate_factor * reset_gate], -1)
        state_gradients = output_gradient.clone(memory_format=torch.contiguous_format)

        carried = torch.zeros_like(state)
        steps = zip(
            state_gradients,
            state_gradients[:, :, None],
            logit_gradients,
            logit_gradients.unflatten(-1, (3, -1)),
            update_gate,
            continues,
            strict=True,
        )
        for gradient, broadcast_gradient, logits, by_gate, update, mask in reversed(list(steps)):
            gradient.add_(carried)
            by_gate.mul_(broadcast_gradient)
            carried = (gradient * update).addmm_(logits, weight).mul_(mask)

        rows = logit_gradients.flatten(0, 1)
        gate_gradients = logit_gradients[..., : gates.shape[-1]]
        input_gradient = torch.cat([gate_gradients, candidate_factor * state_gradients], -1)
        return input_gradient, rows.T @ previous_states.flatten(0, 1), rows.sum(0), carried, None
