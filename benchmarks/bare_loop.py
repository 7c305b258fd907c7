"""The device collector against a bare PPO loop: tensor CartPole, the same network and epochs.

The bare loop has no normalisers, checks, episode statistics, logs or checkpoints.
"""

import argparse
import time
from statistics import median

import torch
from tensor_cartpole import TensorCartPole
from timing import build_train_command, measure_speed
from torch import nn
from workloads import PLAIN_VECTOR_SETTINGS

from ga3c.system import resources

ENV_COUNT, ROLLOUT_STEPS, EPOCH_COUNT, MINIBATCH_COUNT = 4096, 32, 4, 8
GAMMA, GAE_LAMBDA = 0.99, 0.95


def build_mlp(output_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, output_size)
    )


class BareLoop:
    def __init__(self, device: str) -> None:
        self._device, self._env = device, TensorCartPole(ENV_COUNT, device)
        self._policy, self._value = build_mlp(2).to(device), build_mlp(1).to(device)
        self._parameters = [*self._policy.parameters(), *self._value.parameters()]
        self._optimiser = torch.optim.Adam(self._parameters, 1e-3, fused=True)
        self._observation = self._env.reset()[0]

    def run_iteration(self) -> None:
        observations, actions, old_log_probs, advantages, returns = self._collect_rollouts()
        for _ in range(EPOCH_COUNT):
            for index in torch.randperm(len(actions), device=self._device).chunk(MINIBATCH_COUNT):
                x, advantage = observations[index], advantages[index]
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                log_probs = self._policy(x).log_softmax(1)
                ratio = (log_probs.gather(1, actions[index])[:, 0] - old_log_probs[index]).exp()
                loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
                loss += 0.5 * (self._value(x)[:, 0] - returns[index]).square().mean()
                loss += 0.003 * (log_probs.exp() * log_probs).sum(1).mean()
                self._optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self._parameters, 4)
                self._optimiser.step()

    @torch.no_grad()
    def _collect_rollouts(self) -> list[torch.Tensor]:
        steps = []
        for _ in range(ROLLOUT_STEPS):
            x = self._observation.clone()
            log_probs = self._policy(x).log_softmax(1)
            action = (log_probs.exp() / torch.empty_like(log_probs).exponential_()).argmax(1, True)
            self._observation, reward, terminated, truncated, _ = self._env.step(action[:, 0])
            log_prob, value = log_probs.gather(1, action)[:, 0], self._value(x)[:, 0]
            steps.append((x, action, log_prob, value, reward, ~(terminated | truncated)))
        *inputs, values, rewards, continues = map(torch.stack, zip(*steps, strict=True))
        advantages, advantage = torch.empty_like(values), 0
        next_value = self._value(self._observation)[:, 0]
        for t in reversed(range(ROLLOUT_STEPS)):
            future = GAMMA * continues[t] * (next_value + GAE_LAMBDA * advantage)
            advantages[t] = advantage = rewards[t] + future - values[t]
            next_value = values[t]
        return [x.flatten(0, 1) for x in (*inputs, advantages, advantages + values)]


def measure_bare_loop(device: str, thread_count: int, seconds: float) -> float:
    torch.set_num_threads(thread_count)
    loop, iteration_count = BareLoop(device), 0
    loop.run_iteration()
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        loop.run_iteration()
        torch.get_device_module(device).synchronize()
        iteration_count += 1
    return iteration_count * ENV_COUNT * ROLLOUT_STEPS / (time.perf_counter() - start)


def measure_ga3c(device: str, seconds: float) -> float:
    settings = f"""
        env.id=tensor_cartpole:TensorCartPole-v0 env.vector=true device={device}
        runtime.envs={ENV_COUNT} learn.rollout={ROLLOUT_STEPS} learn.epochs={EPOCH_COUNT}
        learn.batch={ENV_COUNT * ROLLOUT_STEPS} learn.minibatches={MINIBATCH_COUNT}
    """.split()
    return measure_speed(
        build_train_command(*settings, *PLAIN_VECTOR_SETTINGS), seconds
    ).steps_per_second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    resources.disable_heap_trimming()  # as ga3c does

    rates: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        rates.setdefault("ga3c", []).append(measure_ga3c(options.device, options.seconds))
        for thread_count in sorted(
            {1, resources.get_core_count() if options.device == "cpu" else 1}
        ):
            rate = measure_bare_loop(options.device, thread_count, options.seconds)
            rates.setdefault(f"bare loop, {thread_count} threads", []).append(rate)
    for label, values in rates.items():
        print(f"{label:24}{', '.join(f'{x:,.0f}' for x in values)} steps/s")
    ratio = median(rates.pop("ga3c")) / max(map(median, rates.values()))
    print(f"ga3c has {ratio:.0%} of the faster bare loop's speed")


if __name__ == "__main__":
    main()
