"""One launch of a run: build or restore it, train, and run the periodic tasks."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import torch

from ga3c.config import Config, replace_settings
from ga3c.distributed.group import SINGLE_PROCESS, ProcessGroup, RankLostError
from ga3c.errors import RunError, UsageError
from ga3c.evaluation.periodic import Evaluator
from ga3c.learn.defaults import apply_vector_defaults
from ga3c.learn.learner import DivergedError
from ga3c.metrics.selection import find_sink_class
from ga3c.model.build import build_network
from ga3c.spaces import Spaces
from ga3c.storage import checkpoints
from ga3c.storage.checkpoints import Checkpoint
from ga3c.storage.comparison import apply_defaults_for_source, resolve_gpu_section_like_saved
from ga3c.storage.pending_evaluations import PendingEvaluations
from ga3c.storage.retention import CheckpointManager
from ga3c.storage.run_directory import RunPaths
from ga3c.storage.weights import copy_weights
from ga3c.system.signals import StopRequest
from ga3c.system.terminal import print_line
from ga3c.system.watchdog import Watchdog
from ga3c.system.working_directory import format_path
from ga3c.training.builder import build_trainer
from ga3c.training.callback_group import CallbackGroup, build_callbacks
from ga3c.training.callbacks import Callback
from ga3c.training.gpu_trial import select_settings
from ga3c.training.monitor import Monitor
from ga3c.training.schedules import StepSchedule, Timer

POLL_INTERVAL_SECONDS = 0.1


class Run:
    """The constructor validates the settings, and writes no file."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        resume_checkpoint: Checkpoint | None = None,
        pretrained: Checkpoint | None = None,
        ranks: ProcessGroup = SINGLE_PROCESS,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """`pretrained` supplies the initial weights, unless there is a `resume_checkpoint`.

        `callbacks` are called after those of `config`.
        """
        callbacks = [] if ranks.rank else [*build_callbacks(config), *callbacks]
        if resume_checkpoint:  # a run keeps its sizes on another kind of device
            config = resolve_gpu_section_like_saved(resume_checkpoint.config, config)
        elif pretrained:
            config = apply_defaults_for_source(pretrained.config, config, spaces)
        else:
            config = apply_vector_defaults(config, spaces)
        config, effective_config = select_settings(config, spaces, ranks)
        self.config, self._spaces, self._ranks = config, spaces, ranks
        for sink in [] if ranks.rank else config.log.sinks:
            find_sink_class(sink)
        # Rank 0 may wait for one evaluation, when its queue is full.
        evaluation_wait = config.eval.timeout if config.eval.every_steps else 0
        self._rank_timeout = ranks.timeout = config.runtime.rank_timeout + evaluation_wait
        self._resume_path = resume_checkpoint.path if resume_checkpoint else None
        self._launch_count = resume_checkpoint.launches + 1 if resume_checkpoint else 1
        # Predictors and trainers are threads, so intra-op pools would oversubscribe the cores.
        torch.set_num_threads(1)
        # Each launch has new random streams, also when it resumes from an older checkpoint.
        self._start_steps = resume_checkpoint.steps if resume_checkpoint else 0
        entropy = [config.seed, self._launch_count, self._start_steps, ranks.rank]
        torch_seed, collector_seed = np.random.SeedSequence(entropy).spawn(2)
        torch.manual_seed(int(torch_seed.generate_state(1)[0]))
        if resume_checkpoint:
            network = resume_checkpoint.restore_network(config, spaces)
        else:
            network = build_network(config.model, spaces, learn=config.learn)
            if pretrained:
                copy_weights(pretrained, network)
        self.trainer = build_trainer(effective_config, network, collector_seed, ranks)
        self.learner, self.progress = self.trainer.learner, self.trainer.progress
        if resume_checkpoint:
            self.learner.load_state_dict(resume_checkpoint.learner)
            self.progress.load_state_dict(resume_checkpoint.progress)
        self.seconds = self.progress.seconds  # at the last save
        latest_evaluation = resume_checkpoint.evaluation if resume_checkpoint else None
        self._evaluator = Evaluator(config.eval, latest_evaluation)
        self._evaluation_schedule = StepSchedule(config.eval.every_steps, self._start_steps)
        self._report_schedule = StepSchedule(config.log.every_steps, self._start_steps)
        saved_callbacks = resume_checkpoint.callbacks if resume_checkpoint else {}
        self._callbacks = CallbackGroup(
            callbacks, config, self.trainer, saved_callbacks, self._discard_training_best_score
        )
        if not ranks.rank:
            self._callbacks.load_saved_states()

    @property
    def stop_reason(self) -> str | None:
        limit = self.progress.get_stop_reason(self.learner.steps)
        return self._callbacks.stop_reason or self._evaluator.stop_reason or limit

    @property
    def is_stopped_by_callback(self) -> bool:
        return self._callbacks.stop_reason is not None

    def train(self, paths: RunPaths, stop: StopRequest) -> None:
        """Train until a limit or a signal. Saves on every exit, except after divergence.

        A run that has finished already only completes its pending evaluations.
        """
        config, has_finished = self.config, bool(self.stop_reason)
        self._paths, self._callbacks.config = paths, config
        self._manager = CheckpointManager(paths, config.checkpoint.keep, config.eval.is_enabled)
        self._manager.rewind(self.learner.steps, self._resume_path)
        self._evaluator.attach_queue(PendingEvaluations(paths, config, self.learner.steps))
        self._save_or_raise(self._create_snapshot())
        self.trainer.collector.allocate()
        with (
            self._create_watchdog(stop),
            self._open_monitor(stop) as monitor,
            closing(self._evaluator),
        ):
            has_diverged = False
            try:
                with closing(self.trainer):
                    self._callbacks.apply_saved_attributes()
                    self._callbacks.call_hook("on_start")
                    if not has_finished:
                        self._train_with_other_ranks(stop)
            except DivergedError:
                has_diverged = True
                raise
            except UsageError as error:
                self._callbacks.discard_rejected_attribute(error)
                raise
            finally:
                try:
                    monitor.send_report(monitor.read_report(True, monitor.has_unreported_steps))
                finally:
                    if not has_diverged:
                        self._save_final_state()
            if not stop.signal_number:
                monitor.report_network_summaries()
            self._finish_evaluations(stop)
            self._callbacks.call_hook("on_end")

    def train_as_follower(self, stop: StopRequest) -> None:
        """Train as a rank other than 0, which writes no file."""
        self.trainer.collector.allocate()
        self._callbacks.apply_saved_attributes()
        with self._create_watchdog(stop), closing(self.trainer), self._run_trainer(stop):
            while not (self.trainer.is_finished or stop.signal_number):
                self.trainer.collector.check_health()
                self.trainer.advance(POLL_INTERVAL_SECONDS)
                self._feed_watchdog()
                self.progress.pop_episodes()  # only rank 0 logs them

    @contextmanager
    def _open_monitor(self, stop: StopRequest) -> Iterator[Monitor]:
        def poll_signal() -> int | None:
            self._feed_watchdog()
            return stop.signal_number

        config, directory = self.trainer.apply_to_config(self.config), self._paths.logs
        if self._ranks.world_size > 1:  # a rank has only its part of the batch
            config = replace_settings(config, learn={"batch": self.config.learn.batch})
        try:
            self._monitor = Monitor(config, directory, self.trainer, self._callbacks)
        except OSError as error:
            self.trainer.close()
            message = f"Cannot write the logs in {format_path(directory)}: {error.strerror}."
            raise RunError(message) from None
        try:
            yield self._monitor
        finally:
            self._monitor.close(poll_signal)

    def _create_watchdog(self, stop: StopRequest) -> Watchdog:
        runtime = self.config.runtime
        timeout = None if runtime.agents == 0 else runtime.stall_timeout  # a debugger is likely
        if timeout and self._ranks.world_size > 1:
            timeout += self._rank_timeout
        self._watchdog = Watchdog(timeout, runtime.start_timeout, lambda: stop.signal_number)
        return self._watchdog

    def _has_updated(self) -> bool:
        return self.learner.steps > self._start_steps

    def _feed_watchdog(self) -> None:
        self._watchdog.feed()
        if self._has_updated():
            self._watchdog.end_grace_period()

    @contextmanager
    def _run_trainer(self, stop: StopRequest) -> Iterator[None]:
        trainer = self.trainer
        try:
            trainer.start()
            yield
            trainer.stop_with_other_ranks(self._feed_watchdog)
            stop.signal_number = stop.signal_number or trainer.signal_number
        except RankLostError:
            if not stop.signal_number:
                raise

    def _train_with_other_ranks(self, stop: StopRequest) -> None:
        if self._ranks.world_size > 1:  # with the attributes that `on_start` has set
            self._callbacks.capture_state()
            self._ranks.broadcast(checkpoints.encode(self._create_snapshot()))
        self._set_pause_step()
        with self._run_trainer(stop):
            self._run_main_loop(stop)
            if stop.signal_number:
                self._evaluator.interrupt()

    def _run_main_loop(self, stop: StopRequest) -> None:
        config, trainer, evaluator = self.config, self.trainer, self._evaluator
        report_timer = Timer(config.log.every_seconds, self._has_updated)
        summary_timer = Timer(config.log.pictures_every_seconds, self._has_updated)
        save_timer = Timer(config.checkpoint.every_seconds)
        while not (trainer.is_finished or stop.signal_number or self._has_reached_time_limit()):
            # Directly after the signal check: a child that the same signal ended has not failed.
            trainer.collector.check_health()
            if self._poll_evaluation(POLL_INTERVAL_SECONDS if evaluator.is_full else 0):
                save_timer.expire()
            if evaluator.stop_reason or self.is_stopped_by_callback:
                return
            self._set_pause_step()
            trainer.advance(POLL_INTERVAL_SECONDS)
            self._feed_watchdog()
            self._run_periodic_tasks(report_timer.is_due(), save_timer.is_due())
            if summary_timer.is_due():
                self._monitor.report_network_summaries()

    def _set_pause_step(self) -> None:
        """The trainer waits at each scheduled step, so that timing skips or shifts no task."""
        is_blocked = self._evaluator.is_full or self.is_stopped_by_callback
        next_step = min(self._report_schedule.next_step, self._evaluation_schedule.next_step)
        self.trainer.set_pause_step(self.learner.steps if is_blocked else next_step)

    def _is_evaluation_due(self) -> bool:
        steps = self.learner.steps
        is_due_by_time = self._evaluator.is_due_by_time(steps, self.progress.seconds)
        return is_due_by_time or self._evaluation_schedule.is_due(steps)

    def _run_periodic_tasks(self, is_timer_due: bool, is_save_due: bool) -> None:
        """The snapshot, the report and the callbacks' state all describe the same step."""
        schedule, has_step_period = self._report_schedule, bool(self.config.log.every_steps)
        is_any_due = is_timer_due or is_save_due or schedule.is_due(self.learner.steps)
        if not (is_any_due or self._is_evaluation_due() or self._callbacks.handles_episodes):
            return
        with self.trainer.lock_updates():
            steps, is_evaluation_due = self.learner.steps, self._is_evaluation_due()
            is_report_due = is_timer_due or is_save_due or is_evaluation_due
            is_logged = schedule.is_due(steps) if has_step_period else is_report_due
            is_shown = is_timer_due if has_step_period else is_report_due
            report = self._monitor.read_report(is_logged, is_shown)
            # Diverging weights must not cause valid checkpoints to be pruned.
            is_stable = not self.learner.consecutive_skips
            may_be_best = (is_logged or is_shown) and self._manager.would_be_best(
                self._get_selection_score()
            )
            needs_snapshot = is_evaluation_due or (is_stable and (is_save_due or may_be_best))
            snapshot = self._create_snapshot() if needs_snapshot else None
        schedule.advance_past(steps)
        self._monitor.send_report(report)  # first, so that no checkpoint is ahead of the logs
        if not snapshot:
            return
        self._callbacks.capture_state()
        snapshot = self._add_callback_state(snapshot)
        if is_evaluation_due:
            self._evaluator.enqueue(snapshot)
            self._evaluation_schedule.advance_past(steps)
        if is_stable:
            self._manager.update_best(snapshot)
            if is_save_due and self._manager.save(snapshot):
                self._callbacks.call_hook("on_checkpoint", self._paths.get_checkpoint_path(steps))

    def _poll_evaluation(self, timeout: float = 0) -> bool:
        """Report the evaluation if it has finished. Returns whether it is the best so far."""
        evaluated = self._evaluator.poll_result(timeout)
        if not (evaluated and evaluated.checkpoint.evaluation):
            return False
        is_best = self._manager.update_best(evaluated.checkpoint)
        self._monitor.report_evaluation(evaluated.checkpoint.evaluation, evaluated.clip, is_best)
        return is_best

    def _finish_evaluations(self, stop: StopRequest) -> None:
        evaluator = self._evaluator
        if evaluator.has_pending and not stop.signal_number:
            print_line("Evaluating the last weights.")
        while evaluator.has_pending and not stop.signal_number:
            self._feed_watchdog()
            previous_result = evaluator.latest
            try:
                self._poll_evaluation(POLL_INTERVAL_SECONDS)
            finally:
                if evaluator.latest is not previous_result:
                    self._save_final_state()

    def _save_final_state(self) -> None:
        """After the trainer has closed. Saves even if a callback's `state_dict` fails."""
        try:
            self._callbacks.capture_state()
        finally:
            snapshot = self._add_callback_state(self._create_snapshot())
            is_due = self.stop_reason or self._evaluation_schedule.is_due(snapshot.steps)
            if is_due and snapshot.is_finite():
                self._evaluator.enqueue(snapshot)
            self._save_or_raise(snapshot)
        self._callbacks.call_hook("on_checkpoint", self._paths.get_checkpoint_path(snapshot.steps))

    def _has_reached_time_limit(self) -> bool:
        """The trainer checks every limit, but only when rollouts arrive."""
        limit = self.config.stop.seconds
        return limit is not None and self.progress.seconds >= limit

    def _save_or_raise(self, snapshot: Checkpoint) -> None:
        if not self._manager.save(snapshot):
            raise RunError(f"The run could not be saved at step {snapshot.steps:,}.")
        self.seconds = snapshot.progress["seconds"]

    def _create_snapshot(self) -> Checkpoint:
        weights = dict(self.learner.network.state_dict())
        network, learner = copy.deepcopy((weights, self.learner.state_dict()))
        return Checkpoint(
            config=self.config,
            spaces=self._spaces,
            network=network,
            learner=learner,
            progress=self.progress.state_dict(),
            launches=self._launch_count,
            score=self._get_selection_score(),
            evaluation=self._evaluator.latest,
            callbacks=self._callbacks.state,
        )

    def _add_callback_state(self, snapshot: Checkpoint) -> Checkpoint:
        """Hooks may have changed their state, and the task, since `snapshot` was created."""
        score = snapshot.score if self._is_window_in_task(snapshot.progress["episodes"]) else None
        return replace(snapshot, callbacks=self._callbacks.state, score=score)

    def _discard_training_best_score(self) -> None:
        """Training scores before and after a change of an attribute are not comparable."""
        if not self.config.eval.is_enabled:
            self._manager.discard_best_score("A callback has changed the environments.")

    def _is_window_in_task(self, episodes: int) -> bool:
        """Whether the last `log.window` episodes ended after the last change of an attribute."""
        return episodes - self._callbacks.episodes_at_change >= self.config.log.window

    def _get_selection_score(self) -> float | None:
        """The score that selects best.pt. With periodic evaluation, the evaluator sets it."""
        is_valid = self.progress.is_window_full and self._is_window_in_task(self.progress.episodes)
        return self.progress.score if is_valid and not self.config.eval.is_enabled else None
