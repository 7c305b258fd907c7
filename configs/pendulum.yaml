# Pendulum: the smallest task with continuous actions.
steps: 150k
env:
  id: Pendulum-v1
learn:
  gamma: 0.97  # a swing-up takes about 30 steps
