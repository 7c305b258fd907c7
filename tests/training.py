"""Networks, batches and whole training runs, small and in this process."""

import os
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from tiny_envs import make_env_config

from ga3c.collectors.base import Collector
from ga3c.config import Config, EnvConfig, load_config
from ga3c.envs.make import read_spaces
from ga3c.evaluation.runner import evaluate
from ga3c.learn.learner import Batch, Learner
from ga3c.model.build import build_network
from ga3c.model.moments import no_reduce
from ga3c.policy import Policy
from ga3c.rollout import allocate_rows
from ga3c.spaces import Spaces
from ga3c.training.progress import Progress
from ga3c.training.run import Run

# Set TEST_SEED to check that a learning test passes with other seeds.
SEED = int(os.environ.get("TEST_SEED", "0"))
QUICK_TRAINING = [
    *(f"seed={SEED}", "device=cpu", "runtime.agents=0", "runtime.envs=16", "steps=2000"),
    *("learn.rollout=8", "learn.batch=128", "learn.epochs=2", "learn.lr=1e-2"),
    *("model.separate_value=false", "model.activation=tanh", "model.policy.std=1"),
    *("learn.minibatches=1", "learn.gamma=0.99", "learn.lr_end=null", "runtime.overlap=true"),
    *("learn.advantage_floor=0.3", "learn.optimiser=adam", "learn.decoupled_clip=false"),
    *("learn.beta=0.003", "learn.beta_end=null", "model.value_scale=1", "learn.target_kl=null"),
    "learn.muon_damping=false",
]
SMALL_NAVIGATION_SETTINGS = [
    "model.core=dual_lstm",
    "model.core_options={first_size: 8, size: 16}",
    "model.heads={d1: {reads: encoding, options: {hidden: 8}}, d2: {options: {hidden: 8}}}",
    "model.embedders.image={convolutions: [[4, 4, 2]], dense: [16]}",
]


def make_navigation_spaces(image=(12, 12, 3), actions=4, depth=(2, 3), bins=4):
    observation = Dict(
        image=Box(0, 255, image, np.uint8),
        velocity=Box(-1, 1, (6,)),
        depth=Box(0, bins - 1, depth, np.uint8),
    )
    return Spaces.from_gymnasium(observation, Discrete(actions))


def make_test_config(*settings, preset=None):
    return load_config(preset, ["env.id=unused", *settings])


def make_network(spaces, *settings, preset=None):
    return build_network(make_test_config(*settings, preset=preset).model, spaces)


def make_learner(spaces, *settings, dtype=torch.float32, device="cpu", all_reduce_sum=no_reduce):
    """Always with the same first weights, and one pass over a batch unless `settings` differ."""
    config = make_test_config("learn.epochs=1", *settings)
    torch.manual_seed(0)
    network = build_network(config.model, spaces).to(device)
    return Learner(config.learn, network, config.steps, dtype, all_reduce_sum)


def make_random_batch(network, steps=6, columns=4, ends=((2, 1), (4, 3))):
    """Noise that `network` acted on. `ends` gives the (row, column) of each final observation."""
    random = np.random.default_rng(0)
    rows = allocate_rows(network.spaces, steps + 1, columns)
    for key, part in network.spaces.observation.items():
        array, low, high = rows.observation[key], max(part.low[0], -9), min(part.high[0], 255)
        is_float = array.dtype.kind == "f"
        array[:] = random.uniform(low, high if is_float else high + 1, array.shape)
    rows.reward[:] = random.normal(size=rows.reward.shape)
    rows.noise[:] = random.integers(2**30, size=rows.noise.shape)
    rows.first[1:] = False
    for row, column in ends:
        rows.final[row, column] = rows.first[row + 1, column] = True
    rows = network.to_device(rows)
    state = start = network.get_initial_states(columns)
    generator = torch.Generator(network.device).manual_seed(0)
    with torch.no_grad():
        for row in range(steps):
            output = network.unroll(rows[row : row + 1], state)
            action, state = output.policy.sample(generator), output.state
            rows.action[row + 1] = action[0]
            rows.log_prob[row + 1] = output.policy.log_prob(action)[0]
    return Batch(rows, start)


def flatten_weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def compute_weight_change(learner, batch, **options):
    """How one update moves the weights."""
    before = flatten_weights(learner.network)
    learner.update(batch, **options)
    return flatten_weights(learner.network) - before


@dataclass
class TrainingResult:
    config: Config
    learner: Learner
    progress: Progress
    collector: Collector

    def policy(self, greedy=True):
        return Policy(self.learner.network, greedy)

    def score(self, greedy=True, episodes=32):
        result = evaluate(self.policy(greedy), self.config.env, episodes, seed=7, max_steps=1000)
        return np.mean(result.returns)


def train(env, *settings, on_batch=None):
    """`env` is an `EnvConfig`, or builds one. `on_batch(network, batch)` sees each batch."""
    env = env if isinstance(env, EnvConfig) else make_env_config(env)
    config = make_test_config(*QUICK_TRAINING, *settings).model_copy(update={"env": env})
    return train_to_end(config, on_batch)


def train_to_end(config, on_batch=None):
    run = Run(config, read_spaces(config.env))
    if on_batch:
        add_batch_callback(run.learner, lambda batch: on_batch(run.learner.network, batch))
    with start_trainer(run) as trainer:
        while not trainer.is_finished:
            trainer.collector.check_health()
            trainer.advance(0.1)
    return TrainingResult(config, run.learner, run.progress, trainer.collector)


def add_batch_callback(learner, callback):
    submit_update = learner.submit_update

    def submit_with_callback(batch, *others):
        callback(batch)
        return submit_update(batch, *others)

    learner.submit_update = submit_with_callback


@contextmanager
def start_trainer(run):
    run.trainer.collector.allocate()
    with closing(run.trainer) as trainer:
        trainer.start()
        yield trainer
