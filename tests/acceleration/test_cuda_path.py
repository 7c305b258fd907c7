"""Graphs and device buffers: on a CPU with simulated CUDA graphs, and on a GPU if there is one."""

import itertools
import multiprocessing

import numpy as np
import pytest
import torch
from cli import TINY
from recorded_graphs import RecordedGraph, replace_graphs_with_eager_calls, simulate_cuda_graphs
from tensor_envs import get_env_config
from tiny_envs import Cue, Masked, Steer
from training import flatten_weights, make_learner, make_navigation_spaces, train

from ga3c.acceleration import capture
from ga3c.collectors.ga3c.device_transfer import DeviceBuffer, pin_row, unpin_row
from ga3c.config import EnvConfig
from ga3c.rollout import SharedBufferLayout
from ga3c.training import trainer

# On a CPU, longer rollouts would take the fused LSTM.
LSTM_SETTINGS = ["model.core=lstm", "model.core_options.size=16", "learn.rollout=4"]
ANNEALING_SETTINGS = [
    "learn.lr_end=0",
    "learn.beta=0.1",
    "learn.beta_end=0",
    "learn.entropy_floor=1",
]


@pytest.fixture
def graph_device(device, monkeypatch):
    if device == "cpu":
        simulate_cuda_graphs(monkeypatch)
    return device


@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        (lambda: Masked("info"), []),
        (
            lambda: Cue(delays=[1]),
            [*LSTM_SETTINGS, "learn.minibatches=2", "learn.objective=vtrace"],
        ),
        (
            Steer,
            [
                "model.policy.std_mode=schedule",
                "model.embedders.observation={batch_norm: true, dropout: 0.1}",
                *("learn.optimiser=rmsprop", "learn.dual_optimiser=true"),
            ],
        ),
        (get_env_config(capturable=True), [*LSTM_SETTINGS, "runtime.cpu_graphs=true"]),
        (get_env_config(), [*LSTM_SETTINGS, "learn={optimiser: muon, muon_damping: true}"]),
    ],
    ids=["masks", "memory", "schedules", "whole rollouts", "acting steps"],
)
def test_captured_run_ends_on_eager_weights(graph_device, monkeypatch, caplog, make_env, settings):
    settings = [f"device={graph_device}", "steps=600", *ANNEALING_SETTINGS, *settings]
    captured = train(make_env, *settings)
    assert captured.learner.captured and not caplog.records

    replace_graphs_with_eager_calls(monkeypatch)
    eager = train(make_env, *settings)
    torch.testing.assert_close(
        captured.learner.network.state_dict(), eager.learner.network.state_dict(), atol=1e-3, rtol=0
    )
    assert graph_device == "cuda" or RecordedGraph.replays > 2 * captured.learner.updates > 6


def test_capturable_environment_takes_one_graph_launch_per_rollout(monkeypatch):
    simulate_cuda_graphs(monkeypatch)
    trained = train(get_env_config(capturable=True), "runtime.cpu_graphs=true", "steps=600")
    # One launch for the rollout and one for the update, and one check of each graph.
    assert RecordedGraph.replays == 2 * trained.learner.updates + 2


def test_padded_prediction_batches_from_two_groups_learn(graph_device):
    settings = [
        *LSTM_SETTINGS,
        "runtime.envs=21",
        "runtime.groups=2",
        "learn.batch=96",
        "steps=4000",
    ]
    assert train(lambda: Cue(delays=[1]), f"device={graph_device}", *settings).score() > 0.85


@pytest.mark.parametrize("collector", ["ga3c", "device"])
def test_queued_updates_keep_step_budget_and_episode_counts(monkeypatch, collector):
    """As on a GPU, the results of each update are read two updates later."""
    original = trainer.Trainer.__init__

    def init_with_queue(self, *arguments):
        original(self, *arguments)
        self._max_queued = trainer.MAX_QUEUED_UPDATES_ON_GPU

    settings = [f"runtime.collector={collector}", "steps=1000"]
    expected = train(get_env_config(constant_reward=True), *settings)
    monkeypatch.setattr(trainer.Trainer, "__init__", init_with_queue)
    actual = train(get_env_config(constant_reward=True), *settings)
    assert 1000 <= actual.learner.steps == expected.learner.steps < 1000 + 128
    assert actual.progress.episodes == expected.progress.episodes > 0


def create_shared_rows():
    layout = SharedBufferLayout(make_navigation_spaces(), 3, 2)
    rows = layout.map_rows(multiprocessing.RawArray("B", layout.nbytes))
    random = np.random.default_rng(0)
    for array in itertools.chain(*(row.iterate_arrays() for row in rows)):
        array[...] = random.integers(200, size=array.shape)
    return rows


def test_device_buffer_holds_loaded_group(device):
    rows = create_shared_rows()
    buffer = DeviceBuffer(rows, torch.device(device))
    for index, row in enumerate(rows):
        buffer.load_group(index)
        for tensor, array in zip(buffer.row.iterate_arrays(), row.iterate_arrays(), strict=True):
            np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


@pytest.mark.gpu
def test_pinning_failure_leaves_cuda_usable(caplog):
    row, cuda = create_shared_rows()[0], torch.device("cuda")
    assert pin_row(row, cuda) and torch.from_numpy(row.reward).is_pinned()
    assert not pin_row(row, cuda) and "pageable" in caplog.text
    assert (torch.ones(2, device=cuda) + 1).sum() == 4
    unpin_row(row)
    assert not torch.from_numpy(row.reward).is_pinned()


def capture_on_device(device, computation):
    device = torch.device(device)
    return capture.capture_graph(computation, lambda: None, device, capture.create_stream(device))


def test_graph_reads_new_values_into_same_memory(graph_device):
    x = torch.ones(3, device=graph_device)
    graph = capture_on_device(graph_device, lambda: [x * 2])
    (first,) = graph()
    x.fill_(3)
    (second,) = graph()
    assert first is second and (second == 6).all()


def test_graph_with_different_results_is_rejected(graph_device, caplog):
    x, calls = torch.ones(3, device=graph_device), itertools.count(1)
    assert capture_on_device(graph_device, lambda: [x + 0, x * next(calls)]) is None
    assert "result 1 differs" in caplog.text


def test_capture_leaves_learner_unchanged(graph_device):
    learner = make_learner(make_navigation_spaces(), "model.inputs=[velocity]", device=graph_device)
    before = flatten_weights(learner.network)
    capture.capture_update(learner, 3, 4)
    assert learner.captured and torch.equal(flatten_weights(learner.network), before)
    assert not any(tensor.any() for tensor in learner.optimisers[0].get_tensors())
    assert learner.network.returns.count == 0


@pytest.mark.gpu
@pytest.mark.parametrize("collector", ["ga3c", "device"])
def test_captured_maze_agent_learns_depth_on_cuda(collector, caplog):
    maze = EnvConfig(id="ga3c/Maze-RandomGoal-Small-v0")
    heads = "model.heads={d1: {reads: encoding}, loop: {type: loop}, goal: {type: goal}}"
    settings = ["model.core=dual_lstm", heads, "learn.lr=1e-3", f"runtime.collector={collector}"]
    metrics = train(maze, "device=cuda", "steps=20000", *settings).progress.pop_metric_means()
    assert metrics["d1_accuracy"] > metrics["d1_commonest_bin_accuracy"]
    assert not caplog.records


@pytest.mark.gpu
def test_cuda_run_survives_agent_kill_and_resumes_on_cpu(workspace):
    command = workspace.start_python(
        f"-m ga3c train {TINY} device=cuda runtime.agents=2 name=moved"
    )
    command.wait_for_training("moved")
    workspace.list_agents()[0].kill()
    command.wait_for_output("is being replaced")
    command.wait_until(lambda: len(workspace.list_agents()) == 2)
    command.wait_for_training("moved")
    command.process.terminate()
    assert (
        "graph" not in command.assert_exit_status(143).stderr and "pageable" not in command.stderr
    )
    steps = workspace.read_metrics("moved")[-1]["step"] + 1000
    workspace.start_python(f"-m ga3c resume moved device=cpu steps={steps}").assert_exit_status(0)
    assert workspace.read_metrics("moved")[-1]["step"] >= steps
    workspace.assert_no_leftover_processes()
