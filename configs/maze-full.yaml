# The navigation agent (conv, dual LSTM, two depth heads) in the small static maze, with the paper's
# layer sizes.
steps: 2.4M
env:
  id: ga3c/Maze-Static-Small-v0
model:
  inputs: [image, velocity]
  embedders:
    image: {layer_norm: true}  # otherwise the encoding grows until it saturates the LSTMs' gates
  core: dual_lstm
  policy:
    logit_scale: 1  # otherwise the policy's gradient in the lower layers is negligible
  heads:
    d1: {type: depth, reads: encoding, weight: 0.3}
    d2: {type: depth, reads: core, weight: 0.3}
learn:
  objective: ppo
  rollout: 16
  batch: 512
  epochs: 1
  reuse_convolutions: true
  gamma: 0.97
  gae_lambda: 0.7
  value_weight: 5  # one step saved changes the value by 3%, so its error must be below that
  advantage_floor: 0
  lr: 1e-3
  lr_end: 0
  beta: 0.05
  beta_end: 0
  entropy_floor: 1.3  # otherwise the policy converges to the first route that it finds
runtime:
  envs: 64
  int8_acting: true
gpu:
  steps: 4M
  learn:
    batch: 4096
    optimiser: muon  # under Adam, batches this large need several times the steps
    muon_scale: 1
  runtime:
    envs: 512
