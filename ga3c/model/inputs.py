"""Preprocessing of raw observation parts: axis layout, scaling and one-hot encoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ga3c.config import EmbedderConfig
from ga3c.errors import UsageError
from ga3c.model.layers import concat_tensors
from ga3c.model.moments import Calibration, Moments, ObservationMoments, RunningMoments
from ga3c.model.update_info import UpdateInfo
from ga3c.spaces import Part, Spaces

CONVOLUTIONAL_SCHEMES = ("a3c", "compact")  # the others have a form for vectors too
MIN_IMAGE_SIDE = 5
MAX_TABLE_SIDE = 31  # of the shorter axis


class Scaling(nn.Module):
    """Rescale, offset and clip; then, if `normalise`, standardise by running moments.

    The result is float32. An input with more precision is narrowed after its offset is removed.
    """

    LIMIT = 10.0  # standard deviations
    MAX_ELEMENTS_PER_UPDATE = 2**17

    origin: Tensor | None  # subtracted exactly; `moments` are relative to it

    def __init__(self, part: Part, config: EmbedderConfig, normalise: bool) -> None:
        super().__init__()
        self.key = part.key
        self.is_pixels = part.dtype == "uint8" and resolve_layout(part, config) != "vector"
        self.rescale = config.rescale or (255.0 if self.is_pixels else 1.0)
        self.offset = config.offset
        # Standardising cancels rescale and offset, so `clip` is converted to input units.
        self.clip = config.clip and [(bound + self.offset) * self.rescale for bound in config.clip]
        self.standardises_pixels = normalise and self.is_pixels and not self.clip
        self._dtype = torch.float32 if np.can_cast(part.dtype, np.float32) else torch.float64
        self._is_unsigned = part.dtype.startswith("uint")
        mean, std = self.offset * self.rescale, self.rescale
        self.moments: RunningMoments | None = None
        if normalise and self.is_pixels:
            self.moments = RunningMoments(part.shape, 1.0, mean, std)
        elif normalise:
            self.moments = ObservationMoments(part.shape, mean=mean, std=std, dtype=self._dtype)
        has_origin = normalise and not self.clip and exceeds_float64(part)
        origin = torch.zeros(part.shape, dtype=torch.float64) if has_origin else None
        self.register_buffer("origin", origin)

    def forward(self, x: Tensor) -> Tensor:
        x = self._convert_to_float(x)
        if self.moments:
            return self.moments.standardise(x).clamp_(-self.LIMIT, self.LIMIT).float()
        x = x * (1 / self.rescale)
        return (x.sub_(self.offset) if self.offset else x).float()

    def on_update(self, update: UpdateInfo) -> None:
        """Update the moments from the batch; for large inputs, from a random sample of it."""
        x, all_reduce_sum = update.observation[self.key], update.all_reduce_sum
        if self.moments is None or x.numel() == 0:
            return
        steps, columns = x.shape[:2]
        max_samples = max(4, self.MAX_ELEMENTS_PER_UPDATE // x[0, 0].numel())
        mask = update.accepted.expand(steps, columns)
        if update.is_present is not None:
            mask = mask & update.is_present
        if steps * columns > max_samples:
            indices = torch.randint(steps * columns, (1, max_samples), device=x.device)
            cells = indices // columns, indices % columns
            x, mask = x[cells], mask[cells]
        x, mask = x.flatten(0, 1), mask.flatten()
        if self.origin is not None:
            batch_mean = Moments.from_samples(x, mask, all_reduce_sum).mean
            has_samples = self.moments.count > 0
            origin = (self.origin + self.moments.mean).where(has_samples, batch_mean)
            self.moments.mean -= (origin - self.origin) * has_samples
            self.origin.copy_(origin)
        compute_moments = Moments.from_samples if self.is_pixels else Moments.compute_two_pass
        self.moments.add_batch(compute_moments(self._convert_to_float(x), mask, all_reduce_sum))

    def _convert_to_float(self, x: Tensor) -> Tensor:
        if self.origin is None:
            x = x.to(self._dtype)
            return x.clamp(*self.clip) if self.clip else x
        # float64 has 53 bits, so a 64-bit integer is exact as two terms.
        x = x.long()
        low_bits = x % 2**11
        high_bits = (x - low_bits).double()
        if self._is_unsigned:  # torch has no uint64 arithmetic, and the cast has wrapped around
            high_bits = high_bits + (high_bits < 0).double() * 2.0**64
        return (high_bits - self.origin) + low_bits.double()

    def extra_repr(self) -> str:
        return f"rescale={self.rescale:g}, offset={self.offset:g}"


class OneHot(nn.Module):
    """One-hot encodes each element of a discrete part, and concatenates the results."""

    offsets: Tensor

    def __init__(self, counts: Sequence[int], min_values: Any = 0) -> None:
        super().__init__()
        self.size = sum(counts)
        offsets = np.cumsum([0, *counts])[:-1] - min_values
        self.register_buffer("offsets", torch.tensor(offsets).long(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        indices = x.reshape(len(x), -1).long() + self.offsets
        return torch.zeros(len(x), self.size, device=x.device).scatter_(1, indices, 1.0)


class ActionFeatures(nn.Module):
    """Action vectors [T, B, action_size] as network inputs: one-hot choices, then continuous."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._choice_count, self._dimension_count = len(spaces.choices), len(spaces.bounded)
        self.one_hot = OneHot(spaces.choices)
        self.size = self.one_hot.size + self._dimension_count

    def forward(self, action: Tensor) -> Tensor:
        features = []
        if self._choice_count:
            choices = action[..., : self._choice_count].flatten(0, 1)
            features.append(self.one_hot(choices).view(*action.shape[:2], -1))
        if self._dimension_count:
            # asinh compresses unbounded values.
            features.append(action[..., self._choice_count :].asinh())
        return concat_tensors(features)


class RewardFeature(nn.Module):
    """Rewards [T, B] as a network input [T, B, 1], in units of the initial reward scale."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def forward(self, reward: Tensor) -> Tensor:
        # asinh is linear near 0, and prevents large rewards from saturating the gates.
        return (reward / self.scale).asinh()[..., None]

    def calibrate(self, calibration: Calibration) -> None:
        self.scale.copy_(calibration.reward_scale.where(calibration.is_reset, self.scale))


def exceeds_float64(part: Part) -> bool:
    """Whether `part` can hold integers that float64 cannot represent exactly."""
    is_64_bit = part.dtype in ("int64", "uint64")
    return is_64_bit and any(abs(bound) >= 2**53 for bound in (*part.low, *part.high))


def resolve_layout(part: Part, config: EmbedderConfig) -> str:
    """The axes of an input: `vector`, or an image's height, width, channels and stacked frames."""
    if part.size == 0:
        return "vector"
    if config.layout is not None:
        if config.layout != "vector" and (part.discrete or len(config.layout) != len(part.shape)):
            raise UsageError(
                f"model.embedders.{part.key}.layout: {config.layout} does not match {part}."
            )
        return config.layout
    layout = infer_image_layout(part)
    has_convolutions = config.convolutions or config.scheme in CONVOLUTIONAL_SCHEMES
    return layout if layout and (has_convolutions or not _is_table(part, layout)) else "vector"


def infer_image_layout(part: Part) -> str | None:
    """The layout that `part` has if it is an image, or None if its shape rules that out."""
    shape = part.shape
    if part.discrete or part.size == 0 or not 2 <= len(shape) <= 4:
        return None
    if len(shape) == 2:
        layout = "hw"
    else:
        before, middle, after = shape[-3:]
        channels_first = before != middle and (middle == after or before < after)
        layout = "s" * (len(shape) - 3) + ("chw" if channels_first else "hwc")
    return layout if min(shape[layout.index(axis)] for axis in "hw") >= MIN_IMAGE_SIDE else None


def _is_table(part: Part, layout: str) -> bool:
    """Whether `part` is probably a table of features, such as vehicles × kinematics."""
    height, width = (part.shape[layout.index(axis)] for axis in "hw")
    if part.dtype in ("uint8", "bool") or min(height, width) > MAX_TABLE_SIDE:
        return False
    has_pixel_range = part.low == (0,) and part.high in ((1,), (255,))
    has_image_shape = height == width or min(height, width) > MAX_TABLE_SIDE // 2
    if layout == "hw":
        return not (has_pixel_range and has_image_shape)
    return not (has_pixel_range or has_image_shape)
