"""Checkpoint files: atomic writes, and reads that verify checksums and migrate older formats."""

import errno
import io
import itertools
import logging
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

import ga3c
from ga3c.config import Config, check_variables, from_dict, redact_config
from ga3c.errors import RunError, UsageError
from ga3c.model.build import build_network
from ga3c.model.migrations import migrate_model
from ga3c.model.network import Network
from ga3c.spaces import Spaces
from ga3c.storage.comparison import (
    Effect,
    apply_defaults_like_saved,
    check_state_compatible,
    compare_settings,
)
from ga3c.storage.digests import attach_digests, compute_digests
from ga3c.storage.migrations import migrate_checkpoint, remove_reward_normaliser
from ga3c.storage.run_directory import RunPaths
from ga3c.system.working_directory import format_path

log = logging.getLogger(__name__)

FORMAT = 2
PARTIAL_SUFFIX = ".partial"


class CorruptCheckpointError(UsageError):
    pass


@dataclass
class Checkpoint:
    """The state that is needed to resume a run, or to load its policy."""

    config: Config
    spaces: Spaces
    network: dict[str, Tensor]
    learner: dict[str, Any]
    progress: dict[str, Any]
    launches: int  # the number of times that the run was started; seeds each launch
    score: float | None  # selects best.pt: the evaluated return, or else the rolling return
    path: Path | None = None
    evaluation: dict[str, Any] | None = None  # the latest, with the step of its weights
    callbacks: dict[str, Any] = field(default_factory=dict)  # see `CallbackGroup.capture_state`
    resume_error: str | None = None  # not saved; set if only inference passed the trust check

    @property
    def steps(self) -> int:
        return self.learner["steps"]

    def is_finite(self) -> bool:
        states = [state for by_id in self.learner["optimisers"] for state in by_id.values()]
        tensors = (x for group in (self.network, *states) for x in group.values())
        # A finite sum implies finite elements, and takes a tenth of the time to check.
        return all(
            x.sum().isfinite() or x.isfinite().all() for x in tensors if isinstance(x, Tensor)
        )

    def drop_recent_episodes(self) -> "Checkpoint":
        return replace(self, progress={**self.progress, "recent": []})

    def drop_score(self) -> "Checkpoint":
        # The schedule continues, so that no step is evaluated twice.
        latest = self.evaluation
        schedule = latest and {"step": latest["step"], "seconds": latest["seconds"]}
        return replace(self, score=None, evaluation=schedule)

    def migrate_config(self, config: Config) -> Config:
        """`config` as 0.4.0 interpreted it, if only that interpretation fits these weights."""
        config = remove_reward_normaliser(config)
        with suppress(UsageError):  # settings that do not fit these spaces
            config = apply_defaults_like_saved(self.config, config, self.spaces)
        if compare_settings(self.config, config, Effect.NETWORK):
            with suppress(UsageError):  # settings that do not fit these spaces
                model, _ = migrate_model(config.model, self.spaces, self.network)
                migrated = config.model_copy(update={"model": model})
                if not compare_settings(self.config, migrated, Effect.NETWORK):
                    return migrated
        return config

    def restore_network(self, config: Config, spaces: Spaces) -> Network:
        """The network of `config` with these weights, if they fit it."""
        check_same_spaces(self.spaces, spaces)
        check_variables(config, "model")
        network = build_network(config.model, spaces, check_shapes=self._check_shapes)
        built = {name: tuple(x.shape) for name, x in network.state_dict().items()}
        self._check_shapes(built, extra_names=self.network)
        check_state_compatible(self.config, config)
        network.load_state_dict(self.network)
        return network

    def _check_shapes(
        self, built: dict[str, tuple[int, ...]], extra_names: Iterable[str] = ()
    ) -> None:
        saved = {name: tuple(x.shape) for name, x in self.network.items()}
        names = dict.fromkeys([*built, *extra_names])
        if differences := [name for name in names if saved.get(name) != built.get(name)]:
            lines = (
                f"  {name}: {saved.get(name, 'absent')} in the checkpoint, "
                f"{built.get(name, 'absent')} in the config"
                for name in differences[:6]
            )
            hint = "To initialise a new run from the layers that match, use start_from."
            title = "The network differs from the checkpoint's."
            raise UsageError("\n".join([title, *lines, hint]))


def check_same_spaces(saved: Spaces, actual: Spaces) -> None:
    if actual != saved:
        raise UsageError(
            f"The environment's spaces differ from the checkpoint's.\n"
            f"  checkpoint:  {saved}\n  environment: {actual}"
        )


def encode(checkpoint: Checkpoint) -> bytes:
    """The keys are the file format. Credentials are replaced by variable references."""
    contents = {
        "format": FORMAT,
        "ga3c_version": ga3c.__version__,
        "config": redact_config(checkpoint.config),
        "variable_digests": compute_digests(checkpoint.config),
        "spaces": checkpoint.spaces.to_dict(),
        "network": checkpoint.network,
        "learner": checkpoint.learner,
        "progress": checkpoint.progress,
        "launches": checkpoint.launches,
        "score": checkpoint.score,
        "evaluation": checkpoint.evaluation,
    }
    if checkpoint.callbacks:
        contents["callbacks"] = checkpoint.callbacks
    torch.save(contents, buffer := io.BytesIO())
    return buffer.getvalue()


def write(checkpoint: Checkpoint, path: Path) -> None:
    # Encode in memory, because `torch.save` reports a full disk as an unspecific RuntimeError.
    write_bytes(encode(checkpoint), path)


def write_bytes(data: bytes, path: Path) -> None:
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)  # it may have been deleted during the run
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync_directory(path.parent)  # the rename must be durable before older files are pruned


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # not every file system supports it
            raise
    finally:
        os.close(descriptor)


def read(path: Path) -> Checkpoint:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {format_path(path)}: {error.strerror}.") from None
    with file:
        return replace(decode(file, format_path(path)), path=path)


def decode(file: BinaryIO, source: str) -> Checkpoint:
    try:
        # torch.load does not verify the archive's checksums, and would return corrupt weights.
        if member := zipfile.ZipFile(file).testzip():
            raise ValueError(f"wrong checksum in {member}")
        file.seek(0)
        contents = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        reason = str(error).partition(". ")[0] or type(error).__name__
        raise CorruptCheckpointError(
            f"{source} is damaged, or is no checkpoint ({reason})."
        ) from None
    if not isinstance(contents, dict) or not isinstance(contents.get("format"), int):
        raise UsageError(f"{source} is not a ga3c checkpoint.")
    if (version := contents["format"]) > FORMAT:
        raise UsageError(
            f"{source} has checkpoint format {version}, and ga3c {ga3c.__version__} reads formats "
            f"1 to {FORMAT}. Upgrade to ga3c {contents.get('ga3c_version', 'of a later version')}."
        )
    try:
        contents = migrate_checkpoint(contents)
        config, weights = from_dict(contents["config"], source), contents["network"]
        attach_digests(config, contents["variable_digests"])
        spaces = Spaces.from_dict(contents["spaces"])
        if contents["ga3c_version"] is None:  # 0.4.0 or earlier
            model, weights = migrate_model(config.model, spaces, weights)
            config = config.model_copy(update={"model": model})
        return Checkpoint(
            config=config,
            spaces=spaces,
            network=weights,
            learner=contents["learner"],
            progress=contents["progress"],
            launches=contents["launches"],
            score=contents["score"],
            evaluation=contents["evaluation"],
            callbacks=dict(contents.get("callbacks", {})),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{source} is not a ga3c checkpoint ({error!r}).") from None


def read_newest_checkpoint(paths: RunPaths, warn: bool = True) -> Checkpoint:
    """The run's newest valid checkpoint. best.pt is the last fallback."""
    files = [*reversed(paths.list_step_checkpoints().values()), *paths.checkpoints.glob("best.pt")]
    for path, fallback in itertools.zip_longest(files, files[1:]):
        try:
            return read(path)
        except CorruptCheckpointError as error:
            if warn:
                log.warning("%s%s", error, f" Falling back to {fallback.name}." if fallback else "")
    directory = format_path(paths.checkpoints)
    raise RunError(f"The run {paths.name!r} has no valid checkpoint in {directory}.")
