"""Train the agents of "Learning to Navigate" on one maze, and write the figure and the tables.

The same command resumes an interrupted benchmark.
"""

import argparse
import hashlib
import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from maze_baselines import run_episodes
from timing import GA3C_COMMAND, format_table

from ga3c import plugins
from ga3c.analysis.curves import Curve, read_curve
from ga3c.config import Config, load_config
from ga3c.envs.make import supports_maze_kernel
from ga3c.envs.maze.oracle import oracle_actions
from ga3c.errors import UsageError
from ga3c.storage.run_directory import RunStore

FEED_FORWARD = "model.core=none model.inputs=[image]"
LSTM = "model.core=lstm model.inputs=[image] model.feedback=false"
DUAL = "model.core=dual_lstm"  # it also reads the velocity, the previous action and the reward
HEADS = {
    "d1": "type: depth, reads: encoding",
    "d2": "type: depth, reads: core",
    "loop": "type: loop",
    "position": "type: position",
}

# By agent: its network settings, and its heads' loss weights.
AGENTS: dict[str, tuple[str, dict[str, float]]] = {
    "ff": (FEED_FORWARD, {}),
    "lstm": (LSTM, {}),
    "dual": (DUAL, {}),
    "dual+L": (DUAL, {"loop": 0.3}),
    "dual+D1": (DUAL, {"d1": 0.3}),
    "dual+D2": (DUAL, {"d2": 0.3}),
    "dual+D1D2": (DUAL, {"d1": 0.3, "d2": 0.3}),
    "dual+D1D2L": (DUAL, {"d1": 0.3, "d2": 0.3, "loop": 0.3}),
}
# By task. The `maze-full` preset is tuned for depth heads; the other agents do not learn with it.
TUNED_SETTINGS = {
    "maze-full": """steps=1M learn.lr=5e-4 learn.gae_lambda=0.9 learn.value_weight=1
        learn.beta=0.003 learn.entropy_floor=1"""
}
REFERENCE_AGENT = "lstm"  # the denominator of area_ratio
ORACLE_EPISODES = 200
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# By heading: the metric's key and its format specification.
COLUMNS = {
    "Area under the curve": ("area", ".1f"),
    f"÷ {REFERENCE_AGENT}": ("area_ratio", ".2f"),
    "Score": ("return_mean", ".1f"),
    "Fraction of oracle score": ("oracle_fraction", ".0%"),
    "Goals": ("goals_mean", ".1f"),
    "Steps to the first": ("latency_first", ".1f"),
    "To a later one": ("latency_later", ".1f"),
    "Later ÷ first": ("latency_ratio", ".2f"),
    "Episodes with both": ("latency_share", ".0%"),
    "Position": ("position_accuracy", ".0%"),
    "Depth D1": ("d1_accuracy", ".0%"),
    "Depth D2": ("d2_accuracy", ".0%"),
    "Loop F1": ("loop_f1", ".3f"),
    "Minutes": ("minutes", ".1f"),
}


@dataclass(frozen=True)
class Trial:
    """One agent with one seed."""

    agent: str
    arguments: list[str]  # for `ga3c train`
    config: Config

    @classmethod
    def from_options(cls, agent: str, seed: int, options: argparse.Namespace) -> "Trial":
        (network, weights), tuned = AGENTS[agent], TUNED_SETTINGS.get(Path(options.task).stem, "")
        heads = [
            f"model.heads.{name}={{{HEADS[name]}, weight: {weight}}}"
            for name, weight in (weights | {"position": 1}).items()
        ]
        steps = [f"steps={options.steps}"] if options.steps else []
        settings = [*network.split(), "model.heads=null", *heads, *tuned.split(), *steps]
        settings += options.settings
        # The name includes a hash of the settings, so changed settings start a new run.
        changed_settings = load_config(options.task, settings).model_dump(exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(changed_settings, sort_keys=True).encode()).hexdigest()[
            :6
        ]
        settings += [f"seed={seed}", f"name={Path(options.task).stem}-{agent}-{digest}-seed{seed}"]
        return cls(agent, [options.task, *settings], load_config(options.task, settings))

    @property
    def log_directory(self) -> Path:
        return RunStore.from_config(self.config).logs / str(self.config.name)

    def get_evaluation_path(self, episodes: int) -> Path:
        """The file exists once the trial is complete."""
        return self.log_directory / f"eval-{episodes}.json"

    def train_and_evaluate(self, episodes: int) -> None:
        if not self.get_evaluation_path(episodes).exists():
            run_ga3c("train", *self.arguments, "--resume", stdout=sys.stderr)
            root_setting = f"checkpoint.root={self.config.checkpoint.root}"
            arguments = (
                "eval",
                str(self.config.name),
                root_setting,
                f"--episodes={episodes}",
                "--json",
            )
            write_atomically(
                self.get_evaluation_path(episodes), run_ga3c(*arguments, stdout=subprocess.PIPE)
            )

    def load_curve(self, by: str = "step") -> Curve:
        return read_curve(self.log_directory, by=by)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="for every agent")
    parser.add_argument("--task", default="maze-full", help="a maze preset or file")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", help="of each run, such as 2M")
    parser.add_argument("--episodes", type=int, default=100, help="of each run's evaluation")
    parser.add_argument("--out", type=Path, help="a directory; default: logs/navigation-TASK")
    parser.add_argument("--report", action="store_true", help="only report the complete runs")
    options = parser.parse_intermixed_args()
    if options.episodes < 1:
        parser.error("--episodes must be at least 1")
    try:
        compare_agents(options)
    except UsageError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def compare_agents(options: argparse.Namespace) -> None:
    plugins.import_module("matplotlib", "the figure")  # fail before training if it is missing
    # Seed by seed, so that an interrupted comparison covers every agent.
    pairs = dict.fromkeys((agent, seed) for seed in options.seeds for agent in options.agents)
    trials = [Trial.from_options(agent, seed, options) for agent, seed in pairs]
    env = trials[0].config.env
    if not supports_maze_kernel(env):
        raise UsageError(f"The oracle plays only built-in mazes with no wrappers, not {env.id}.")
    if not options.report:
        for trial in trials:
            trial.train_and_evaluate(options.episodes)
    if not (
        complete_trials := [
            trial for trial in trials if trial.get_evaluation_path(options.episodes).exists()
        ]
    ):
        raise UsageError("No run with these settings is complete.")
    maze_options = gymnasium.spec(env.id).kwargs | env.kwargs
    oracle_score = float(
        run_episodes(oracle_actions, ORACLE_EPISODES, **maze_options).scores.mean()
    )

    output_directory = options.out or trials[0].log_directory.with_name(
        f"navigation-{Path(options.task).stem}"
    )
    trials_by_agent = {
        name: [trial for trial in complete_trials if trial.agent == name] for name in options.agents
    }
    trials_by_agent = {
        name: seed_trials for name, seed_trials in trials_by_agent.items() if seed_trials
    }
    save_figures(trials_by_agent, oracle_score, output_directory)
    text = (
        f"{env.id}, {trials[0].config.steps:,} steps per run, "
        f"{len(complete_trials)} of {len(trials)} runs. The oracle scores {oracle_score:.1f}. "
        f"Evaluations have {options.episodes} episodes, and their baselines are in brackets.\n\n"
    ) + format_results(trials_by_agent, oracle_score, options.episodes)
    write_atomically(output_directory / "table.md", text)
    print(f"{text}\nThe figures and this table are in {output_directory}.")


def save_figures(
    trials_by_agent: dict[str, list[Trial]], oracle_score: float, output_directory: Path
) -> None:
    from ga3c.analysis import plot

    for by, file in (("step", "by-steps.png"), ("seconds", "by-time.png")):
        curves = {
            name: [trial.load_curve(by) for trial in seed_trials]
            for name, seed_trials in trials_by_agent.items()
        }
        plot.save_figure(
            plot.draw_curves(curves, by, levels={"oracle": oracle_score}), output_directory / file
        )


def format_results(
    trials_by_agent: dict[str, list[Trial]], oracle_score: float, episodes: int
) -> str:
    """A table of the means over seeds, and a table of every run."""
    areas = [
        compute_normalised_area(trial.load_curve())
        for trial in trials_by_agent.get(REFERENCE_AGENT, [])
    ]
    reference_area = fmean(areas) if areas else None
    means, runs = [], []
    for name, seed_trials in trials_by_agent.items():
        seed_metrics = [
            collect_metrics(trial, oracle_score, reference_area, episodes) for trial in seed_trials
        ]
        means.append([name, str(len(seed_trials)), *format_cells(seed_metrics)])
        for trial, metrics in zip(seed_trials, seed_metrics, strict=True):
            runs.append([name, str(trial.config.seed), *format_cells([metrics])])
    mean_table = format_table(["Agent", "Seeds", *COLUMNS], means)
    return f"{mean_table}\n\n{format_table(['Agent', 'Seed', *COLUMNS], runs)}\n"


def compute_normalised_area(curve: Curve) -> float:
    """The area under the curve from x = 0, divided by `x[-1]`. `y[0]` extends back to x = 0."""
    return float((curve.x[0] * curve.y[0] + np.trapezoid(curve.y, curve.x)) / curve.x[-1])


def collect_metrics(
    trial: Trial, oracle_score: float, reference_area: float | None, episodes: int
) -> dict[str, Any]:
    metrics = json.loads(trial.get_evaluation_path(episodes).read_text())
    area = compute_normalised_area(trial.load_curve())
    return metrics | {
        "area": area,
        "area_ratio": area / reference_area if reference_area else None,
        "oracle_fraction": metrics["return_mean"] / oracle_score if oracle_score else None,
        "minutes": trial.load_curve("seconds").x[-1] / 60,
    }


def format_cells(seed_metrics: Sequence[dict[str, Any]]) -> list[str]:
    def format_mean(key: str, format_spec: str) -> str:
        values = [metrics[key] for metrics in seed_metrics if metrics.get(key) is not None]
        return format(fmean(values), format_spec) if values else "-"

    cells = (
        f"{format_mean(key, format_spec)} ({format_mean(f'{key}_baseline', format_spec)})"
        for key, format_spec in COLUMNS.values()
    )
    return [cell.removesuffix(" (-)") for cell in cells]


def run_ga3c(*arguments: str, stdout: Any) -> str:
    """Return the command's piped output. On a stop signal, wait for it to save, then exit."""
    received_signals, process = [], None

    def forward_signal(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        if process:
            process.terminate()

    # Installed first: a signal during Popen would otherwise orphan the child.
    previous_handlers = {
        signal_number: signal.signal(signal_number, forward_signal)
        for signal_number in STOP_SIGNALS
    }
    # In this process group it would get two signals for a Ctrl+C; the second skips the save.
    command = [*GA3C_COMMAND, *arguments]
    process = subprocess.Popen(command, stdout=stdout, text=True, process_group=0)
    if received_signals:
        process.terminate()
    output, _ = process.communicate()
    for signal_number, handler in previous_handlers.items():
        signal.signal(signal_number, handler)
    if received_signals or process.returncode:
        print("Stopped. The same command resumes the benchmark.", file=sys.stderr)
        sys.exit(128 + received_signals[0] if received_signals else max(1, process.returncode))
    return output


def write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_name(f".{path.name}")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


if __name__ == "__main__":
    main()
