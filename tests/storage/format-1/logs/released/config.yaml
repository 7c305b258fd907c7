name: released
seed: 0
device: cpu
steps: 20000
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  vector: false
  exclude: []
  life_ends_return: false
model:
  network: null
  options: {}
  inputs: null
  core_inputs: [velocity]
  embedders:
    observation:
      type: null
      options: {}
      scheme: null
      convolutions: null
      dense: [16]
      padding: null
      layout: null
      activation: null
      rescale: null
      offset: 0.0
      clip: null
      batch_norm: false
      dropout: 0.0
  core: lstm
  core_options:
    size: 8
  feedback: true
  heads: {}
  policy:
    std_mode: parameter
    std: 1.0
    std_end: 0.1
    mean_activation: tanh
    mean_penalty: 0.0
    min_probability: 0.0
    log_floor: 0.0
  separate_value: false
  activation: null
  init: orthogonal
  dense_class: null
  normalise_observations: true
learn:
  objective: ppo
  rollout: 16
  batch: 256
  epochs: 2
  minibatches: 1
  gamma: 0.99
  gae_lambda: 0.95
  clip_ratio: 0.2
  lr: 0.01
  lr_end: null
  beta: 0.003
  beta_end: null
  value_weight: 1.0
  reduction: mean
  normalise_advantages: true
  normalise_returns: true
  reward_clip: null
  optimiser: adam
  dual_optimiser: false
  epsilon: null
  rmsprop_decay: 0.99
  rmsprop_momentum: 0.0
  grad_clip: 4.0
  grad_clip_by: global
  max_lag: 32
runtime:
  agents: 0
  envs_per_agent: 16
  envs: 16
  groups: 1
  predictors: 1
  trainers: 1
  prediction_batch: 1024
  precision: float32
  step_timeout: 60.0
  start_timeout: 300.0
  max_restarts: 5
stop:
  episodes: null
  seconds: null
  target_return: null
checkpoint:
  root: checkpoints
  every_seconds: 60.0
  keep: 1
log:
  root: logs
  every_seconds: 1.0
  pictures_every_seconds: 120.0
  window: 20
