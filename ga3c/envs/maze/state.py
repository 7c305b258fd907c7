"""The arguments of the step kernel. Their fields are numpy arrays, tensors or device arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ga3c.envs.maze import pcg64, raycast
from ga3c.envs.maze.artwork import build_artwork
from ga3c.envs.maze.layout import FREE, Item, Layout
from ga3c.envs.maze.tasks import Task

Specs = dict[str, tuple[tuple[int, ...], np.dtype]]  # the shape and dtype for one maze, by key

OBSERVATION_SPECS: Specs = {
    "image": ((raycast.IMAGE_SIZE, raycast.IMAGE_SIZE, 3), np.dtype(np.uint8)),
    "velocity": ((6,), np.dtype(np.float32)),
    "depth": ((len(raycast.DEPTH_ROWS), len(raycast.DEPTH_COLUMNS)), np.dtype(np.uint8)),
    "position": ((2,), np.dtype(np.float32)),
}
LABEL_SPECS: Specs = {
    "loop": ((), np.dtype(np.uint8)),
    "last_goal": ((2,), np.dtype(np.float32)),
}
RESULT_SPECS: Specs = {
    "reward": ((), np.dtype(np.float32)),
    "truncated": ((), np.dtype(np.bool_)),
}
OUTPUT_SPECS = OBSERVATION_SPECS | LABEL_SPECS | RESULT_SPECS


class TaskConstants(NamedTuple):
    """Read-only data that all mazes share. Cells are rows of (x, y)."""

    episode_steps: int
    resets_items: int  # 0 if the host writes each episode's layout
    shuffles_items: int
    updates_spawn_cells: int  # 1 if the spawn cells are the empty cells, and those vary
    draw_count: int  # random numbers per layout: the goal's, then a sort key per item cell
    items: Any  # int8 [y, x], with every candidate goal
    goal_cells: Any
    item_cells: Any  # the cells that can hold an item
    background: Any  # uint32 [row, 2] pixels: the sky, and the floor's two tile colours
    textures: Any
    sprites: Any


class MazeState(NamedTuple):
    """Updated in place. The first axis of each array is the maze."""

    walls: Any  # int8 [y, x]
    items: Any  # int8 [y, x]
    spawn_cells: Any  # int8 [capacity, 2]
    spawn_cell_counts: Any
    positions: Any  # float64 (x, y)
    headings: Any
    step_counts: Any
    step_limits: Any  # of the current episode
    needs_reset: Any
    random_states: Any  # uint64 [4], as in `pcg64`
    layout_draws: Any  # scratch: float64 [draw_count]
    last_goals: Any  # float32 (x, y)
    paths: Any  # float32 [step, 2]; the loop label is computed while the step is in range


class StepBuffers(NamedTuple):
    """The input of one step, and an output for each key of OUTPUT_SPECS."""

    action: Any  # int64
    image: Any
    velocity: Any
    depth: Any
    position: Any
    loop: Any
    last_goal: Any
    reward: Any
    truncated: Any


def build_constants(task: Task, episode_steps: int) -> TaskConstants:
    layout = task.layout
    goal_cells = _find_cells(layout.items == Item.GOAL)
    item_cells = _find_cells((layout.walls == FREE) & ~layout.spawn_mask)
    # A fixed layout draws nothing from the random stream.
    draw_count = 1 + len(item_cells) if task.random_goal else int(len(goal_cells) > 1)
    background, textures, sprites = build_artwork()
    return TaskConstants(
        episode_steps=min(int(episode_steps), np.iinfo(np.int64).max),
        resets_items=int(not task.new_each_episode),
        shuffles_items=int(task.random_goal),
        updates_spawn_cells=int(draw_count > 0 and not layout.spawn_mask.any()),
        draw_count=draw_count,
        items=layout.items.copy(),
        goal_cells=goal_cells,
        item_cells=item_cells,
        background=background,
        textures=textures,
        sprites=sprites,
    )


def create_state(task: Task, constants: TaskConstants, seeds: Sequence[int]) -> MazeState:
    """One maze for each seed, due for a reset."""
    count, shape = len(seeds), task.layout.walls.shape
    state = MazeState(
        walls=np.empty((count, *shape), np.int8),
        items=np.empty((count, *shape), np.int8),
        spawn_cells=np.zeros((count, shape[0] * shape[1], 2), np.int8),
        spawn_cell_counts=np.empty(count, np.int64),
        positions=np.full((count, 2), task.layout.find_spawn_cells()[0] + 0.5),
        headings=np.zeros(count, np.int64),
        step_counts=np.zeros(count, np.int64),
        step_limits=np.full(count, constants.episode_steps, np.int64),
        needs_reset=np.ones(count, np.bool_),
        random_states=create_random_states(seeds),
        layout_draws=np.zeros((count, max(constants.draw_count, 1))),
        last_goals=np.zeros((count, 2), np.float32),
        paths=np.zeros((count, 1, 2), np.float32),
    )
    write_layout(state, slice(None), task.layout)
    return state


def create_random_states(seeds: Sequence[int]) -> np.ndarray:
    """The states of `np.random.default_rng(seed)`."""
    return np.stack([pcg64.export_state(np.random.PCG64(seed)) for seed in seeds])


def write_layout(state: MazeState, index: int | slice, layout: Layout) -> None:
    spawn_cells = layout.find_spawn_cells()
    state.walls[index], state.items[index] = layout.walls, layout.items
    state.spawn_cells[index, : len(spawn_cells)] = spawn_cells
    state.spawn_cell_counts[index] = len(spawn_cells)


def allocate_arrays(specs: Specs, count: int) -> dict[str, np.ndarray]:
    return {key: np.zeros((count, *shape), dtype) for key, (shape, dtype) in specs.items()}


def _find_cells(mask: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.argwhere(mask)[:, ::-1], np.int8)
