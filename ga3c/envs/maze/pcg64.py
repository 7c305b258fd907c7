"""numpy's PCG64 generator for compiled code, so that a kernel continues a numpy random stream.

A state is four uint64 words: the high and low half of the state, then those of the increment.
"""

import numpy as np

from ga3c.system.jit import register_device_function

_MULTIPLIER_HIGH, _MULTIPLIER_LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
# numba promotes uint64 with int64 to a signed or float type, so every operand is uint64.
_LOW_MASK, _HALF_BITS = np.uint64(0xFFFFFFFF), np.uint64(32)


def export_state(bit_generator: np.random.BitGenerator) -> np.ndarray:
    state = bit_generator.state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def create_generator(words: np.ndarray) -> np.random.Generator:
    """A numpy generator that continues from the state `words`."""
    state_high, state_low, increment_high, increment_low = words.tolist()
    state = {"state": state_high << 64 | state_low, "inc": increment_high << 64 | increment_low}
    bit_generator = np.random.PCG64(0)
    bit_generator.state = {**bit_generator.state, "state": state}  # type: ignore[typeddict-item]
    return np.random.Generator(bit_generator)


@register_device_function
def draw_uniform(words: np.ndarray) -> float:
    """Advance `words` in place, and return what `Generator.random()` would."""
    high, low = words[0], words[1]

    # The high half of the 128-bit product low * _MULTIPLIER_LOW, from 32-bit halves.
    left_high, left_low = low >> _HALF_BITS, low & _LOW_MASK
    right_high, right_low = _MULTIPLIER_LOW >> _HALF_BITS, _MULTIPLIER_LOW & _LOW_MASK
    middle = left_high * right_low + (left_low * right_low >> _HALF_BITS)
    other_middle = left_low * right_high + (middle & _LOW_MASK)
    overflow = left_high * right_high + (middle >> _HALF_BITS) + (other_middle >> _HALF_BITS)

    high = high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH + overflow + words[2]
    low = low * _MULTIPLIER_LOW + words[3]
    high += np.uint64(low < words[3])  # the carry
    words[0], words[1] = high, low

    folded, rotation = high ^ low, high >> np.uint64(58)
    output = folded >> rotation | folded << (np.uint64(64) - rotation & np.uint64(63))
    return np.float64(output >> np.uint64(11)) * 2.0**-53
