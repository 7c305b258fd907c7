"""The policy and value heads. They always compute in float32, as importance ratios require."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ga3c.config import PolicyConfig
from ga3c.model.distributions import ActionDistribution, Categorical, Gaussian
from ga3c.model.layers import Layers
from ga3c.model.precision import Float32Module
from ga3c.model.update_info import UpdateInfo
from ga3c.spaces import Spaces


class ValueHead(Float32Module):
    def __init__(self, features: int, layers: Layers, scale: float = 1.0) -> None:
        super().__init__()
        self.dense = layers.dense(features, 1, row_norm=scale)

    def forward(self, features: Tensor) -> Tensor:
        """[..., features] -> [...]."""
        return self.dense(features.float()).squeeze(-1)


class PolicyHead(Float32Module):
    """A categorical for each discrete choice and a diagonal Gaussian for the rest."""

    def __init__(self, features: int, spaces: Spaces, config: PolicyConfig, layers: Layers) -> None:
        super().__init__()
        self.discrete = (
            CategoricalHead(features, spaces, config, layers) if spaces.choices else None
        )
        self.continuous = GaussianHead(features, spaces, config, layers) if spaces.bounded else None

    def forward(self, features: Tensor, legal: Tensor) -> ActionDistribution:
        features = features.float()
        return ActionDistribution(
            self.discrete(features, legal) if self.discrete else None,
            self.continuous(features) if self.continuous else None,
        )


class CategoricalHead(nn.Module):
    option_mask: Tensor
    option_indices: Tensor

    def __init__(self, features: int, spaces: Spaces, config: PolicyConfig, layers: Layers) -> None:
        super().__init__()
        self._config, self._has_mask = config, spaces.masked
        self._is_ragged = len(set(spaces.choices)) > 1
        self.logits = layers.dense(features, sum(spaces.choices), row_norm=config.logit_scale)
        # Choices are padded to [choice, max option count], so that one softmax covers them all.
        option_mask = torch.empty(len(spaces.choices), max(spaces.choices), dtype=torch.bool)
        option_indices = torch.empty(option_mask.shape, dtype=torch.int64)
        if not option_mask.is_meta:  # arithmetic on meta tensors imports torch._dynamo, for seconds
            option_mask = torch.arange(max(spaces.choices)) < torch.tensor(spaces.choices)[:, None]
            option_indices = option_mask.flatten().cumsum(0).view_as(option_mask) - 1
        self.register_buffer("option_mask", option_mask, persistent=False)
        self.register_buffer("option_indices", option_indices, persistent=False)

    def forward(self, features: Tensor, legal: Tensor) -> Categorical:
        legal_mask = self.option_mask if self._is_ragged else None
        if self._has_mask:
            legal_mask = self._pad_options(legal) & self.option_mask
        logits = self._pad_options(self.logits(features))
        return Categorical.from_logits(
            logits, legal_mask, self._config.min_probability, self._config.log_floor
        )

    def _pad_options(self, options: Tensor) -> Tensor:
        if self._is_ragged:
            return options[..., self.option_indices]
        return options.view(*options.shape[:-1], *self.option_mask.shape)


class GaussianHead(nn.Module):
    MIN_STD = 1e-4

    bounded: Tensor
    log_std: Tensor

    def __init__(self, features: int, spaces: Spaces, config: PolicyConfig, layers: Layers) -> None:
        super().__init__()
        self._config = config
        size = len(spaces.bounded)
        self.mean = layers.dense(features, size, row_norm=0.01)
        self.squash = layers.activation(config.mean_activation)
        self.register_buffer("bounded", torch.tensor(spaces.bounded), persistent=False)
        log_std = torch.full((size,), math.log(config.std))
        match config.std_mode:
            case "network":
                self.std = layers.dense(features, size, row_norm=0.01)
            case "parameter":
                self.log_std = nn.Parameter(log_std)
            case "schedule":
                self.register_buffer("log_std", log_std)

    def forward(self, features: Tensor) -> Gaussian:
        raw_mean = self.mean(features)
        mean = torch.where(self.bounded, self.squash(raw_mean), raw_mean)
        raw_mean = raw_mean * self.bounded
        if self._config.std_mode == "network":
            return Gaussian(mean, (F.softplus(self.std(features)) + self.MIN_STD).log(), raw_mean)
        return Gaussian(mean, self.log_std.expand_as(mean), raw_mean)

    def on_update(self, update: UpdateInfo) -> None:
        config, progress = self._config, update.progress
        if config.std_mode == "schedule":
            self.log_std.copy_((config.std + progress * (config.std_end - config.std)).log())

    def extra_repr(self) -> str:
        return f"std_mode={self._config.std_mode}"
