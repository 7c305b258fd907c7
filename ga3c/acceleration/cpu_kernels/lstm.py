"""An LSTM that computes a whole rollout, with its resets, in one call of torch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ga3c.model.cores import Lstm

SATURATING_LOGIT = 1e4
# The weights of two extra inputs on the input, forget, candidate and output gates. The first input
# zeroes the cell, and so the output. The second keeps the cell unchanged.
CONTROL_WEIGHTS = SATURATING_LOGIT * torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [0, 0], [0, 0]])


class FusedLstm(Lstm):
    # A fused call repacks the weights, which costs about as much as this many steps of the loop.
    MIN_FUSED_STEPS = 6

    def forward(self, x: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        if len(x) < self.MIN_FUSED_STEPS:
            return super().forward(x, state, first)
        state = state * ~first[0, :, None]
        if first[1:].any():
            outputs, cell = self._run_kernel_with_resets(x, state, first)
        else:
            outputs, cell = self._run_kernel(x, state, self.input_weight)
        return outputs, torch.cat([outputs[-1], cell], dim=1).to(state.dtype)

    def _run_kernel_with_resets(
        self, x: Tensor, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Insert a step that zeroes the state before each episode start, and pad the columns."""
        step_count, column_count = first.shape
        rows = torch.arange(step_count)[:, None] + first.cumsum(0) - first[0].long()
        padded_count = int(rows[-1].max()) + 1
        indices = (rows * column_count + torch.arange(column_count)).flatten()
        is_padding = torch.arange(padded_count)[:, None] > rows[-1]
        controls = torch.stack([~is_padding, is_padding], dim=-1).to(x.dtype)
        padded = F.pad(controls.flatten(0, 1), (x.shape[-1], 0))
        padded.index_copy_(0, indices, F.pad(x.flatten(0, 1), (0, 2)))
        weight = torch.cat([self.input_weight, CONTROL_WEIGHTS.repeat_interleave(self.size, 0)], 1)
        outputs, cell = self._run_kernel(padded.view(padded_count, column_count, -1), state, weight)
        return outputs.flatten(0, 1).index_select(0, indices).view(*first.shape, -1), cell

    def _run_kernel(self, x: Tensor, state: Tensor, input_weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the last cell."""
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else x.dtype
        weights = [input_weight, self.state_weight, self.bias, torch.zeros_like(self.bias)]
        weights = [weight.to(dtype) for weight in weights]
        # has_biases, num_layers, dropout, train, bidirectional, batch_first
        flags = True, 1, 0.0, True, False, False
        outputs, _, cell = torch.lstm(
            x.to(dtype), state[None].to(dtype).chunk(2, 2), weights, *flags
        )
        return outputs, cell[0]
