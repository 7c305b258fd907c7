"""Continue from a checkpoint with other settings: drop stale scores, and record the changes."""

import itertools
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ga3c.config import Config, dump_config
from ga3c.config.loading import substitute_preset
from ga3c.errors import UsageError
from ga3c.storage.comparison import (
    Effect,
    compare_settings,
    find_score_changes,
    format_changes,
    resolve_gpu_section_like_saved,
)
from ga3c.storage.run_directory import translate_write_errors
from ga3c.system.terminal import print_line
from ga3c.system.working_directory import format_path

if TYPE_CHECKING:
    from ga3c.storage.checkpoints import Checkpoint


def resolve_resumed_config(checkpoint: "Checkpoint", config: Config, source: str | None) -> Config:
    """If the preset no longer fits the checkpoint, the run's own settings take its place."""

    def fits_checkpoint(candidate: Config) -> bool:
        candidate = resolve_gpu_section_like_saved(checkpoint.config, candidate)
        return not compare_settings(checkpoint.config, candidate, Effect.NETWORK, Effect.OPTIMISER)

    migrated = checkpoint.migrate_config(config)
    if source and not fits_checkpoint(migrated):
        with suppress(UsageError):  # `source` is valid only with the overrides
            kept = checkpoint.migrate_config(substitute_preset(config, source, checkpoint.config))
            if fits_checkpoint(kept):
                print_line("The preset does not fit this run's weights, so it keeps its settings.")
                return kept
    return migrated


def drop_stale_scores(checkpoint: "Checkpoint", config: Config) -> "Checkpoint":
    """Scores measured under other settings must not choose best.pt or reach a target."""
    if compare_settings(checkpoint.config, config, Effect.ENVIRONMENT):
        checkpoint = checkpoint.drop_recent_episodes()
    if find_score_changes(checkpoint.config, config):
        checkpoint = checkpoint.drop_score()
    return checkpoint


def record_changes(checkpoint: "Checkpoint", config: Config, log_directory: Path) -> None:
    """Print the changed settings, and keep the previous config in `superseded-config-N.yaml`."""
    if not (changes := format_changes(compare_settings(checkpoint.config, config))):
        return
    paths = (log_directory / f"superseded-config-{n}.yaml" for n in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    header = f"The settings until step {checkpoint.steps:,}, when these changed:\n{changes}\n"
    with translate_write_errors():
        path.write_text(
            textwrap.indent(header, "# ") + dump_config(checkpoint.config), encoding="utf-8"
        )
    print_line(f"Changed settings (the previous ones are in {format_path(path)}):\n{changes}")
