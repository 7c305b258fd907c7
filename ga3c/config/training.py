"""The settings of the learner and of the collector."""

from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from ga3c.config.section import Count, Fraction, Positive, Section, Weight

MAX_AGENTS, MAX_THREADS = 1024, 64

AnySection = TypeVar("AnySection", bound=Section)


def replace_settings(section: AnySection, **changes: Any) -> AnySection:
    """An unvalidated copy. A dict in `changes` holds the changes of the section of that name."""
    for name, change in changes.items():
        if isinstance(change, dict):
            changes[name] = replace_settings(getattr(section, name), **change)
    return section.model_copy(update=changes)


class LearnConfig(Section):
    objective: Literal["a3c", "vtrace", "ppo"] | str = "ppo"
    """n-step actor-critic, V-trace, the clipped objective with GAE, or `module:Class`."""
    objective_options: dict[str, Any] = {}
    """Keyword arguments of a custom objective."""
    rollout: Count = 32
    """Steps per rollout, which is also the length of truncated backpropagation through time."""
    batch: Count = 512
    """Steps per update, rounded up to whole rollouts."""
    epochs: Count = 4
    """Epochs over each batch."""
    minibatches: Count = 1
    """Optimiser steps per epoch, each on a subset of the batch's rollouts."""
    target_kl: Positive | None = None
    """After its first epoch, an update stops once the metric `kl` exceeds this."""
    reuse_convolutions: bool = False
    """On a CPU, recompute convolutions for one step in four, and cache the rest from inference."""
    gamma: Fraction = 0.99
    """The discount factor."""
    gae_lambda: Fraction = 0.95
    """λ of GAE and of V-trace."""
    clip_ratio: Positive = 0.2
    """PPO clips the probability ratio to 1 ± this."""
    decoupled_clip: bool = False
    """PPO clips against the policy at the start of the update, so policy lag does not count."""
    lr: Weight = 1e-3
    """The initial learning rate."""
    lr_end: Weight | None = None
    """The learning rate at `steps`, reached linearly. Default: no annealing."""
    beta: Weight = 0.003
    """The initial entropy weight."""
    beta_end: Weight | None = None
    """The entropy weight at `steps`, reached linearly. Default: no annealing."""
    entropy_floor: Weight = 0
    """Below this entropy, its weight is raised. The floor decays linearly to 0 at `steps`."""
    value_weight: Weight = 1
    """Multiplies half the squared value error."""
    reduction: Literal["mean", "sum"] = "mean"
    """How every loss is reduced over the batch's valid transitions."""
    normalise_advantages: bool = True
    """Standardise advantages within each optimiser step."""
    advantage_floor: Weight = 0.3
    """For discrete actions, the advantages' minimum divisor, as a fraction of the returns' std."""
    normalise_returns: bool = True
    """The value head learns returns standardised by their running mean and std."""
    preserve_values: bool = True
    """When the return statistics change, rescale the value head to keep its outputs (PopArt)."""
    reward_clip: Positive | None = None
    """The learner clips rewards to ± this."""
    optimiser: Literal["adam", "rmsprop", "muon"] | str = "adam"
    """`rmsprop` is GA3C's; `muon` suits large batches; `module:Class` is any torch optimiser."""
    optimiser_options: dict[str, Any] = {}
    """Keyword arguments of a custom optimiser, other than `lr`."""
    muon_scale: Positive = 0.5
    """Muon multiplies `lr` by this for hidden matrices. The other parameters use Adam."""
    muon_damping: bool = False
    """Shrink a matrix's Muon step while its momentum is below its running root mean square."""
    dual_optimiser: bool = False
    """Separate optimiser states for the value loss and for the other losses."""
    epsilon: Positive | None = None
    """The optimiser's epsilon. Default: 1e-6 for Adam, 0.1 for RMSProp."""
    rmsprop_decay: Fraction = 0.99
    """Decay of RMSProp's mean square."""
    rmsprop_momentum: Fraction = 0
    """RMSProp's momentum."""
    grad_clip: Positive | None = 4
    """The maximum gradient norm."""
    grad_clip_by: Literal["global", "tensor"] = "global"
    """Clip the norm of all gradients together, or of each tensor."""
    max_lag: Annotated[int, Field(ge=0)] = 32
    """Rollouts with a policy lag above this many updates are dropped and counted."""

    @property
    def has_custom_objective(self) -> bool:
        return ":" in self.objective

    @property
    def has_custom_optimiser(self) -> bool:
        return ":" in self.optimiser

    @field_validator("objective", "optimiser", mode="before")
    @classmethod
    def _require_choice_or_class(cls, name: Any, info: ValidationInfo) -> Any:
        choices, _ = get_args(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(name, str) and (":" in name or name in get_args(choices)):
            return name
        return TypeAdapter(choices).validate_python(name)  # raises the usual error of a choice

    @field_validator("objective_options", "optimiser_options")
    @classmethod
    def _require_class(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        key = str(info.field_name).removesuffix("_options")
        if options and ":" not in info.data.get(key, ":"):
            raise ValueError(f"it needs learn.{key}=module:Class, not {info.data[key]}.")
        if key == "optimiser" and "lr" in options:
            raise ValueError("set learn.lr instead of its option `lr`.")
        return options

    @field_validator("epsilon")
    @classmethod
    def _reject_with_custom_optimiser(cls, epsilon: float | None, info: ValidationInfo) -> Any:
        if epsilon and ":" in info.data.get("optimiser", ""):
            raise ValueError(
                "it has no effect on a custom optimiser. Set it to null, and use "
                "learn.optimiser_options."
            )
        return epsilon


class RuntimeConfig(Section):
    collector: Literal["auto", "ga3c", "device"] = "auto"
    """`ga3c`: agent processes and queues. `device`: tensor environments on the learner's device."""
    deterministic: bool = False
    """The seed alone decides the weights, with any `agents` at the same `envs`, on one machine."""
    agents: Annotated[int, Field(ge=0, le=MAX_AGENTS)] | None = None
    """Agent processes; 0 runs everything in one thread. Default: from the cores."""
    envs_per_agent: Annotated[int, Field(ge=1, le=65536)] | None = None
    """Environments in each agent. Default: `envs` divided among the agents."""
    envs: Annotated[int, Field(ge=1, le=65536)] = 32
    """Total environments, unless `envs_per_agent` is set. Each PettingZoo agent counts as one."""
    overlap: bool = True
    """Agents collect during an update. Otherwise the policy lag is the least that `envs` allows."""
    groups: Annotated[int, Field(ge=1, le=2)] | None = None
    """Environment groups that each agent steps alternately. Default: two if cores are idle."""
    predictors: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    """Predictor threads. Default: one."""
    trainers: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    """Trainer threads that share each update. Default: from the cores and the network."""
    autotune: bool | None = None
    """Tune agent, predictor and trainer counts at the start. Default: those that are not set."""
    prediction_batch: Count = 1024
    """A predictor takes no further request once its batch has this many observations."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` computes in bfloat16 where the hardware has it and the network is large."""
    int8_acting: bool = False
    """On an x86 CPU, predictors convolve images in 8-bit integers."""
    cuda_graphs: bool | None = None
    """Capture prediction and training as CUDA graphs. Default: if no module is custom."""
    cpu_graphs: bool | None = None
    """Capture a small network without images on a CPU. Default: as `cuda_graphs`, if faster."""
    step_timeout: Positive = 60
    """Seconds that an agent may take to step a group of environments before it is replaced."""
    start_timeout: Positive = 300
    """Timeout for constructing one environment, in seconds."""
    stall_timeout: Positive | None = 120
    """Seconds without progress after which the main process prints its stacks and exits with 1."""
    rank_timeout: Positive = 300
    """Under torchrun, the timeout for waiting on the other ranks, in seconds."""
    max_restarts: Annotated[int, Field(ge=0)] = 5
    """Maximum restarts of an agent that repeatedly fails soon after it starts."""

    @property
    def is_serial(self) -> bool:
        """Whether to compute without threads or graphs, which would change the rounding."""
        return self.agents == 0 and not self.deterministic
