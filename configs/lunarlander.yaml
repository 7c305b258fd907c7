# LunarLander, with discrete actions. Needs the box2d extra.
steps: 400k
env:
  id: LunarLander-v3
