# MuJoCo's HalfCheetah; env.id=Hopper-v5 and so on for others. Needs the mujoco extra.
steps: 3M
env:
  id: HalfCheetah-v5
learn:
  gamma: 0.98  # a stride takes a few steps
