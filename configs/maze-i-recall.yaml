# With `start_from` set to a run of maze-i, the agent learns to go straight back to the goal.
extends: maze-random-goal
steps: 5M
env:
  id: ga3c/Maze-I-v0
learn:
  gae_lambda: 0.95
  entropy_floor: 1.1
