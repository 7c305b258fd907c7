# The maze under Adam, with batches large enough for several ranks.
extends: maze-full
steps: 9M
learn:
  batch: 1024
  value_weight: 4
runtime:
  envs: 256
gpu: null  # the sizes above also apply on a GPU
