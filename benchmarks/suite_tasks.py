"""The tasks of suite.py. Only one needs memory, because RecurrentPPO is over 10 times slower."""

import pkgutil
from dataclasses import dataclass

import gymnasium

SCORE_WINDOW = 100  # episodes
# Stable-Baselines3 accepts neither the mission text nor, in its default CNN, a 7×7 image.
MINIGRID_WRAPPERS = ("minigrid.wrappers:ImgObsWrapper", "gymnasium.wrappers:FlattenObservation")


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    optimum: float | None = None  # the solved score of an environment without a reward threshold
    wrappers: tuple[str, ...] = ()
    recurrent: bool = False
    ga3c_overrides: tuple[str, ...] = ()

    def make_env(self) -> gymnasium.Env:
        env = gymnasium.make(self.env_id)
        for wrapper in self.wrappers:
            env = pkgutil.resolve_name(wrapper)(env)
        return env


TUNING_TASKS = {
    "cartpole": Task("CartPole-v1", 100_000),
    "acrobot": Task("Acrobot-v1", 50_000),
    "lunarlander": Task("LunarLander-v3", 400_000),
    "double-pendulum": Task("InvertedDoublePendulum-v5", 50_000),
    "frozenlake": Task("FrozenLake-v1", 50_000),
    # The reward is 1 - 0.9 × steps / 250, and a shortest path has about 10 steps.
    "doorkey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 50_000, 0.96, MINIGRID_WRAPPERS),
    "repeat-previous": Task("popgym:popgym-RepeatPreviousEasy-v0", 50_000, 1, recurrent=True),
}
HELD_OUT_TASKS = {
    # A swing-up from the usual starts costs about 150.
    "pendulum": Task("Pendulum-v1", 50_000, -150),
    "reacher": Task("Reacher-v5", 50_000),
    "lunarlander-continuous": Task("LunarLanderContinuous-v3", 100_000),
    "hopper": Task("Hopper-v5", 50_000),
    # The peer ignores info["action_mask"], so ga3c must too.
    "taxi": Task("Taxi-v4", 100_000, ga3c_overrides=("env.info_mask=false",)),
    # The reward is 1 - 0.9 × steps / 100, and a shortest path has 5, 6 or 7 steps.
    "lavagap": Task("minigrid:MiniGrid-LavaGapS5-v0", 50_000, 0.946, MINIGRID_WRAPPERS),
}
TASKS = TUNING_TASKS | HELD_OUT_TASKS
TASK_SETS = {"tuning": TUNING_TASKS, "held-out": HELD_OUT_TASKS}
