# CartPole with the default settings: the quickest check of an installation.
steps: 100k
env:
  id: CartPole-v1
