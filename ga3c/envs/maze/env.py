"""One maze as an ordinary Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ga3c.envs.maze.batch import MazeMap, Mazes
from ga3c.envs.maze.motion import ACTION_COUNT
from ga3c.envs.maze.raycast import DEPTH_EDGES
from ga3c.envs.maze.state import OBSERVATION_SPECS
from ga3c.envs.maze.tasks import Task

Observation = dict[str, np.ndarray]


def build_spaces(task: Task) -> tuple[spaces.Dict, spaces.Discrete]:
    """The observation space and the action space of one maze."""
    bounds = {
        "image": (0, 255),
        "velocity": (-1.1, 1.1),  # sliding around a corner can slightly exceed STEP_LENGTH
        "depth": (0, len(DEPTH_EDGES)),
        "position": (0, max(task.layout.walls.shape)),
    }
    boxes: dict[str, spaces.Space] = {
        key: spaces.Box(*bounds[key], shape=shape, dtype=dtype.type)
        for key, (shape, dtype) in OBSERVATION_SPECS.items()
    }
    return spaces.Dict(boxes), spaces.Discrete(ACTION_COUNT)


class MazeEnv(gymnasium.Env):
    """Find the goal as often as time allows, and eat the fruit on the way.

    `reset(seed=s)` plays the same episodes as the maze with seed `s` in a batch of `Mazes`.
    """

    metadata = {  # noqa: RUF012 (Gymnasium declares it as an instance variable)
        "render_modes": ["rgb_array"],
        "render_fps": 15,
        "target_keys": ("depth", "position"),  # for auxiliary losses, not for the agent to see
    }

    def __init__(
        self,
        task: str = "static-small",
        episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.render_mode = render_mode
        self.mazes = Mazes([int(self.np_random.integers(2**63))], task, episode_steps, **options)
        self._out = self.mazes.new_buffers()
        self._has_reset = False
        self.observation_space, self.action_space = build_spaces(self.mazes.task)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.mazes = Mazes([seed], self.mazes.task, self.mazes.episode_steps)
        self.mazes.step(np.array([0]), np.array([True]), self._out)
        self._has_reset = True
        return self._copy_observation(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        reward, truncated = self.mazes.step(np.ravel(action), np.array([False]), self._out)
        return self._copy_observation(), float(reward[0]), False, bool(truncated[0]), {}

    def render(self) -> Any:
        """The agent's view, if the render mode is "rgb_array"."""
        if self.render_mode is None:
            return None
        self._require_reset()
        return self._out["image"][0].copy()

    def map(self) -> MazeMap:
        """The walls, the goal, the fruit that is left and the agent's pose, as they are now."""
        self._require_reset()
        return self.mazes.map(0)

    def _copy_observation(self) -> Observation:
        return {key: buffer[0].copy() for key, buffer in self._out.items()}

    def _require_reset(self) -> None:
        if not self._has_reset:
            raise gymnasium.error.ResetNeeded("Call reset() before step(), render() or map().")
