"""Small networks on a CPU replay recorded operations."""

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from recorded_graphs import replace_graphs_with_eager_calls
from tiny_envs import Masked, Steer
from training import make_navigation_spaces, make_network, make_test_config, train

from ga3c.acceleration import capture
from ga3c.acceleration.cpu_graph import CpuGraph, iterate_as_loop
from ga3c.acceleration.options import choose_compute_options
from ga3c.spaces import Spaces


@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        (lambda: Masked("info"), ["learn.minibatches=2", "learn.objective=vtrace"]),
        (Steer, ["learn.minibatches=2", "learn.decoupled_clip=true", "learn.entropy_floor=2"]),
        (Steer, ["model.activation=relu", "learn={optimiser: muon, muon_damping: true}"]),
        (
            Steer,
            [
                "model.policy.std_mode=schedule",
                "model.embedders.observation={batch_norm: true, dropout: 0.1}",
                *("learn.optimiser=rmsprop", "learn.dual_optimiser=true"),
            ],
        ),
        pytest.param(
            Steer, ["model.heads.rnd.type=rnd", "learn.target_kl=1e-3"], marks=pytest.mark.slow
        ),
        pytest.param(Steer, ["model.core=gru"], marks=pytest.mark.slow),
        pytest.param(Steer, ["model.core=min_gru"], marks=pytest.mark.slow),
    ],
    ids=[
        "masks",
        "decoupled clip",
        "layer norm",
        "schedules",
        "rnd and target_kl",
        "gru",
        "min_gru",
    ],
)
def test_cpu_graph_run_matches_eager_weights_exactly(monkeypatch, caplog, make_env, settings):
    settings = [
        "runtime.cpu_graphs=true",
        "steps=600",
        "learn.epochs=3",
        "learn.lr_end=0",
        "learn.beta_end=0.1",
        *settings,
    ]
    replayed = train(make_env, *settings).learner
    assert replayed.captured and not caplog.records

    replace_graphs_with_eager_calls(monkeypatch)
    eager = train(make_env, *settings).learner
    torch.testing.assert_close(replayed.get_tensors(), eager.get_tensors(), atol=0, rtol=0)


def test_cpu_graph_replays_reads_in_place_writes_and_sampling():
    x, totals, generator = torch.ones(3), torch.zeros(2, 3), torch.Generator().manual_seed(0)

    def compute():
        totals[0] += x
        torch._foreach_add_([totals[1]], 1)
        return [(x > 1) & True, torch.empty(3).normal_(generator=generator)]

    graph = CpuGraph(compute)
    x.fill_(5)
    (is_above_1, first), (_, second) = graph(), graph()
    assert totals.tolist() == [[11] * 3, [3] * 3]
    assert is_above_1.dtype == torch.bool and is_above_1.all() and (first != second).all()


def test_cpu_graph_records_loop_body_once_and_repeats_it():
    x, recorded_indices = torch.ones(2), []

    def compute():
        total = torch.zeros(2)
        for index in iterate_as_loop(range(3, 8)):
            recorded_indices.append(index)
            total.mul_(2).add_(x)
        return [total + x]

    graph = CpuGraph(compute)
    x.fill_(3)
    assert recorded_indices == [3]
    assert graph()[0].tolist() == compute()[0].tolist() == [96, 96]


def test_lstm_on_cpu_acts_through_graph_and_matches_eager_weights(monkeypatch, caplog):
    settings = ["runtime.cpu_graphs=true", "steps=600", "model.core=lstm"]
    replayed = train(Steer, *settings).learner
    assert not (replayed.captured or caplog.records)

    replace_graphs_with_eager_calls(monkeypatch)
    eager = train(Steer, *settings).learner
    torch.testing.assert_close(replayed.get_tensors(), eager.get_tensors(), atol=0, rtol=0)


@pytest.mark.parametrize("read_value", [torch.Tensor.item, torch.Tensor.tolist])
def test_capture_graph_rejects_computation_with_host_read(read_value, caplog):
    x, cpu = torch.ones(3), torch.device("cpu")
    graph = capture.capture_graph(
        lambda: [x * read_value(x.sum())],
        lambda: x.fill_(1),
        cpu,
        capture.create_stream(cpu),
        perturb=x.zero_,
    )
    assert graph is None and "Running without a graph" in caplog.text


VECTOR_SPACES = Spaces.from_gymnasium(Box(-1, 1, (4,)), Discrete(2))


@pytest.mark.parametrize(
    ("spaces", "setting", "expected"),
    [
        (VECTOR_SPACES, "steps=1M", True),
        (VECTOR_SPACES, "steps=5k", False),
        (VECTOR_SPACES, "runtime.agents=0", False),
        (VECTOR_SPACES, "runtime.trainers=2", False),
        (VECTOR_SPACES, "runtime.cpu_graphs=false", False),
        (VECTOR_SPACES, "model.core=lstm", False),  # arithmetic dominates with 256 units
        (VECTOR_SPACES, "model={core: lstm, core_options: {size: 16}}", True),
        (make_navigation_spaces(), "runtime.cpu_graphs=true", False),
    ],
)
def test_cpu_graphs_are_enabled_only_when_supported_and_profitable(spaces, setting, expected):
    options = choose_compute_options(
        make_test_config("device=cpu", setting), make_network(spaces, setting)
    )
    assert options.uses_graphs == expected
