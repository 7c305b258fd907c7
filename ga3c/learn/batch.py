"""The input of one update."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ga3c.config import LearnConfig
from ga3c.model.activation_cache import ActivationCache
from ga3c.rollout import Rows


@dataclass
class Batch:
    rows: Rows[Tensor]  # [T + 1, B]
    state: Tensor  # [B, S], the recurrent state from before row 0
    activation_cache: ActivationCache | None = None
    bonus: Tensor | None = None  # [T, B], the heads' reward bonus, which the learner sets
    proximal_log_prob: Tensor | None = None  # [T, B], for `learn.decoupled_clip`

    def columns(self, index: slice | Tensor) -> "Batch":
        cache = self.activation_cache and self.activation_cache.select_columns(index)
        optional = (x if x is None else x[:, index] for x in (self.bonus, self.proximal_log_prob))
        return Batch(self.rows[:, index], self.state[index], cache, *optional)

    def get_tensors(self) -> list[Tensor]:
        return [*self.rows.iterate_arrays(), self.state]


def iterate_minibatches(config: LearnConfig, batch: Batch, epoch_index: int) -> Iterator[Batch]:
    """Yield a random partition of the columns. `epoch_index` counts the epochs of all updates."""
    if batch.activation_cache:
        batch = replace(batch, activation_cache=batch.activation_cache.with_phase(epoch_index))
    if (minibatch_count := min(config.minibatches, len(batch.state))) == 1:
        yield batch
    else:
        order = torch.rand(len(batch.state), device=batch.state.device).argsort()
        yield from map(batch.columns, order.tensor_split(minibatch_count))
