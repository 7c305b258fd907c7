"""Checks of the values that an environment returns."""

import numpy as np
import pytest
import torch

from ga3c.envs.validation import check_cast, reshape_observation
from ga3c.errors import RunError

LIBRARIES = pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor], ids=["np", "torch"])


@LIBRARIES
@pytest.mark.parametrize(
    ("source", "target", "exact", "lossy"),
    [
        ("float32", "uint8", 3.0, 0.9),
        ("float64", "bool", 1.0, 0.5),
        ("int64", "uint8", 255, 256),
        ("int64", "uint16", 65535, -1),
        ("int8", "uint8", 127, -1),
        ("uint8", "int8", 127, 128),
        ("int64", "float32", 2**24, 2**24 + 1),
        ("int64", "float64", 2**53, 2**53 + 1),
    ],
)
def test_check_cast_detects_changed_value(convert, source, target, exact, lossy):
    for number, expected in ((exact, True), (lossy, False)):
        value = np.array([0, number], source)
        message, is_unchanged = check_cast("depth", convert(value), convert(value.astype(target)))
        assert bool(is_unchanged) is expected
        assert all(word in message for word in ("'depth'", source, target))


@LIBRARIES
@pytest.mark.parametrize(
    ("source", "target"),
    [("uint8", "uint8"), ("uint8", "float32"), ("bool", "int64"), ("float64", "float32")],
)
def test_check_cast_skips_safe_dtypes(convert, source, target):
    assert check_cast("depth", convert(np.ones(2, source)), convert(np.ones(2, target))) is None


@LIBRARIES
def test_reshape_observation_changes_only_axes_of_length_one(convert):
    assert reshape_observation("depth", convert(np.ones((3, 1))), (1, 3)).shape == (1, 3)
    assert reshape_observation("depth", convert(np.ones(0)), (0, 2)).shape == (0, 2)
    for shape in ((1,), (3, 2), (6,)):
        with pytest.raises(RunError, match=r"'depth' has shape .*, not \(2, 3\)"):
            reshape_observation("depth", convert(np.ones(shape)), (2, 3))
