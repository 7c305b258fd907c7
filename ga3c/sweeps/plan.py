"""What a grid and a search have in common: numbered runs, and the check of existing ones."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ga3c.analysis.run_logs import parse_run_number
from ga3c.analysis.sweep_record import RunState, SweepRecord, read_record
from ga3c.config import Config
from ga3c.config.flattening import (
    SPACE_DEPENDENT_KEYS,
    FlatSettings,
    encode_value,
    format_value,
    get_default_settings,
)
from ga3c.errors import UsageError
from ga3c.storage.run_directory import NameInUseError, RunPaths, RunStore
from ga3c.sweeps.space import Space

MAX_RUNS = 1000


@dataclass(frozen=True)
class Objective:
    metric: str
    minimise: bool


class Plan(ABC):
    """The methods that take a run's number are called while the sweep holds that run's claim."""

    numbers: Sequence[int]

    def __init__(self, space: Space, sample_configs: Sequence[Config]) -> None:
        """`sample_configs` are validated in full before the first run."""
        self.space, self.sample_configs = space, sample_configs
        if not (name := sample_configs[0].name):
            raise UsageError("A sweep needs name=NAME. Its runs are NAME-1, NAME-2 and so on.")
        if len(name) > 100 - len(f"-{MAX_RUNS}"):
            raise UsageError(
                "name leaves no room for the runs' numbers. Use 95 characters or fewer."
            )
        self.name, self.store = name, RunStore.from_config(sample_configs[0])

    @abstractmethod
    def get_definition(self, number: int) -> FlatSettings: ...

    @abstractmethod
    def begin_run(self, number: int) -> Config | None:
        """None if the run cannot begin yet."""

    def may_retry_failure(self, number: int) -> bool:
        return True

    def should_prune(self, number: int) -> bool:
        return False

    def end_run(self, number: int, state: RunState) -> None:  # noqa: B027 (optional hook)
        """Called before `state` is recorded, and again if the sweep is killed in between."""

    def get_paths(self, number: int) -> RunPaths:
        return self.store.get_run_paths(f"{self.name}-{number}")

    def read_own_record(self, number: int) -> SweepRecord | None:
        """None if the run has no record, or one from another command."""
        record = read_record(self.get_paths(number).logs)
        expected = encode_value(self.get_definition(number))
        return record if record and encode_value(record.definition) == expected else None

    def find_started_runs(self, definitions: Collection[FlatSettings]) -> dict[int, FlatSettings]:
        """The definitions of the runs under this name, which must be among `definitions`."""
        directories = [*self.store.logs.glob("*"), *self.store.checkpoints.glob("*")]
        numbers = {parse_run_number(directory.name, self.name) or 0 for directory in directories}
        started = {n: self.check_run(n, definitions) for n in sorted(numbers - {0})}
        return {number: x for number, x in started.items() if x is not None}

    def check_run(self, number: int, definitions: Collection[FlatSettings]) -> FlatSettings | None:
        """The run's definition, or None if it has not trained and so may be replaced."""
        paths = self.get_paths(number)
        if not paths.exists() or (paths.is_untrained() and not is_locked(paths)):
            return None
        if not (record := read_record(paths.logs)):
            raise UsageError(
                f"A run named {paths.name!r} exists, and is not part of a sweep. "
                "Choose another name=."
            )
        if record.definition not in definitions:
            changes = min((_list_changes(record.definition, x) for x in definitions), key=len)
            if changes:  # NaN differs from itself
                raise UsageError(
                    f"The sweep {self.name!r} was started by another command. This one would "
                    f"change its run {paths.name!r}:\n{''.join(changes)}"
                    "Repeat that command, or choose another name=."
                )
        return record.definition


def is_locked(paths: RunPaths) -> bool:
    """Whether a process is training the run."""
    if not paths.checkpoints.exists():
        return False
    with suppress(NameInUseError), paths.hold_lock():
        return False
    return True


def check_run_count(run_count: int) -> None:
    if run_count > MAX_RUNS:
        count = f"{run_count:,}" if run_count < 10**18 else "over 10**18"
        raise UsageError(f"The sweep has {count} runs, and the limit is {MAX_RUNS:,}.")


def _list_changes(old: FlatSettings, new: FlatSettings) -> list[str]:
    defaults = get_default_settings() | dict.fromkeys(SPACE_DEPENDENT_KEYS, "unset")
    pairs = {key: [x.get(key, defaults.get(key)) for x in (old, new)] for key in old | new}
    return [
        f"  {key}: {' -> '.join(map(format_value, pair))}\n"
        for key, pair in pairs.items()
        if encode_value(pair[0]) != encode_value(pair[1])
    ]
