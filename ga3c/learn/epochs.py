"""The epochs of one update: the order of its optimiser steps, and the table of their results."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ga3c.config import LearnConfig
from ga3c.learn.batch import Batch, iterate_minibatches

EpochIterator = Callable[[range], Iterable[int]]


class StepResults(NamedTuple):
    """Of one optimiser step; or, with a leading axis, of several."""

    metrics: Tensor  # [metric]
    transition_count: Tensor
    accepted: Tensor


def run_epochs(
    config: LearnConfig,
    batch: Batch,
    update_index: int,
    run_step: Callable[..., StepResults],
    is_capturable: bool,
    iterate_epochs: EpochIterator,
) -> StepResults:
    """Return a row for each optimiser step. The rows of omitted steps are zeros."""
    first_epoch = update_index * config.epochs
    # The first epoch always completes, so that every transition is used at any policy lag.
    minibatches = iterate_minibatches(config, batch, first_epoch)
    first_steps = [run_step(x, sets_proximal=config.minibatches == 1) for x in minibatches]
    tables = [torch.stack(column) for column in zip(*first_steps, strict=True)]
    if config.epochs == 1:
        return StepResults(*tables)
    tables = [torch.cat([x, *[torch.zeros_like(x)] * (config.epochs - 1)]) for x in tables]
    row_index = torch.full((1,), len(first_steps), device=batch.state.device)
    is_stopped = torch.zeros_like(first_steps[0].accepted) if config.target_kl else None
    for epoch in iterate_epochs(range(1, config.epochs)):
        for minibatch in iterate_minibatches(config, batch, first_epoch + epoch):
            step = run_step(minibatch, is_stopped=is_stopped)
            for table, value in zip(tables, step, strict=True):
                table.index_copy_(0, row_index, value[None])
            row_index += 1
            if not is_capturable and is_stopped:
                return StepResults(*tables)
    return StepResults(*tables)
