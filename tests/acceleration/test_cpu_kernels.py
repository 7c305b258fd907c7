"""The CPU kernels compared with the modules that they replace."""

import copy

import pytest
import torch
from tiny_envs import Tiny
from torch.testing import assert_close
from training import make_navigation_spaces, make_network, make_random_batch, train

from ga3c.acceleration.cpu_kernels import REPLACEMENTS, install_cpu_kernels
from ga3c.acceleration.cpu_kernels.frame_kernel import standardise_frames
from ga3c.acceleration.cpu_kernels.gru import FusedGruCore
from ga3c.acceleration.cpu_kernels.lstm import FusedLstm
from ga3c.model import CoreSizes, Lstm
from ga3c.model.cores import GruCore
from ga3c.model.moments import Moments, RunningMoments

pytestmark = pytest.mark.usefixtures("seeded")


def test_install_cpu_kernels_preserves_tensors_outputs_and_gradients():
    plain = make_network(
        make_navigation_spaces((48, 48, 3)), "model.core=lstm", "model.init=uniform"
    )
    rows, accelerated = make_random_batch(plain, steps=12, ends=()).rows, copy.deepcopy(plain)
    addresses = [x.data_ptr() for x in accelerated.state_dict().values()]
    install_cpu_kernels(accelerated)
    assert set(map(type, accelerated.modules())) >= set(REPLACEMENTS.values()) - {FusedGruCore}
    assert [x.data_ptr() for x in accelerated.state_dict().values()] == addresses

    def compute_value_and_gradients(network):
        value = network.unroll(rows, None).value
        return value, torch.autograd.grad(value.sum(), list(network.trunk.parameters()))

    assert_close(*map(compute_value_and_gradients, (accelerated, plain)), atol=1e-4, rtol=1e-3)


def test_training_on_cpu_installs_kernels_in_learner():
    trained = train(Tiny, "model.core=lstm", "model.core_options.size=4", "steps=100")
    assert type(trained.learner.network.trunk.core.lstm) is FusedLstm


@pytest.mark.parametrize(
    "starts",
    [[], [(0, 1)], [(0, 1), (9, 0), (9, 2), (10, 0), (29, 1)], [(slice(None), 0)]],
)
def test_fused_lstm_matches_loop_with_reset_at_episode_starts(starts, monkeypatch):
    lstm, first = FusedLstm(5, 7), torch.zeros(30, 3, dtype=torch.bool)
    x, state = torch.randn(30, 3, 5, requires_grad=True), torch.randn(3, 14, requires_grad=True)
    for start in starts:
        first[start] = True
    expected = Lstm.forward(lstm, x, state, first)
    monkeypatch.delattr(Lstm, "_forward_loop")
    actual = lstm(x, state, first)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    inputs, directions = [x, state, *lstm.parameters()], list(map(torch.randn_like, expected))
    gradients = (torch.autograd.grad(y, inputs, directions) for y in (actual, expected))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_fused_lstm_output_is_independent_of_previous_episode():
    lstm, first = FusedLstm(5, 7), torch.zeros(12, 2, dtype=torch.bool)
    first[4, 0] = True
    x, state = torch.randn(12, 2, 5, requires_grad=True), torch.randn(2, 14)
    (gradient,) = torch.autograd.grad(lstm(x, state, first)[0][4:].sum(), x)
    assert gradient[:4, 0].abs().max() < 1e-30 < gradient[:4, 1].abs().min()


@pytest.mark.parametrize("steps", [1, 2, 30])
def test_fused_gru_matches_autograd_with_reset_at_episode_starts(steps):
    core, first = FusedGruCore(CoreSizes(5, 0, 0), 7), torch.rand(steps, 3) < 0.2
    x, state = torch.randn(steps, 3, 5, requires_grad=True), torch.randn(3, 7, requires_grad=True)
    actual, expected = core(x, state, first), GruCore.forward(core, x, state, first)
    assert_close(actual, expected)
    inputs, directions = [x, state, *core.parameters()], list(map(torch.randn_like, expected))
    gradients = (torch.autograd.grad(y, inputs, directions) for y in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def compute_moments(samples):
    return Moments.from_samples(samples, torch.ones(len(samples), dtype=torch.bool))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 2**-8)])
def test_standardise_frames_matches_torch(dtype, tolerance):
    moments = RunningMoments((9, 11, 3), min_std=1)
    moments.merge(compute_moments(100 + torch.randn(50, 9, 11, 3) * torch.rand(9, 11, 3) * 30))
    frames = torch.randint(256, (10, 9, 11, 3), dtype=torch.uint8)[::2]
    expected = ((frames - moments.mean) / moments.variance.sqrt().clamp(min=1)).clamp(-10, 10)
    actual = standardise_frames(frames, moments, 10, dtype)
    assert actual.dtype == dtype
    assert_close(actual.float(), expected, rtol=tolerance, atol=1e-6)
