"""The built-in optimisers. They avoid `torch.optim.Optimizer`, whose imports take two seconds."""

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from ga3c.config import LearnConfig
from ga3c.learn.gradients import Gradients
from ga3c.learn.orthogonalisation import orthogonalise
from ga3c.learn.torch_optimiser import TorchOptimiser
from ga3c.model import Head, Network, PolicyHead, ValueHead

State = dict[str, Tensor]


class Optimiser:
    def __init__(self, config: LearnConfig, parameters: Sequence[Tensor]) -> None:
        self.states: dict[int, State] = {}  # by parameter index; created at the first gradient
        self._config, self._parameters = config, parameters

    def step(self, gradients: Gradients, lr: Tensor, accepted: Tensor) -> None:
        """Apply `gradients` if `accepted` is true, without a device-to-host read."""
        raise NotImplementedError

    def state_dict(self) -> dict[Any, Any]:
        return self.states

    def load(self, saved: dict[int, State]) -> None:
        """Copy `saved` into tensors that have their parameters' device and strides."""
        for index, state in saved.items():
            self.states[index] = self._create_state(self._parameters[index])
            for name in state.keys() & self.states[index].keys():
                self.states[index][name].copy_(state[name])

    def get_tensors(self) -> list[Tensor]:
        """Return every state tensor, creating the state of parameters that have none yet."""
        states = map(self._get_or_create_state, range(len(self._parameters)))
        return [tensor for state in states for tensor in state.values()]

    def _get_or_create_state(self, index: int) -> State:
        if index not in self.states:
            self.states[index] = self._create_state(self._parameters[index])
        return self.states[index]

    def _create_state(self, parameter: Tensor) -> State:
        raise NotImplementedError

    def _iterate_with_gradients(
        self, gradients: Gradients
    ) -> Iterator[tuple[Tensor, Tensor, State]]:
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                yield self._parameters[index], gradient, self._get_or_create_state(index)


class Adam(Optimiser):
    @torch.no_grad()
    def step(self, gradients: Gradients, lr: Tensor, accepted: Tensor) -> None:
        parameters, defined_gradients, states = zip(
            *self._iterate_with_gradients(gradients), strict=True
        )
        adam(
            list(parameters),
            list(defined_gradients),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            found_inf=(~accepted).float(),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0,
            eps=self._config.epsilon or 1e-6,
            maximize=False,
        )

    def _create_state(self, parameter: Tensor) -> State:
        return {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }


class RmsProp(Optimiser):
    """TensorFlow's RMSProp, as GA3C used it: g / √(mean square + epsilon), starting from 1.

    `torch.optim.RMSprop` adds epsilon outside the root and starts from 0, which with an epsilon of
    0.1 makes its first steps up to ten times larger.
    """

    @torch.no_grad()
    def step(self, gradients: Gradients, lr: Tensor, accepted: Tensor) -> None:
        decay, momentum = self._config.rmsprop_decay, self._config.rmsprop_momentum
        rate, step_size = (1 - decay) * accepted, lr * accepted
        epsilon = self._config.epsilon or 0.1
        velocity_decay = torch.where(accepted, momentum, 1)
        for parameter, gradient, state in self._iterate_with_gradients(gradients):
            gradient.nan_to_num_(0, 0, 0).mul_(accepted)
            state["mean_square"].lerp_(gradient.square(), rate)
            scaled_gradient = gradient.mul_((state["mean_square"] + epsilon).rsqrt_())
            if momentum:
                velocity = state["velocity"].mul_(velocity_decay).addcmul_(scaled_gradient, lr)
                parameter -= velocity * accepted
            else:
                parameter.addcmul_(scaled_gradient, step_size, value=-1)

    def _create_state(self, parameter: Tensor) -> State:
        state = {"mean_square": torch.ones_like(parameter)}
        if self._config.rmsprop_momentum:
            state["velocity"] = torch.zeros_like(parameter)
        return state


class Muon(Adam):
    """Orthogonalised Nesterov momentum for hidden matrices (Jordan et al., 2024); else Adam.

    `torch.optim.Muon` rejects convolution kernels, and cannot skip a step without a host read.
    """

    MOMENTUM, NORM_DECAY = 0.9, 0.999

    def __init__(
        self, config: LearnConfig, parameters: Sequence[Tensor], hidden_matrices: Set[Tensor]
    ) -> None:
        super().__init__(config, parameters)
        self._hidden_matrices = hidden_matrices

    @torch.no_grad()
    def step(self, gradients: Gradients, lr: Tensor, accepted: Tensor) -> None:
        hidden_gradients: Gradients = []
        other_gradients: Gradients = []
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            is_hidden = parameter in self._hidden_matrices
            hidden_gradients.append(gradient if is_hidden else None)
            other_gradients.append(None if is_hidden else gradient)
        if any(gradient is not None for gradient in other_gradients):
            super().step(other_gradients, lr, accepted)
        rate, step_size = (1 - self.MOMENTUM) * accepted, lr * self._config.muon_scale * accepted
        for parameter, gradient, state in self._iterate_with_gradients(hidden_gradients):
            momentum = state["momentum"].lerp_(gradient.nan_to_num_(0, 0, 0), rate)
            direction = orthogonalise(gradient.lerp_(momentum, self.MOMENTUM).flatten(1))
            size = step_size
            if self._config.muon_damping:
                size = size * self._update_damping(state, accepted)
            # This factor gives the step's elements about the same magnitude as Adam's.
            scale = math.sqrt(max(direction.shape))
            parameter.addcmul_(direction.reshape(parameter.shape), size, value=-scale)

    def _update_damping(self, state: State, accepted: Tensor) -> Tensor:
        """Return the momentum's norm over its running root mean square, or 1 if that is less."""
        rate = (1 - self.NORM_DECAY) * accepted.double()
        squared_norm = state["momentum"].norm().double().square()
        weight = state["norm_weight"].lerp_(torch.ones_like(rate), rate)
        ratio = squared_norm * weight / state["mean_squared_norm"].lerp_(squared_norm, rate)
        return ratio.nan_to_num_(0).clamp_(max=1).sqrt_().float()

    def _create_state(self, parameter: Tensor) -> State:
        if parameter not in self._hidden_matrices:
            return super()._create_state(parameter)
        state = {"momentum": torch.zeros_like(parameter)}
        # The weight is the total of those in the mean, and tends to 1.
        for name in ("mean_squared_norm", "norm_weight") if self._config.muon_damping else ():
            state[name] = parameter.new_zeros((), dtype=torch.float64)
        return state


def make_optimiser(
    config: LearnConfig, parameters: Sequence[Tensor], hidden_matrices: Set[Tensor] = frozenset()
) -> Optimiser | TorchOptimiser:
    if config.has_custom_optimiser:
        return TorchOptimiser(config, parameters)
    if config.optimiser == "muon":
        return Muon(config, parameters, hidden_matrices)
    return {"adam": Adam, "rmsprop": RmsProp}[config.optimiser](config, parameters)


def find_hidden_matrices(network: Network) -> set[Tensor]:
    """The weight matrices and convolution kernels outside the heads."""
    heads = (x for x in network.modules() if isinstance(x, PolicyHead | ValueHead | Head))
    matrices: set[Tensor] = {x for x in network.parameters() if x.ndim > 1 and x.numel()}
    return matrices.difference(*(head.parameters() for head in heads))
