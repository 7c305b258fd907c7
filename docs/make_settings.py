"""Write docs/settings.md from the schema: `python docs/make_settings.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic_core import to_jsonable_python

from ga3c.config import Config
from ga3c.config.flattening import flatten_settings
from ga3c.config.section import Section
from ga3c.learn import defaults

PAGE_PATH = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

This page is generated from the classes in `ga3c/config/` by `python docs/make_settings.py`.
[Configs](configs.md) explains the syntax, and `ga3c describe` shows the values that a run
would use.

| Stable-Baselines3's PPO | CleanRL | ga3c |
|---|---|---|
| `total_timesteps` | `total_timesteps` | `steps` |
| `n_envs` | `num_envs` | `runtime.envs` |
| `n_steps` | `num_steps` | `learn.rollout` |
| `n_envs` × `n_steps` | `batch_size` | `learn.batch` |
| `n_envs` × `n_steps` ÷ `batch_size` | `num_minibatches` | `learn.minibatches` |
| `n_epochs` | `update_epochs` | `learn.epochs` |
| `learning_rate` | `learning_rate` | `learn.lr` |
| a linear schedule as `learning_rate` | `anneal_lr` | `learn.lr_end=0` |
| `gamma`, `gae_lambda` | `gamma`, `gae_lambda` | `learn.gamma`, `learn.gae_lambda` |
| `clip_range` | `clip_coef` | `learn.clip_ratio` |
| `ent_coef` | `ent_coef` | `learn.beta` |
| 2 × `vf_coef` | `vf_coef` | `learn.value_weight` |
| `max_grad_norm` | `max_grad_norm` | `learn.grad_clip` |
| `normalize_advantage` | `norm_adv` | `learn.normalise_advantages` |
| 1.5 × `target_kl` | `target_kl` | `learn.target_kl` |
| `net_arch`, `activation_fn` | | `model.embedders.KEY.dense`, `model.activation` |
| `optimizer_class` | | `learn.optimiser` |
| `RecurrentPPO` | `ppo_atari_lstm.py` | `model.core=lstm` |
| `VecNormalize` | `NormalizeObservation` | `model.normalise_observations` |
| | `NormalizeReward` | `learn.normalise_returns` |
| `EvalCallback` | | `eval.every_steps` |
| `CheckpointCallback` | | `checkpoint.every_seconds` |
| `callback` | | `callbacks` |
| `tensorboard_log` | `track` | `log.root`, `log.sinks` |
| `rollout/ep_rew_mean` | `charts/episodic_return` | the metric `return_mean` |
| `train/approx_kl` | `losses/approx_kl` | the metric `kl` |
"""
VECTOR_TEXT = f"""\
## Defaults for vector observations

With no image input and with the built-in network, these defaults replace those
of the later tables. Where two rows apply, the first does. A resumed run keeps its own settings, and
`start_from` keeps its source's network. [Results](results.md#untuned-defaults) has their scores.

| Setting | Default | Condition |
|---|---|---|
| `model.embedders.NAME.layer_norm` | `true` | `relu` |
| `model.core_options.size` | `{defaults.CORE_SIZE}` | `lstm`, `dual_lstm` or `gru` |"""
DEFAULTS_BY_CONDITION = {
    "`lstm` or `dual_lstm`": defaults.LSTM_DEFAULTS,
    "a recurrent core": defaults.RECURRENT_DEFAULTS,
    "discrete inputs and actions": defaults.DISCRETE_INPUT_DEFAULTS,
    "discrete actions": defaults.DISCRETE_ACTION_DEFAULTS,
    "": defaults.VECTOR_DEFAULTS,
}


def find_section_type(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(find_section_type, get_args(annotation))), None)


def format_tables(section: type[Section], prefix: str) -> Iterator[str]:
    yield f"\n## {f'`{prefix[:-1]}`' if prefix else 'Top level'}\n"
    yield "| Setting | Default | Meaning |\n|---|---|---|"
    for name, field in section.model_fields.items():
        if field.description:
            default = (
                "required"
                if field.is_required()
                else f"`{json.dumps(to_jsonable_python(field.default))}`"
            )
            default = default.replace('"', "").replace("`null`", "")
            yield f"| `{name}` | {default} | {field.description} |"
    for name, field in section.model_fields.items():
        if inner := find_section_type(field.annotation):
            item = {dict: ".NAME", list: "[i]"}.get(get_origin(field.annotation), "")
            yield from format_tables(inner, f"{prefix}{name}{item}.")


def format_page() -> str:
    vector_rows = (
        f"| `{key}` | `{str(value).lower()}` | {condition} |"
        for condition, values in DEFAULTS_BY_CONDITION.items()
        for key, value in flatten_settings(values).items()
    )
    return "\n".join([INTRODUCTION, VECTOR_TEXT, *vector_rows, *format_tables(Config, ""), ""])


if __name__ == "__main__":
    PAGE_PATH.write_text(format_page(), encoding="utf-8")
