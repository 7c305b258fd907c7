"""Copies of a network that share its memory, one for each thread that differentiates it.

Two threads that use the same leaf tensor can deadlock: one holds the GIL and waits for the tensor's
autograd mutex, while the other holds that mutex and waits for the GIL.
"""

import copy
from typing import Any

from torch import nn

from ga3c.model.layers import BatchRenorm
from ga3c.model.network import Network


def create_replica(network: Network) -> Network:
    """Copy `network` with new leaf parameters over the same storage, and shared buffers."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in network.buffers()}
    for parameter in network.parameters():
        memo[id(parameter)] = nn.Parameter(parameter.detach(), parameter.requires_grad)
    for module in network.modules():
        if isinstance(module, BatchRenorm):
            memo[id(module._pending_stats)] = module._pending_stats
    return copy.deepcopy(network, memo)
