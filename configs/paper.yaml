# The same agent and maze with the settings of the original GA3C-DeepNavigation.
extends: maze-full
steps: 50M
model:
  embedders: null
  init: uniform
  normalise_observations: false
  policy:
    log_floor: 1e-6
  heads:
    d1: {weight: 1.28}
    d2: {weight: 1.28}
learn:
  objective: a3c
  rollout: 50
  batch: 50
  reuse_convolutions: false
  gamma: 0.99
  gae_lambda: 1
  lr: 5e-4
  lr_end: null
  beta: 0.001
  beta_end: null
  entropy_floor: 0
  value_weight: 1
  reduction: sum
  normalise_advantages: false
  normalise_returns: false
  optimiser: rmsprop
  epsilon: 0.1
  rmsprop_decay: 0.99
  rmsprop_momentum: 0
  grad_clip: null
  max_lag: 100
runtime:
  agents: 8
  envs_per_agent: 1
  predictors: 2
  trainers: 2
  prediction_batch: 128
  precision: float32
  int8_acting: false
gpu: null  # the sizes above also apply on a GPU
