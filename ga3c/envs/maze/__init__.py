"""First-person mazes after Mirowski et al. (2017), "Learning to Navigate in Complex Environments".

`MazeEnv` is an ordinary Gymnasium environment. `Mazes` steps many at once into a caller's buffers.
"""

from ga3c.envs.maze.batch import MazeMap, Mazes
from ga3c.envs.maze.env import MazeEnv

__all__ = ["MazeEnv", "MazeMap", "Mazes"]
