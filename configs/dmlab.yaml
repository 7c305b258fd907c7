# The navigation agent in DeepMind Lab, built from source. Untuned and untested in the real Lab.
extends: maze-full
steps: 25M
env:
  id: ga3c/DeepMindLab-v0
  kwargs:
    level: nav_maze_static_01
learn:
  gamma: 0.99
  gae_lambda: 0.9
  value_weight: 1
  beta: 0.01
  entropy_floor: 0
runtime:
  envs: 16
