"""`NetworkVP`, the built-in network: embedders, a core, and heads.

With `dual_lstm` and two depth heads it is the agent of Mirowski et al. (2017):

    image -> conv 1 -> conv 2 -> f ─┬─> LSTM 1 ─> LSTM 2 ─┬─> policy, value
                                    │     ↑         ↑     └─> depth D2
                                    │   reward    f, velocity, previous action
                                    └─> depth D1
"""

from collections.abc import Container, Iterable, Mapping

import torch
from torch import Tensor, nn

from ga3c import plugins
from ga3c.config import EmbedderConfig, ModelConfig
from ga3c.errors import UsageError, format_suggestion
from ga3c.model.cores import CORES, Core, CoreSizes, IdentityCore
from ga3c.model.embedders import Embedder, SchemeEmbedder
from ga3c.model.heads.policy import PolicyHead, ValueHead
from ga3c.model.inputs import RewardFeature
from ga3c.model.layers import concat_tensors
from ga3c.model.network import Inputs, Network, Output, check_shape
from ga3c.spaces import Part, Spaces, has_key_prefix

DEFAULT_CORE_INPUTS = ModelConfig().core_inputs
RESERVED_NAMES = frozenset(dir(nn.Module()))


class NetworkVP(Network):
    def __init__(self, config: ModelConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.trunk = Trunk(self)
        has_value_trunk = (
            not self.has_image_input if config.separate_value is None else config.separate_value
        )
        self.value_trunk = Trunk(self) if has_value_trunk else None
        features = self.trunk.core.output_size
        self.policy = PolicyHead(features, spaces, config.policy, self.layers)
        self.value = ValueHead(features, self.layers, config.value_scale)

    def initial_state(self) -> Tensor:
        trunks = [self.trunk, self.value_trunk] if self.value_trunk else [self.trunk]
        return torch.cat([trunk.core.initial_state() for trunk in trunks])

    def forward(self, inputs: Inputs, state: Tensor) -> Output:
        if self.value_trunk is None:
            encoding, core, state = self.trunk(inputs, state)
            value_features = core
        else:
            policy_state, value_state = state.tensor_split(2, dim=1)
            encoding, core, policy_state = self.trunk(inputs, policy_state)
            _, value_features, value_state = self.value_trunk(inputs, value_state)
            state = torch.cat([policy_state, value_state], dim=1)
        policy, value = self.policy(core, inputs.legal), self.value(value_features)
        return Output(policy, value, state, {"encoding": encoding, "core": core})

    def describe_automatic_choices(self) -> list[str]:
        choices = [*super().describe_automatic_choices(), *self.trunk.describe_automatic_choices()]
        if self.config.activation is None:
            choices.append(f"activation: {self.layers.default_activation} (model.activation)")
        if self.config.separate_value is None:
            layers = "separate" if self.value_trunk else "shared"
            choices.append(f"policy and value: {layers} layers (model.separate_value)")
        return choices

    @torch.no_grad()
    def rescale_value(self, scale: Tensor, shift: Tensor) -> None:
        """PopArt (van Hasselt et al., 2016), unless the value's last layer has been replaced."""
        if type(self.value) is ValueHead and type(dense := self.value.dense) is nn.Linear:
            dense.weight.mul_(scale)
            dense.bias.mul_(scale).add_(shift)


def _select_core_keys(
    config: ModelConfig, parts: Mapping[str, Part], is_recurrent: bool
) -> list[str]:
    """Return the keys that bypass the encoding. An inapplicable default selects none."""
    names = config.core_inputs
    keys = [key for key in parts if any(has_key_prefix(key, name) for name in names)]
    if names == DEFAULT_CORE_INPUTS:
        return keys if is_recurrent and len(keys) < len(parts) else []
    for name in names:
        if not any(has_key_prefix(key, name) for key in keys):
            hint = format_suggestion(name, parts)
            raise UsageError(f"model.core_inputs: the network has no input {name!r}. {hint}")
    if keys and not is_recurrent:
        raise UsageError(
            f"model.core_inputs has no effect with model.core={config.core}. "
            "Choose a recurrent model.core, or set model.core_inputs=[]."
        )
    if len(keys) == len(parts):
        raise UsageError(f"model.core_inputs={names} leaves no input for the encoding.")
    return keys


def make_module_names(
    keys: Iterable[str], reserved: Container[str] = RESERVED_NAMES
) -> dict[str, str]:
    """A unique submodule name for each observation key. torch rejects "a.b" and "training"."""
    names: dict[str, str] = {}
    for key in keys:
        name = key.replace(".", "_")
        while name in names.values() or name in reserved:
            name += "_"
        names[key] = name
    return names


class Trunk(nn.Module):
    """An embedder for each input, and the core that they feed."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        config, parts = network.config, network.input_parts
        core_class = plugins.find_class(config.core, Core, "model.core", CORES)
        has_feedback = core_class.is_recurrent and config.feedback
        self.reward_feature = RewardFeature() if has_feedback else None
        self._core_keys = _select_core_keys(config, parts, core_class.is_recurrent)
        self._has_default_core_inputs = config.core_inputs == DEFAULT_CORE_INPUTS
        self._encoded_keys = [key for key in parts if key not in self._core_keys]
        self._embedders = {key: self._build_embedder(network, part) for key, part in parts.items()}
        self.embedders = nn.Module()
        for key, name in make_module_names(parts).items():
            self.embedders.add_module(name, self._embedders[key])

        encoding_size = sum(self._embedders[key].output_size for key in self._encoded_keys)
        context_size = sum(self._embedders[key].output_size for key in self._core_keys)
        context_size += has_feedback * network.action_features
        sizes = CoreSizes(encoding_size, int(has_feedback), context_size)
        options = config.core_options
        if options and core_class is IdentityCore:
            raise UsageError(
                f"model.core_options.{next(iter(options))} has no effect with model.core=none. "
                "Choose a recurrent model.core, or remove the option."
            )
        self.core = plugins.construct_with_options(
            core_class, "model.core_options", sizes, options=options
        )

    def forward(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The encoding `f`, the core's output, and the core's last state."""
        encoding = concat_tensors([self._embed(key, inputs) for key in self._encoded_keys])
        extra_inputs = [self._embed(key, inputs) for key in self._core_keys]
        if self.reward_feature:
            reward = self.reward_feature(inputs.previous_reward)
            extra_inputs = [reward, *extra_inputs, inputs.previous_action]
        x = concat_tensors([encoding, *(extra.to(encoding.dtype) for extra in extra_inputs)])
        output, state = self.core(x, state, inputs.first)
        check_shape("The core's output", output, (*inputs.first.shape, self.core.output_size))
        return encoding, output, state

    def describe_automatic_choices(self) -> list[str]:
        choices = [
            f"{key}: skips the encoding (model.core_inputs)"
            for key in self._core_keys
            if self._has_default_core_inputs
        ]
        for embedder in self._embedders.values():
            if isinstance(embedder, SchemeEmbedder):
                choices += embedder.automatic_choices
        return choices

    def _embed(self, key: str, inputs: Inputs) -> Tensor:
        embedder, x, cache = self._embedders[key], inputs.parts[key], inputs.activation_cache
        if not isinstance(embedder, SchemeEmbedder):
            features = embedder(x.flatten(0, 1))
        elif cache and type(embedder) is SchemeEmbedder and embedder.convolutional_layers:
            features = cache.embed(embedder, x, inputs.noise)
        else:
            features = embedder(x.flatten(0, 1), inputs.noise.flatten())
        expected = (inputs.first.numel(), embedder.output_size)
        check_shape(f"The output of the embedder of {key!r}", features, expected)
        return features.reshape(*inputs.first.shape, -1)

    def _build_embedder(self, network: Network, part: Part) -> Embedder:
        config = network.config.embedders.get(part.key, EmbedderConfig())
        if config.type is None:
            if config.scheme is None and part.key in self._core_keys:
                config = config.model_copy(update={"scheme": "empty"})
            return SchemeEmbedder(
                part, config, network.layers, network.config.normalise_observations
            )
        setting = f"model.embedders.{part.key}"
        cls = plugins.find_class(config.type, Embedder, f"{setting}.type")
        return plugins.construct_with_options(
            cls, f"{setting}.options", part, options=config.options
        )
