"""User-defined network components. Their options inject faults."""

import torch
from torch import nn

from ga3c.model import Core, Embedder, Head, Network, NetworkVP, Output, PolicyHead, Term, ValueHead


class FlatEmbedder(Embedder):
    def __init__(self, part, size=4, declared_size=None, raise_in=None):
        super().__init__(part)
        if raise_in == "constructor":
            raise TypeError("error in user code")
        self.raise_in, self.output_size = raise_in, declared_size or size
        self.dense = nn.Linear(part.size, size)

    def forward(self, x):
        if self.raise_in == "forward":
            raise TypeError("error in user code")
        self.input_dtype = x.dtype
        return self.dense(x.reshape(len(x), -1).float())


class ClockCore(Core):
    """Appends a step counter to its input. The counter is `start` at an episode's first step."""

    def __init__(self, sizes, start=100.0, state_repeats=1, swaps_axes=False):
        super().__init__(sizes)
        self.output_size = sizes.total + 1
        self.start, self.state_repeats, self.swaps_axes = start, state_repeats, swaps_axes

    def initial_state(self):
        return torch.tensor([self.start])

    def forward(self, x, state, first):
        times = []
        for is_first in first:
            times.append(torch.where(is_first[:, None], self.start, state))
            state = times[-1] + 1
        output = torch.cat([x, torch.stack(times)], dim=-1)
        return output.transpose(0, 1) if self.swaps_axes else output, state.repeat(
            1, self.state_repeats
        )


class EchoHead(Head):
    """Records its inputs, and returns one term of each kind, each with its own parameter."""

    inputs = ("action", "reward", "terminated", "first", "return", "advantage")

    def __init__(self, spec, kind="metric", keeps_axis=False):
        super().__init__(spec)
        self.kind, self.keeps_axis = kind, keeps_axis
        self.levels = nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, features):
        return features

    def terms(self, prediction, given):
        self.features, self.given = prediction.detach(), given
        ones = torch.ones_like(prediction[..., :1] if self.keeps_axis else prediction[..., 0])
        return {
            "loss": Term(ones * self.levels[0]),
            "size": Term(self.levels[1], "regulariser", 0.1),
            "level": Term(ones * self.levels[2], self.kind),
        }


class UnknownInputHead(EchoHead):
    inputs = ("rewards",)


class HalvedDense(nn.Module):
    """A dense layer that is not an `nn.Linear`."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(inputs, outputs) / inputs)

    def forward(self, x):
        return x @ self.matrix / 2


class LinearNetwork(Network):
    """A linear policy and value with no shared parameters. It records its last inputs."""

    def __init__(self, config, spaces, fault=None):
        super().__init__(config, spaces)
        size = sum(part.size for part in self.input_parts.values())
        self.policy = PolicyHead(size, spaces, config.policy, self.layers)
        self.value = ValueHead(size, self.layers)
        self.fault = fault

    def forward(self, inputs, state):
        self.inputs, self.was_training = inputs, self.training
        parts = [part.reshape(*inputs.first.shape, -1).float() for part in inputs.parts.values()]
        x = torch.cat(parts, dim=-1)
        policy, value = self.policy(x, inputs.legal), self.value(x)
        if self.fault == "tuple":
            return policy, value, state
        if self.fault == "logits":
            policy = policy.categorical.log_probs
        return Output(policy, value[..., None] if self.fault == "value" else value, state)


class ExtraTermsNetwork(NetworkVP):
    def __init__(self, config, spaces, name="reward_error", returns_raw_tensor=False):
        super().__init__(config, spaces)
        self.level = nn.Parameter(torch.zeros(()))
        self.name, self.returns_raw_tensor = name, returns_raw_tensor

    def extra_terms(self, output, batch, policy_loss):
        squared_error = (self.level - batch.reward[1:]).square()
        return {
            self.name: squared_error if self.returns_raw_tensor else Term(squared_error),
            "double_policy_loss": Term(2 * policy_loss, "metric"),
        }
