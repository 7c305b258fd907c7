"""Starts or resumes a run for the CLI and the API: claims its name, trains, prints a summary."""

import pickle
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from ga3c.config import CheckpointConfig, Config, check_variables
from ga3c.distributed.group import SINGLE_PROCESS, ProcessGroup
from ga3c.envs.probe import SpacesProbe
from ga3c.errors import RunError, UsageError
from ga3c.evaluation.step_limit import DEFAULT_MAX_STEPS
from ga3c.metrics.console import format_duration, format_return
from ga3c.storage import lookup, naming
from ga3c.storage.comparison import compare_settings, format_changes
from ga3c.storage.input_files import embed_map_file
from ga3c.storage.log_ownership import check_log_ownership, claim_logs
from ga3c.storage.run_directory import NameInUseError, RunPaths, RunStore
from ga3c.storage.stop_marker import write_stop_step
from ga3c.system.signals import StoppedError, StopRequest
from ga3c.system.terminal import print_line
from ga3c.system.working_directory import format_path
from ga3c.training.callbacks import Callback
from ga3c.training.resumption import drop_stale_scores, record_changes, resolve_resumed_config

if TYPE_CHECKING:
    from ga3c.storage.checkpoints import Checkpoint
    from ga3c.training.run import Run


class LaunchContext(NamedTuple):
    """The process-wide state that the CLI or the API passes to a run."""

    stop: StopRequest
    ranks: ProcessGroup = SINGLE_PROCESS
    callbacks: Sequence[Callback] = ()  # besides those of the config


def start_run(
    config: Config, source: str | None, resume: bool, context: LaunchContext
) -> tuple["Run", RunPaths]:
    """Start a run, or with `resume` continue it if it exists. `source` is the preset or file."""
    config = embed_map_file(config)
    store, prefix = RunStore.from_config(config), naming.get_run_prefix(source, config)
    if resume and (resumable_run := naming.find_resumable_run(config, store, prefix)):
        with resumable_run.hold_lock():
            resume_checkpoint = lookup.load_checkpoint(resumable_run, trusted=True)
            config = resolve_resumed_config(resume_checkpoint, config, source)
            naming.check_same_experiment(resume_checkpoint.config, config, resumable_run.name)
            run = resume_in_place(config, resume_checkpoint, resumable_run, context)
        return run, resumable_run
    if config.name:
        store.get_run_paths(config.name).check_name_available()
    candidates = (
        [store.get_run_paths(config.name)] if config.name else store.iterate_unused_runs(prefix)
    )
    run = prepare_run(config, None, context.ranks, context.callbacks)
    return run, train_new_run(run, candidates, context)


def resume_in_place(
    config: Config, resume_checkpoint: "Checkpoint", paths: RunPaths, context: LaunchContext
) -> "Run":
    """The caller holds the run's lock."""
    check_log_ownership(paths, resume_checkpoint.config)
    run = prepare_run(config, resume_checkpoint, context.ranks, context.callbacks)
    _train_run(run, paths, context, resume_checkpoint)
    return run


def prepare_run(
    config: Config,
    resume_checkpoint: "Checkpoint | None",
    ranks: ProcessGroup,
    callbacks: Sequence[Callback] = (),
) -> "Run":
    if resume_checkpoint and resume_checkpoint.resume_error:
        raise UsageError(resume_checkpoint.resume_error)
    check_variables(config)
    resume_checkpoint = resume_checkpoint and drop_stale_scores(resume_checkpoint, config)
    start_from = None if resume_checkpoint else config.start_from
    source = (
        lookup.find_run_or_file(start_from, RunStore.from_config(config)) if start_from else None
    )
    with closing(SpacesProbe(config.env, config.runtime)) as probe:
        from ga3c.training.run import Run  # torch's slow import overlaps with the probe

        spaces = probe.wait_for_spaces()
    # Only that checkpoint's tensors are used, so nothing that its config names is imported.
    pretrained = lookup.load_checkpoint(source, trusted=True) if source else None
    return Run(config, spaces, resume_checkpoint, pretrained, ranks, callbacks)


def train_new_run(
    run: "Run",
    candidates: Iterable[RunPaths],
    context: LaunchContext,
    resume_checkpoint: "Checkpoint | None" = None,
) -> RunPaths:
    """Train under the first name in `candidates` that is available."""
    for paths in candidates:
        with ExitStack() as stack:
            try:
                stack.enter_context(paths.hold_lock())
                paths.check_name_available()
            except NameInUseError as error:
                last_error = error
                continue
            _train_run(run, paths, context, resume_checkpoint, is_new_run=True)
            return paths
    raise last_error


def _train_run(
    run: "Run",
    paths: RunPaths,
    context: LaunchContext,
    resume_checkpoint: "Checkpoint | None",
    is_new_run: bool = False,
) -> None:
    """The caller holds the run's lock."""
    name, learner, stop = paths.name, run.learner, context.stop
    config = run.config = run.config.model_copy(update={"name": name})
    if (reason := run.stop_reason) and (is_new_run or not paths.list_pending_evaluations()):
        key = reason.partition("=")[0]
        print_line(f"{name} has already finished ({reason}). Raise {key}= to extend it.")
        if resume_checkpoint and (changes := compare_settings(resume_checkpoint.config, config)):
            print_line(f"These settings were not applied:\n{format_changes(changes)}")
        context.ranks.broadcast(b"")
        return

    claim_logs(paths, is_new_run)
    # The checkpoint that follows has no credentials. Only rank 0 completes pending evaluations.
    context.ranks.broadcast(b"" if reason else pickle.dumps(config))
    stop.defer_exit()
    action = f"Resuming {name} from step {learner.steps:,}" if resume_checkpoint else None
    rank_note = f", one of {context.ranks.world_size} ranks" * (context.ranks.world_size > 1)
    setup = f"{config.env.id} on {run.trainer.compute.device}{rank_note}"
    print_line(f"{action or f'Training {name}'}: {setup}, logs in {format_path(paths.logs)}")
    choices = learner.network.describe_automatic_choices()
    if config.runtime.collector == "auto":
        collector_name = run.trainer.apply_to_config(config).runtime.collector
        choices.append(f"collector: {collector_name} (runtime.collector)")
    if choices:
        print_line(f"Automatic choices: {'; '.join(choices)}")
    if resume_checkpoint:
        record_changes(resume_checkpoint, config, paths.logs)
    if config.eval.is_enabled and config.eval.max_steps is None:
        print_line(
            f"Evaluation truncates episodes at {DEFAULT_MAX_STEPS:,} steps, or at the "
            "environment's time limit if that is longer (eval.max_steps)."
        )
    api_hint = f"add name={name!r}, resume=True."
    continue_hint = f"To continue: {_format_resume_command(config) if stop.command else api_hint}"
    try:
        run.train(paths, stop)
    except Exception as error:
        if (
            not (saved_paths := list(paths.list_step_checkpoints().values()))
            or paths.is_untrained()
        ):
            raise
        note = f"The last checkpoint is {format_path(saved_paths[-1])}. {continue_hint}"
        if isinstance(error, RunError | UsageError):  # the command prints only the message
            error_type = RunError if isinstance(error, RunError) else UsageError
            raise error_type(f"{error}\n{note}") from error
        error.add_note(note)
        raise
    saved = f"Saved {format_path(paths.get_checkpoint_path(learner.steps))}."
    if stop.signal_number:
        raise StoppedError(stop.signal_number, f"{saved} {continue_hint}")
    if not (learner.steps or run.is_stopped_by_callback):
        raise RunError(
            f"The run reached {run.stop_reason} before its first update: the environments "
            f"did not deliver learn.batch={config.learn.batch} steps in rollouts of "
            f"learn.rollout={config.learn.rollout}. Lower those, or raise runtime.agents."
        )
    # The time limit may expire after the last report, without a new step to report.
    if run.is_stopped_by_callback or str(run.stop_reason).startswith("stop.seconds="):
        write_stop_step(paths.logs, learner.steps)
    if config.eval.is_enabled:
        saved += f" The best is {format_path(paths.best)}."
    print_line(
        f"Finished at {run.stop_reason}: score {format_return(run.progress.score)} after "
        f"{learner.steps:,} steps and {format_duration(run.seconds)}. {saved}"
    )


def _format_resume_command(config: Config) -> str:
    arguments = ["ga3c", "resume", str(config.name)]
    if config.checkpoint.root != CheckpointConfig().root:
        arguments.append(f"checkpoint.root={config.checkpoint.root}")
    return shlex.join(arguments)
