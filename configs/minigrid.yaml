# MiniGrid's DoorKey 5×5, from the agent's 7×7 view. Needs the minigrid extra.
steps: 100k
env:
  id: MiniGrid-DoorKey-5x5-v0
  exclude: [mission]
model:
  inputs: [image]
learn:
  preserve_values: false
  lr: 1e-3
  lr_end: 0
  beta: 0.01
