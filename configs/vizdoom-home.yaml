# The navigation agent in ViZDoom's MyWayHome, with depth and velocity. Needs the vizdoom extra.
steps: 2.5M
env:
  id: VizdoomMyWayHome-v1
  kwargs:
    depth_buffer_enabled: true
model:
  embedders:
    screen: {layer_norm: true}
  core: dual_lstm
  heads:
    d1: {reads: encoding, weight: 0.3, options: &bins {edges: [2, 3, 4, 6, 9, 14, 24]}}
    d2: {reads: core, weight: 0.3, options: *bins}
learn:
  epochs: 1
  gamma: 0.98
  gae_lambda: 0.9
  advantage_floor: 0
  preserve_values: false
  lr: 5e-4
  lr_end: 0
  beta: 0.02
  beta_end: 0
