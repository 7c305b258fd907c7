# ViZDoom's Basic: line up with a monster and shoot it. Needs the vizdoom extra.
steps: 190k
env:
  id: VizdoomBasic-v1
model:
  inputs: [screen]
  embedders:
    screen: {layer_norm: true}
learn:
  rollout: 16
  batch: 256
  epochs: 2
  reuse_convolutions: true
  lr: 3e-4
  lr_end: 0
  gae_lambda: 0.9
  beta: 0.01
runtime:
  envs: 16
  int8_acting: true
