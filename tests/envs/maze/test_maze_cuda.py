"""The CUDA maze against the CPU maze: in numba's simulator, as PTX, and on a GPU."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ga3c.envs.maze.state import LABEL_SPECS, OBSERVATION_SPECS, allocate_arrays
from ga3c.envs.maze.tasks import TASKS
from ga3c.envs.maze.vector import MazeVectorEnv

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda"
)


def run_check(*arguments, simulate=False):
    command = [sys.executable, Path(__file__).with_name("cuda_checks.py"), *map(str, arguments)]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulate))}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def allocate_rows(row_count, env):
    """Output buffers, with both labels, that are the rows of one rollout."""
    arrays = allocate_arrays(OBSERVATION_SPECS | LABEL_SPECS, row_count * env.num_envs)
    rollout = {
        key: torch.from_numpy(array).to(env.device).unflatten(0, (row_count, env.num_envs))
        for key, array in arrays.items()
    }
    return [{key: tensor[row] for key, tensor in rollout.items()} for row in range(row_count)]


def draw_actions(*shape, seed=0):
    """Mostly forward, so that agents reach goals and close loops. Two are out of range."""
    choices = torch.tensor([*range(8), *[4] * 8, 6, 7, -3, 2**40 + 4])
    generator = torch.Generator().manual_seed(seed)
    return choices[torch.randint(len(choices), shape, generator=generator)]


def assert_bytes_equal(actual, expected, step):
    assert actual.keys() == expected.keys()
    for key in expected:
        actual_bytes = actual[key].cpu().view(torch.uint8)
        assert torch.equal(actual_bytes, expected[key].view(torch.uint8)), f"{key} at step {step}"


def collect_step(env, actions):
    observation, reward, terminated, truncated, _ = env.step(actions)
    return observation | {"reward": reward, "terminated": terminated, "truncated": truncated}


@pytest.mark.parametrize(
    ("task", "thread_count"),
    [
        ("random-goal-small", 3),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("static-small", 6),
                ("static-large", 3),
                ("random-goal-large", 96),
                ("i-maze", 3),
            ]
        ),
    ],
)
def test_simulated_kernel_equals_cpu_kernel(task, thread_count):
    events = json.loads(run_check("simulate", task, thread_count, 6, simulate=True))
    assert events == ["fruit", "goal", "loop", "truncation"]


def test_kernel_compiles_to_ptx_without_fused_operations():
    ptx = run_check("compile")
    assert ".target sm_90" in ptx
    assert "fma." not in ptx
    # ptxas may still fuse a product and a sum that have no rounding modifier.
    products = set(re.findall(r"\bmul\.f(?:32|64)\s+(%\w+),", ptx))
    operands = re.findall(r"\b(?:add|sub|neg)\.f(?:32|64)\s+%\w+,([^;]+);", ptx)
    assert products
    assert operands
    assert products.isdisjoint(re.findall(r"%\w+", " ".join(operands)))


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_gpu_episodes_equal_cpu_episodes(task):
    envs = [MazeVectorEnv(64, task, episode_steps=250, device=name) for name in ("cuda", "cpu")]
    for env in envs:
        env.set_output_buffers(allocate_rows(1, env)[0])
    assert_bytes_equal(*(env.reset(seed=3, options={"stagger": True})[0] for env in envs), "reset")
    goal_count = loop_count = 0
    for step, actions in enumerate(draw_actions(600, 64)):
        actual, expected = (collect_step(env, actions.to(env.device)) for env in envs)
        assert_bytes_equal(actual, expected, step)
        goal_count += (expected["reward"] == 10).sum()
        loop_count += expected["loop"].sum()
    assert loop_count
    assert goal_count or task == "i-maze"


@pytest.mark.gpu
def test_cuda_graph_replays_steps_after_reset():
    options = {"num_envs": 32, "task": "random-goal-small", "episode_steps": 30}
    env, reference = MazeVectorEnv(device="cuda", **options), MazeVectorEnv(**options)
    rows, actions = allocate_rows(8, env), draw_actions(8, 32).cuda()
    env.set_output_buffers(rows[0])
    env.reset(seed=99)
    graph, results = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for row, row_actions in zip(rows, actions, strict=True):
            env.set_output_buffers(row)
            result = collect_step(env, row_actions)
            results.append({key: tensor.clone() for key, tensor in result.items()})

    reference.set_output_buffers(allocate_rows(1, reference)[0])
    for each_env in (env, reference):
        each_env.reset(seed=1, options={"stagger": True})
    for replay in range(12):
        new_actions = draw_actions(8, 32, seed=replay)
        actions.copy_(new_actions)
        graph.replay()
        for step, result in enumerate(results):
            expected = collect_step(reference, new_actions[step])
            assert_bytes_equal(result, expected, 8 * replay + step)


@pytest.mark.gpu
def test_set_output_buffers_rejects_unaligned_image():
    env = MazeVectorEnv(1, device="cuda")
    storage = torch.empty(1 + 84 * 84 * 3, dtype=torch.uint8, device="cuda")
    with pytest.raises(ValueError, match="aligned to 4 bytes"):
        env.set_output_buffers({"image": storage[1:].view(1, 84, 84, 3)})
