"""Every setting, with its type, range and default."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from ga3c.config.section import ComponentName, Count, Fraction, Positive, Section, Weight
from ga3c.config.training import LearnConfig, RuntimeConfig

Activation = Literal["relu", "tanh", "elu", "leaky_relu", "silu", "gelu", "none"]
MAX_FILE_NAME_BYTES = 255
# `layout` also selects the defaults of `model.activation` and `model.separate_value`.
CUSTOM_EMBEDDER_KEYS = {"type", "options", "layout"}


def _check_path(path: str) -> str:
    encoded = os.fsencode(path)  # its UnicodeError is a ValueError
    if b"\0" in encoded:
        raise ValueError("a path cannot contain a null character.")
    if (size := max(map(len, encoded.split(b"/")))) > MAX_FILE_NAME_BYTES:
        raise ValueError(
            f"it has a component of {size} bytes, and the limit is {MAX_FILE_NAME_BYTES}."
        )
    return path


PathText = Annotated[str, AfterValidator(_check_path)]
RunName = Annotated[
    str, Field(pattern=r"^\w[\w .+,@-]*$", max_length=100), AfterValidator(_check_path)
]


class PluginConfig(Section):
    type: str
    """`module:Class`."""
    options: dict[str, Any] = {}
    """Keyword arguments of the class."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_type(cls, entry: Any) -> Any:
        return {"type": entry} if isinstance(entry, str) else entry


class WrapperConfig(PluginConfig):
    type: str
    """A class in `gymnasium.wrappers`, or `module:Class`."""


class SinkConfig(PluginConfig):
    type: ComponentName
    """`tensorboard`, `wandb`, `mlflow` or `module:Class`."""


class EnvConfig(Section):
    id: str
    """A Gymnasium id, `module:Id-v0`, or `module:function` returning a Gymnasium `Env`, a
    `VectorEnv` or a PettingZoo `ParallelEnv`. `module` may be in the working directory."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments of `gymnasium.make`, or of the factory."""
    wrappers: list[WrapperConfig] = []
    """Wrappers, innermost first."""
    vector: bool = False
    """Step the id's native vector environment. `wrappers` are then vector wrappers."""
    exclude: list[str] = []
    """Observation keys to remove from the observation."""
    life_ends_return: bool = False
    """Treat a decrease of `info["lives"]` as terminal for the learner, without a reset."""
    info_mask: bool | None = None
    """Apply `info["action_mask"]`. Default: if `reset` returns one."""
    allows_early_reset: bool | None = None
    """`reset` may be called in mid-episode. Default: if the environment declares so."""
    autoreset_mode: Literal["next_step", "same_step", "disabled"] | None = None
    """A vector environment's autoreset mode. Default: its `metadata["autoreset_mode"]`."""


class EmbedderConfig(Section):
    type: str | None = None
    """`module:Class` of a custom embedder, which allows only `options` and `layout`."""
    options: dict[str, Any] = {}
    """Keyword arguments of the custom class."""
    scheme: Literal["empty", "shallow", "medium", "deep", "a3c", "compact"] | None = None
    """A predefined stack of layers. Default: chosen from the input's shape."""
    convolutions: list[tuple[Count, Count, Count]] | None = None
    """(filters, kernel, stride) of each convolution, replacing the scheme's."""
    dense: list[Count] | None = None
    """Units of each dense layer, replacing the scheme's."""
    padding: Literal["same", "valid"] | None = None
    """Default: `same` for the `a3c` scheme and for small images, otherwise `valid`."""
    layout: Literal["hwc", "chw", "hw", "shwc", "schw", "vector"] | None = None
    """The input's axes (s: stacked frames). Default: chosen from its shape."""
    activation: Activation | None = None
    """Default: `model.activation`."""
    rescale: Positive | None = None
    """The input is divided by this. Default: 255 for uint8 images, otherwise 1."""
    offset: float = 0
    """Subtracted after rescaling."""
    clip: tuple[float, float] | None = None
    """The range that the input is then clipped to."""
    batch_norm: bool = False
    """Batch norm after each layer."""
    layer_norm: bool = False
    """Layer norm without parameters after each dense layer, unless `batch_norm` is set."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """Dropout probability after each layer, in training."""

    @field_validator("*")
    @classmethod
    def _reject_with_custom_type(cls, value: Any, info: ValidationInfo) -> Any:
        is_set = value != cls.model_fields[str(info.field_name)].default
        if is_set and info.data.get("type") and info.field_name not in CUSTOM_EMBEDDER_KEYS:
            raise ValueError("it has no effect with a custom `type`, which takes `options`.")
        return value


class HeadConfig(Section):
    type: ComponentName = "depth"
    """`depth`, `loop`, `position`, `goal`, `rnd`, or `module:Class` of a custom head."""
    weight: Weight = 1
    """Multiplies the head's losses and regularisers."""
    reads: Literal["encoding", "core"] | None = None
    """The features that the head reads. Default: what its class declares."""
    targets: list[str] | None = None
    """The observation keys that the head predicts. Default: what its class declares."""
    options: dict[str, Any] = {}
    """Keyword arguments of the class."""


class PolicyConfig(Section):
    std_mode: Literal["parameter", "network", "schedule"] = "parameter"
    """Source of a Gaussian's standard deviation: `parameter`, `network` or `schedule`."""
    std: Positive = 1
    """The standard deviation at the start, for `parameter` and `schedule`."""
    std_end: Positive = 0.1
    """The standard deviation at the end of the run, for `schedule`."""
    mean_activation: Activation = "tanh"
    """Applied to the mean on bounded dimensions."""
    mean_penalty: Weight = 0.01
    """Weight of the squared mean before `mean_activation`, which prevents its saturation."""
    logit_scale: Positive = 0.01
    """Initial norm of each logit's weights, if `model.init` is `orthogonal`."""
    min_probability: Fraction = 0
    """Lower bound m on each legal action's probability: (p + m) / (1 + m × actions)."""
    log_floor: Fraction = 0
    """Use log(max(p, log_floor)) instead of log-softmax."""


class ModelConfig(Section):
    network: str | None = None
    """`module:Class` of a custom network. Default: `NetworkVP`."""
    options: dict[str, Any] = {}
    """Keyword arguments of the custom network."""
    inputs: list[str] | None = None
    """Observation keys that the network reads. Default: all but targets and the action mask."""
    core_inputs: list[str] = ["velocity"]
    """Inputs that bypass the encoding and feed a recurrent core directly."""
    embedders: dict[str, EmbedderConfig] = {}
    """Settings of each input's embedder, by observation key."""
    core: ComponentName = "none"
    """`none`, `lstm`, `dual_lstm`, `gru`, `min_gru` or `module:Class`."""
    core_options: dict[str, Any] = {}
    """Keyword arguments of the core, such as `size`."""
    feedback: bool = True
    """A recurrent core also reads the previous action and reward."""
    heads: dict[str, HeadConfig | None] = {}
    """Auxiliary heads by name. `null` removes an inherited head."""
    policy: PolicyConfig = PolicyConfig()
    value_scale: Positive = 1
    """Initial norm of the value head's weights, if `model.init` is `orthogonal`."""
    separate_value: bool | None = None
    """Separate embedders and core for the value function. Default: if no input is an image."""
    activation: Activation | None = None
    """Default: `relu` when an input is an image, otherwise `tanh`."""
    init: Literal["orthogonal", "uniform"] = "orthogonal"
    """`uniform` draws every layer from U(±1/√fan_in), as the original GA3C does."""
    dense_class: str | None = None
    """`module:Class` that replaces `torch.nn.Linear` in embedders and heads."""
    normalise_observations: bool = True
    """Standardise each input element by its running mean and standard deviation."""


class StopConfig(Section):
    episodes: Count | None = None
    """Stop after this many episodes."""
    seconds: Positive | None = None
    """Stop after this much training time, counted across resumes."""
    target_return: float | None = None
    """Stop when the mean return over a full `log.window` reaches this."""


class EvalConfig(Section):
    every_steps: Count | None = None
    """Evaluate at each multiple of this many steps, and at the end. Default: never."""
    every_seconds: Positive | None = None
    """Evaluate at each multiple of this many seconds of training, and at the end."""
    episodes: Count = 20
    """Episodes in each evaluation."""
    greedy: bool = False
    """Take the most probable action."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1000
    """The seed of every evaluation, independent of the training seed."""
    max_steps: Count | None = None
    """Longer episodes are truncated, and counted. Default: 108,000, or the time limit if longer."""
    timeout: Positive = 600
    """Timeout of one evaluation, in seconds."""
    clip_steps: Annotated[int, Field(ge=0, le=2000)] = 100
    """Steps in each evaluation's clip in TensorBoard; 0 for no clips."""
    target_return: float | None = None
    """Stop when an evaluation's mean return reaches this."""

    @property
    def is_enabled(self) -> bool:
        return bool(self.every_steps or self.every_seconds)

    @field_validator("target_return")
    @classmethod
    def _require_period(cls, target: float | None, info: ValidationInfo) -> float | None:
        periods = (info.data.get(key, True) for key in ("every_steps", "every_seconds"))
        if target is not None and not any(periods):
            raise ValueError("it needs eval.every_steps or eval.every_seconds.")
        return target


class CheckpointConfig(Section):
    root: PathText = "checkpoints"
    """Parent of the runs' checkpoint directories."""
    every_seconds: Positive = 60
    """Seconds between checkpoints."""
    keep: Count = 3
    """Number of recent checkpoints to keep, besides `best.pt`."""


class LogConfig(Section):
    root: PathText = "logs"
    """Parent of the runs' log directories."""
    every_seconds: Positive = 5
    """Seconds between status lines and scalar logs."""
    every_steps: Count | None = None
    """Log scalars at each multiple of this many steps instead, and at the end."""
    pictures_every_seconds: Positive = 120
    """Seconds between histogram and image summaries in TensorBoard."""
    window: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Number of episodes in the moving average of the return."""
    sinks: list[SinkConfig] = [SinkConfig(type="tensorboard")]
    """Outputs besides the text logs, each as its `type` or as `{type, options}`."""
    sink_timeout: Positive = 10
    """Seconds that a run waits at its end for sinks to send their remaining reports."""


class Config(Section):
    name: RunName | None = None
    """The run's name: letters, digits, spaces and `._+,@-`. Default: numbered, as `maze-1`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the weights, the actions and every environment."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    steps: Count = 1_000_000
    """Environment steps to train for, summed over all environments."""
    start_from: PathText | None = None
    """A run's name or a checkpoint file, whose weights a new run starts from."""
    env: EnvConfig
    model: ModelConfig = ModelConfig()
    learn: LearnConfig = LearnConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    stop: StopConfig = StopConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()
    callbacks: list[PluginConfig] = []
    """Subclasses of `ga3c.Callback`, each as `module:Class` or `{type, options}`."""
    gpu: dict[Literal["steps", "learn", "runtime", "log"], Any] = {}
    """Values of `steps`, `learn`, `runtime` and `log` that take precedence on a GPU."""

    @field_validator("device", mode="before")
    @classmethod
    def _lower_device(cls, device: Any) -> Any:
        return device.lower() if isinstance(device, str) else device
