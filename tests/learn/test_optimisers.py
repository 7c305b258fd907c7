import numpy as np
import pytest
import torch

from ga3c.config import LearnConfig
from ga3c.learn.gradients import clip_gradients, compute_gradients
from ga3c.learn.optimisers import make_optimiser

LR, ACCEPTED = torch.tensor(0.01), torch.tensor(True)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_rmsprop_adds_epsilon_inside_root_and_initialises_mean_square_to_1(momentum):
    parameter = torch.zeros(5)
    config = LearnConfig(optimiser="rmsprop", rmsprop_momentum=momentum)
    optimiser = make_optimiser(config, [parameter])
    expected, mean_square, velocity = 0, 1, 0
    for gradient in np.random.default_rng(0).normal(0, 3, (20, 5)):
        optimiser.step([torch.tensor(gradient).float()], LR, ACCEPTED)
        mean_square = 0.99 * mean_square + 0.01 * gradient**2
        velocity = momentum * velocity + 0.01 * gradient / np.sqrt(mean_square + 0.1)
        expected -= velocity
        np.testing.assert_allclose(parameter, expected, atol=1e-6)


def test_adam_matches_reference_and_resumes_with_different_strides():
    parameter = torch.zeros(3, 5)
    optimiser = make_optimiser(LearnConfig(), [parameter, torch.zeros(1)])
    expected, mean, mean_square = 0, 0, 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(0, 3, (10, 3, 5)), 1):
        if step == 5:
            parameter, saved = parameter.T.contiguous().T, optimiser.states
            optimiser = make_optimiser(LearnConfig(), [parameter, torch.zeros(1)])
            optimiser.load(saved)
        optimiser.step(
            [torch.empty_like(parameter).copy_(torch.tensor(gradient)), None], LR, ACCEPTED
        )
        mean, mean_square = 0.9 * mean + 0.1 * gradient, 0.999 * mean_square + 0.001 * gradient**2
        root_mean_square = np.sqrt(mean_square / (1 - 0.999**step))
        expected -= 0.01 * mean / (1 - 0.9**step) / (root_mean_square + 1e-6)
        np.testing.assert_allclose(parameter, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "norms"),
    [
        ({"grad_clip": 1}, [0.6, 0.8]),
        ({"grad_clip": 35, "grad_clip_by": "tensor"}, [30, 35]),
        ({"grad_clip": 60}, [30, 40]),
        ({"grad_clip": None}, [30, 40]),
    ],
)
def test_clip_gradients_bounds_norm_for_any_tensor_size(settings, norms):
    small, large = torch.tensor([30.0]), torch.full((10_000,), 0.4)
    assert clip_gradients(LearnConfig(**settings), [small, None, large]) == pytest.approx(
        50, rel=1e-4
    )
    assert [small.norm(), large.norm()] == pytest.approx(norms, rel=1e-4)


def test_compute_gradients_returns_unaliased_tensors():
    a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    grad_a, grad_b = compute_gradients((a + b).square().sum(), [a, b], retain_graph=False)
    grad_a.zero_()
    assert grad_b.tolist() == [4, 4, 4]


@pytest.mark.parametrize("is_damped", [False, True])
@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (6, 5, 2, 2)])
def test_muon_steps_along_orthogonalised_nesterov_momentum(shape, is_damped):
    matrix, bias, random = torch.zeros(shape), torch.zeros(2), np.random.default_rng(0)
    config = LearnConfig(optimiser="muon", muon_damping=is_damped)
    optimiser = make_optimiser(config, [matrix, bias], {matrix})
    expected, momentum, squared_norms = 0, 0, []
    gradients = random.normal(size=(8, *shape))
    gradients[2:] *= 0.01  # the momentum then decays below its root mean square
    for gradient in gradients:
        optimiser.step([torch.tensor(gradient).float(), torch.ones(2)], LR, ACCEPTED)
        momentum = 0.9 * momentum + gradient
        left, values, right = np.linalg.svd(
            (gradient + 0.9 * momentum).reshape(shape[0], -1), False
        )
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        squared_norms.insert(0, np.square(momentum).sum())
        mean_square = np.average(squared_norms, weights=0.999 ** np.arange(len(squared_norms)))
        damping = min(1, (squared_norms[0] / mean_square) ** 0.5) if is_damped else 1
        expected -= 0.01 * 0.5 * 20**0.5 * damping * (left * values @ right).reshape(shape)
        np.testing.assert_allclose(matrix, expected, atol=1e-5)
    assert (damping < 0.8) == is_damped
    np.testing.assert_allclose(bias, -8 * 0.01, rtol=1e-3)  # Adam's steps
