# CartPole with its velocities hidden, which requires an LSTM.
steps: 200k
env:
  id: CartPole-v1
  wrappers:
    - type: ga3c.envs.wrappers:KeepElements
      options: {indices: [0, 2]}
model:
  core: lstm
