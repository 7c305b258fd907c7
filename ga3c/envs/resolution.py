"""Detects a float cast that erases an observation's variation, and not only its last digits."""

import numpy as np

SAMPLE_COUNT = 512
MIN_LOST_CHANGES, MIN_LOST_FRACTION = 16, 0.9
NOISE_LEVEL = 2.0**-44  # a smaller relative change is float64's own rounding error
# From here up float32 resolves less than 0.001, as it does for timestamps and map coordinates.
LARGE_MAGNITUDE = 2.0**13


class ResolutionCheck:
    """Counts, for each element of the first observations, the changes that the cast loses.

    Many environments declare float32 and return float64. That is harmless, unless an element with
    a large offset, or every element that varies, loses nearly all of its changes.
    """

    def __init__(self) -> None:
        self._sample_count = 0
        self._previous: tuple[np.ndarray, np.ndarray] | None = None
        self._change_count = self._lost_count = np.zeros((), int)

    def accepts(self, value: np.ndarray, stored: np.ndarray) -> bool:
        if self._sample_count == SAMPLE_COUNT or value.itemsize <= stored.itemsize:
            return True
        self._sample_count += 1
        previous, self._previous = self._previous, (value.copy(), stored.copy())
        if previous is None or previous[0].shape != value.shape:
            self._change_count = self._lost_count = np.zeros((), int)
            return True
        with np.errstate(invalid="ignore"):  # `RowValidator` reports infinities
            has_changed = abs(value - previous[0]) > NOISE_LEVEL * abs(value)
        self._change_count = self._change_count + has_changed
        self._lost_count = self._lost_count + (has_changed & (stored == previous[1]))
        is_resolved = self._lost_count < MIN_LOST_FRACTION * self._change_count
        is_erased = (self._lost_count >= MIN_LOST_CHANGES) & ~is_resolved
        if is_resolved.any():
            is_erased &= abs(value) >= LARGE_MAGNITUDE
        return not is_erased.any()
