# MiniGrid's four rooms in a row, whose reward is found only with an exploration bonus (RND).
# Needs the minigrid extra.
steps: 200k
env:
  id: MiniGrid-MultiRoom-N4-S5-v1
  exclude: [mission]
model:
  inputs: [image]
  embedders:
    image: {layout: vector}
  heads:
    rnd: {type: rnd, options: {scale: 0.003}}
learn:
  gamma: 0.99
  beta: 0.003
