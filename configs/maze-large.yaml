# The large static maze, with a smaller network: about half the time per step, for the same progress.
extends: maze-full
steps: 6M
env:
  id: ga3c/Maze-Static-Large-v0
model:
  embedders:
    image: {convolutions: [[16, 6, 6], [32, 4, 2]], dense: [128], padding: valid}
  core_options: {first_size: 32, size: 128}
  heads:
    position: {type: position}
learn:
  rollout: 32
  batch: 1024
  gamma: 0.98
  gae_lambda: 0.85
  value_weight: 3
  beta: 0.01
gpu: null  # the sizes above also apply on a GPU
