# Three agents with one shared policy spread out to cover three landmarks.
# Needs the pettingzoo extra.
steps: 100k
env:
  id: mpe2.simple_spread_v4:parallel_env
learn:
  rollout: 26  # an episode's 25 steps and its final observation
  batch: 1248
  epochs: 4
  gamma: 0.9
  gae_lambda: 0.8
  lr: 6e-3
runtime:
  envs: 96
