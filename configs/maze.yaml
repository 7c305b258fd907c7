# The navigation agent in the small static maze, with layers of about half the paper's width.
extends: maze-full
steps: 4.5M
model:
  embedders:
    image: {scheme: compact}
  core_options: {first_size: 32, size: 128}
learn:
  optimiser: muon
  muon_scale: 1
  decoupled_clip: true
  lr: 2e-3
  beta: 0.035
  entropy_floor: 0.85
gpu:
  steps: 5M
  learn: {batch: 4096, lr: 4e-3}
  runtime: {envs: 256}
