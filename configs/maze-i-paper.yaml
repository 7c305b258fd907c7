# The I-maze with the paper's heads alone: depth (D1, D2) and loop closure (L).
extends: maze
steps: 8M
env:
  id: ga3c/Maze-I-v0
model:
  core_options: {horizon: 200}
  heads:
    loop: {type: loop, weight: 0.3}
learn:
  rollout: 64
  batch: 1024
  reward_clip: 3
  gamma: 0.992
  gae_lambda: 0.93
  value_weight: 3
  beta: 0.01
  entropy_floor: 1.3
gpu: null  # the sizes above also apply on a GPU
