"""The compiled PCG64 against numpy's."""

import numba
import numpy as np
import pytest

from ga3c.envs.maze.pcg64 import create_generator, draw_uniform, export_state


@numba.njit
def fill_uniform(words, values):
    for index in range(len(values)):
        values[index] = draw_uniform(words)


@pytest.mark.parametrize("seed", [0, 1, 2**63 - 1, 2**100])
def test_draw_uniform_continues_numpy_stream(seed):
    generator, values = np.random.default_rng(seed), np.empty(10_000)
    words = export_state(generator.bit_generator)
    fill_uniform(words, values)
    np.testing.assert_array_equal(values, generator.random(len(values)))
    assert create_generator(words).random() == generator.random()
