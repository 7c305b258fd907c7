"""The workloads of the speed benchmarks, and the candidate settings of each peer."""

from dataclasses import dataclass

BATCH_SIZE = 512
# The peers' dense network, which has no layer norm, and their optimiser.
PLAIN_VECTOR_SETTINGS = [
    "model.activation=tanh",
    "learn.optimiser=adam",
    "runtime.overlap=true",
    "learn.target_kl=null",
    "learn.decoupled_clip=false",
]


@dataclass(frozen=True)
class PeerSettings:
    envs: int
    rollout: int
    workers: int = 0  # processes that step the environments; 0: the trainer's own
    threads: int = 0  # torch's; 0: the trainer's default
    batch: int = BATCH_SIZE
    splits: int = 1  # alternating environment groups in each of Sample Factory's workers


@dataclass(frozen=True)
class PeerWork:
    """What a peer must compute to do the same work as ga3c."""

    env: str  # a name in peer_envs.py
    epochs: int
    has_images: bool = True
    core: str = "none"  # or lstm, or gru
    core_size: int = 256


@dataclass(frozen=True)
class Workload:
    ga3c_arguments: list[str]
    work: PeerWork
    sample_factory: list[PeerSettings]
    stable_baselines: list[PeerSettings]

    def build_ga3c_arguments(self) -> list[str]:
        passes = [f"learn.batch={BATCH_SIZE}", f"learn.epochs={self.work.epochs}"]
        return [*self.ga3c_arguments, *passes, "learn.minibatches=1"]


def get_workloads(core_count: int) -> dict[str, Workload]:
    return {
        "maze": Workload(
            ["maze-full", "runtime.envs=128"],
            PeerWork("maze", epochs=1, core="lstm"),
            sample_factory=[
                PeerSettings(64, 32),
                PeerSettings(128, 16),
                PeerSettings(128, 32, workers=1),
            ],
            stable_baselines=[PeerSettings(64, 32), PeerSettings(32, 128)],
        ),
        "pong": Workload(
            ["atari", "runtime.envs=64", "learn.rollout=16"],
            PeerWork("pong", epochs=2),
            sample_factory=[
                PeerSettings(32, 32),
                PeerSettings(64, 16),
                PeerSettings(64, 32, workers=core_count),
            ],
            stable_baselines=[PeerSettings(32, 32), PeerSettings(64, 16)],
        ),
        "vizdoom": Workload(
            ["vizdoom-basic", "runtime.envs=32", "runtime.groups=2"],
            PeerWork("vizdoom", epochs=2),
            sample_factory=[
                PeerSettings(16, 32),
                PeerSettings(32, 32),
                PeerSettings(32, 32, workers=core_count),
            ],
            stable_baselines=[PeerSettings(16, 32), PeerSettings(16, 32, workers=16)],
        ),
        "cartpole": Workload(
            [
                "env.id=CartPole-v1",
                "runtime.agents=1",
                "runtime.envs=128",
                "learn.rollout=16",
                *PLAIN_VECTOR_SETTINGS,
            ],
            PeerWork("cartpole", epochs=4, has_images=False),
            sample_factory=[
                PeerSettings(32, 32),
                PeerSettings(128, 16),
                PeerSettings(128, 16, workers=1),
            ],
            stable_baselines=[PeerSettings(32, 32, threads=1), PeerSettings(128, 16, threads=1)],
        ),
        # More environments would sleep concurrently, so every trainer has 32.
        "slow": Workload(
            [
                "env.id=slow_env:Slow-v0",
                "runtime.agents=32",
                "runtime.envs=32",
                "learn.rollout=32",
                *PLAIN_VECTOR_SETTINGS,
            ],
            PeerWork("slow", epochs=4, has_images=False),
            sample_factory=[PeerSettings(32, 32, workers=32)],
            stable_baselines=[PeerSettings(32, 32, workers=32, threads=1)],
        ),
    }
