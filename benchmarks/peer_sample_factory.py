"""Sample Factory on one workload, until it is stopped: see throughput.py.

On images it has ga3c's convolutions (unpadded, so cheaper) and dense layer; in the maze also one
LSTM, and no depth heads. On vectors, the policy and the value each have ga3c's two layers;
with a recurrent core they share them, because the peer fails otherwise.
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from peer_envs import BATCH_ENV_CLASSES, make_env
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from workloads import PeerSettings, PeerWork

IMAGE_FLAGS = """
    --obs_scale=255 --nonlinearity=relu
    --encoder_conv_architecture=convnet_impala --encoder_conv_mlp_layers 256
"""
VECTOR_FLAGS = "--nonlinearity=tanh --encoder_mlp_layers 64 64"


class MultiAgentAdapter(gymnasium.Env):
    """Many environments as the agents of one, which is the peer's fastest interface."""

    def __init__(self, batch, env_count):
        self._batch, self.num_agents = batch, env_count
        self.observation_space = gymnasium.spaces.Dict(obs=batch.observation_space)
        self.action_space = batch.action_space

    def reset(self, **_):
        return {"obs": self._batch.reset()}, [{}] * self.num_agents

    def step(self, actions):
        observation, reward, ended = self._batch.step(np.asarray(actions, np.int64))
        return {"obs": observation}, reward, ended, np.zeros_like(ended), [{}] * self.num_agents


def create_env(name, cfg, env_config, render_mode=None):
    if name not in BATCH_ENV_CLASSES:
        return make_env(name)
    first_seed = cfg.envs_per_instance * (env_config.env_id if env_config else 0)
    return MultiAgentAdapter(
        BATCH_ENV_CLASSES[name](cfg.envs_per_instance, first_seed), cfg.envs_per_instance
    )


class MetricsWriter(AlgoObserver):
    def __init__(self, file, get_extra_metrics):
        self._file, self._get_extra_metrics = file, get_extra_metrics

    def on_training_step(self, runner, training_iteration_since_resume):
        metrics = {"seconds": time.monotonic(), "step": runner.env_steps.get(0, 0)}
        print(json.dumps(metrics | self._get_extra_metrics()), file=self._file, flush=True)


def build_flags(work, device, settings):
    name, worker_count, is_recurrent = work.env, max(1, settings.workers), work.core != "none"
    is_batch = name in BATCH_ENV_CLASSES
    envs_per_split = settings.envs // worker_count // settings.splits
    return f"""
        --env={name} --experiment=benchmark --device={"cpu" if device == "cpu" else "gpu"}
        --serial_mode={not settings.workers} --async_rl={bool(settings.workers)}
        --num_workers={worker_count}
        --num_envs_per_worker={settings.splits * (1 if is_batch else envs_per_split)}
        --envs_per_instance={envs_per_split} --batched_sampling={envs_per_split > 1}
        --worker_num_splits={settings.splits} --batch_size={settings.batch}
        --num_batches_per_epoch={settings.envs * settings.rollout // settings.batch}
        --num_epochs={work.epochs} --rollout={settings.rollout} --normalize_input=False
        --use_rnn={is_recurrent} --rnn_type={"gru" if work.core == "gru" else "lstm"}
        --rnn_size={work.core_size}
        --recurrence={settings.rollout if is_recurrent else 1}
        --decorrelate_envs_on_one_worker=False --decorrelate_experience_max_seconds=0
        --set_workers_cpu_affinity=False
        {IMAGE_FLAGS if work.has_images else VECTOR_FLAGS}
        --actor_critic_share_weights={work.has_images or is_recurrent}
    """.split()


def run_training(flags, metrics_path, get_extra_metrics=dict):
    """Train, and write a JSON line to `metrics_path` after each update."""
    parser, _ = parse_sf_args(flags)
    parser.add_argument("--envs_per_instance", type=int)
    _, runner = make_runner(parse_full_cfg(parser, flags))
    Path(metrics_path).parent.mkdir(parents=True)
    with Path(metrics_path).open("w") as file:
        runner.register_observer(MetricsWriter(file, get_extra_metrics))
        sys.exit(runner.init() or runner.run())


if __name__ == "__main__":
    work_json, device, settings_json, metrics_path = sys.argv[1:]
    work, settings = PeerWork(**json.loads(work_json)), PeerSettings(**json.loads(settings_json))
    register_env(work.env, create_env)
    run_training(build_flags(work, device, settings), metrics_path)
