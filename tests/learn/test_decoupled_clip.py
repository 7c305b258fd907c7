"""`learn.decoupled_clip`, compared with the paper's objective written with autograd."""

import copy

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from training import compute_weight_change, flatten_weights, make_learner, make_random_batch

from ga3c.spaces import Spaces

SPACES = Spaces.from_gymnasium(Box(-1, 1, (3,)), Discrete(3))
# Plain gradient descent on the policy loss, with each reward as its transition's advantage.
SETTINGS = [
    *("learn.optimiser=rmsprop", "learn.rmsprop_decay=1", "learn.epsilon=1e-12", "learn.lr=0.3"),
    *("learn.grad_clip=null", "learn.gamma=0", "learn.beta=0", "learn.value_weight=0"),
    *("learn.normalise_advantages=false", "learn.normalise_returns=false"),
    *("model.normalise_observations=false", "model.value_scale=1e-12", "learn.decoupled_clip=true"),
]


def compute_log_prob(network, batch):
    probs = network.unroll(batch.rows, batch.state).policy.categorical.probs[:-1, :, 0]
    return probs.gather(-1, batch.rows.action[1:].long()).squeeze(-1).log()


def make_stale_batch(network):
    batch = make_random_batch(network, ends=())
    batch.rows.log_prob += torch.linspace(-1, 1, 28).view(7, 4)
    return batch


@pytest.mark.parametrize("shard_count", [1, 2])
def test_decoupled_clip_matches_reference_over_several_epochs(shard_count):
    learner = make_learner(SPACES, *SETTINGS, "learn.epochs=5")
    reference, batch = copy.deepcopy(learner.network), make_stale_batch(learner.network)
    proximal = compute_log_prob(reference, batch).detach()
    advantages = batch.rows.reward[1:] * (proximal - batch.rows.log_prob[1:]).exp().clamp(max=2)
    optimiser = torch.optim.SGD(reference.parameters(), lr=0.3)
    for _ in range(5):
        ratio = (compute_log_prob(reference, batch) - proximal).exp()
        optimiser.zero_grad()
        (-torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()).backward()
        optimiser.step()

    metrics = learner.update(batch, shard_count)
    assert metrics["clip_fraction"] > 0
    torch.testing.assert_close(flatten_weights(learner.network), flatten_weights(reference))


@pytest.mark.parametrize("minibatches", [1, 2])
def test_decoupled_clip_does_not_clip_policy_lag(minibatches):
    def get_clip_fraction(*settings):
        learner = make_learner(SPACES, *SETTINGS, "learn.lr=0", *settings)
        return learner.update(make_stale_batch(learner.network))["clip_fraction"]

    setting = f"learn.minibatches={minibatches}"
    assert get_clip_fraction(setting) == 0
    assert get_clip_fraction(setting, "learn.decoupled_clip=false") > 0.5


def test_decoupled_clip_equals_ppo_without_policy_lag():
    def compute_change(setting):
        learner = make_learner(SPACES, *SETTINGS, "learn.epochs=3", "learn.minibatches=2", setting)
        return compute_weight_change(learner, make_random_batch(learner.network))

    torch.testing.assert_close(
        compute_change("learn.decoupled_clip=true"), compute_change("learn.decoupled_clip=false")
    )
