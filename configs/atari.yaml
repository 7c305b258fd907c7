# Pong from pixels; env.id=ALE/Breakout-v5 and so on for other games. Needs the atari extra.
steps: 2.6M
env:
  id: ALE/Pong-v5
  vector: true
  life_ends_return: true
model:
  embedders:
    observation: {layer_norm: true}
learn:
  epochs: 2
  reuse_convolutions: true
  lr: 1.5e-3
  lr_end: 2e-4
  beta: 0.01
  beta_end: 0
  value_weight: 2
  reward_clip: 1
runtime:
  int8_acting: true
log:
  window: 30
