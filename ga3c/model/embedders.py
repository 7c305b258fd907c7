"""Embedders: each turns one part of the observation into a vector of features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ga3c.config import EmbedderConfig
from ga3c.errors import UsageError
from ga3c.model.inputs import CONVOLUTIONAL_SCHEMES, OneHot, Scaling, resolve_layout
from ga3c.model.layers import BatchRenorm, Layers, RowDropout
from ga3c.spaces import Part


@dataclass(frozen=True)
class Scheme:
    convolutions: Sequence[tuple[int, int, int]] = ()  # filters, kernel, stride
    dense: Sequence[int] = ()
    padding: str = "valid"


IMAGE_SCHEMES = {
    "empty": Scheme(),
    "shallow": Scheme([(32, 3, 1)]),
    "medium": Scheme([(32, 8, 4), (64, 4, 2), (64, 3, 1)]),
    "deep": Scheme(
        [
            (32, 5, 2),
            (32, 3, 1),
            (64, 3, 2),
            (64, 3, 1),
            (128, 3, 2),
            (128, 3, 1),
            (256, 3, 2),
            (256, 3, 1),
        ]
    ),
    "a3c": Scheme([(16, 8, 4), (32, 4, 2)], [256], "same"),
    "compact": Scheme([(16, 6, 6), (32, 4, 2)], [128]),
}
VECTOR_SCHEMES = {
    "empty": Scheme(),
    "shallow": Scheme(dense=[128]),
    "medium": Scheme(dense=[256]),
    "deep": Scheme(dense=[128, 128, 128]),
}
DEFAULT_VECTOR = Scheme(dense=[64, 64])
DEFAULT_SMALL_IMAGE = Scheme([(16, 3, 1), (32, 3, 2)], [128], "same")
SMALL_IMAGE_SIDE = 32
SCALING_SETTINGS = ("rescale", "offset", "clip")


class Embedder(nn.Module):
    """The base class of custom embedders. A subclass must set `output_size`."""

    output_size: int

    def __init__(self, part: Part) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        """[N, *part.shape], in the observation's own dtype and units -> [N, output_size]."""
        raise NotImplementedError


class SchemeEmbedder(Embedder):
    """The built-in embedder of images and vectors: scaling, convolutions, dense layers."""

    def __init__(self, part: Part, config: EmbedderConfig, layers: Layers, normalise: bool) -> None:
        super().__init__(part)
        setting = f"model.embedders.{part.key}"
        self.layout = resolve_layout(part, config)
        for name in SCALING_SETTINGS if part.discrete else ():
            if getattr(config, name):
                raise UsageError(
                    f"{setting}.{name} has no effect: {part.key!r} is discrete, and is one-hot "
                    "encoded. Remove the setting."
                )
        self.input = (
            OneHot(part.counts, part.bounds[0])
            if part.discrete
            else Scaling(part, config, normalise)
        )
        shape: tuple[int, ...] = (sum(part.counts),) if part.discrete else part.shape
        shape = tuple(self.to_channels_last(torch.empty(1, *shape)).shape[1:])
        self.layers = nn.ModuleDict()
        scheme = _choose_scheme(config, shape, setting)
        self.automatic_choices = _describe_automatic_choices(part, config, self.layout, scheme)

        def add_layer(name: str, layer: nn.Module, shape: tuple[int, ...]) -> None:
            self.layers[name] = layer
            if config.batch_norm:
                self.layers[f"{name}_norm"] = BatchRenorm(shape[-1])
            elif config.layer_norm and len(shape) == 1:
                self.layers[f"{name}_norm"] = nn.LayerNorm(shape[0], elementwise_affine=False)
            self.layers[f"{name}_activation"] = layers.activation(config.activation)
            if config.dropout:
                self.layers[f"{name}_dropout"] = RowDropout(shape, config.dropout)

        for layer_number, (filters, kernel, stride) in enumerate(scheme.convolutions, 1):
            if scheme.padding == "valid" and min(shape[:2]) < kernel:
                raise UsageError(
                    f"{setting}: convolution {layer_number} has a {kernel}×{kernel} kernel, but "
                    f"its input is only {shape[0]}×{shape[1]} (image shape {part.shape}). "
                    f"Set {setting}.padding=same, or choose a smaller scheme."
                )
            conv = layers.conv(shape, filters, kernel, stride, scheme.padding == "same")
            shape = conv.output_shape
            add_layer(f"conv{layer_number}", conv, shape)
        self._first_dense_index = len(self.layers)
        self.output_size = self.conv_output_size = math.prod(shape)
        for layer_number, units in enumerate(scheme.dense, 1):
            has_relu = any(isinstance(layer, nn.ReLU) for layer in self.layers.values())
            dense = layers.dense_after_relu if has_relu else layers.dense
            add_layer(f"dense{layer_number}", dense(self.output_size, units), (units,))
            self.output_size = units

    @property
    def convolutional_layers(self) -> list[nn.Module]:
        return list(self.layers.values())[: self._first_dense_index]

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.forward_dense(self.forward_conv(x, noise), noise)

    def forward_conv(self, x: Tensor, noise: Tensor | None) -> Tensor:
        """Apply the scaling and the convolutions, and return the first dense layer's input."""
        x = self.to_channels_last(self.input(x))
        return _apply_layers(self.convolutional_layers, x, noise).flatten(1)

    def forward_dense(self, x: Tensor, noise: Tensor | None) -> Tensor:
        return _apply_layers(list(self.layers.values())[self._first_dense_index :], x, noise)

    def to_channels_last(self, x: Tensor) -> Tensor:
        """[N, height, width, channels] with stacked frames among the channels, or [N, size]."""
        if self.layout == "vector":
            return x.reshape(len(x), -1)
        axes = [1 + self.layout.index(axis) for axis in "hwsc" if axis in self.layout]
        x = x.permute(0, *axes)
        return x.reshape(*x.shape[:3], -1)

    def extra_repr(self) -> str:
        return f"layout={self.layout}, output_size={self.output_size}"


def _apply_layers(layers: Sequence[nn.Module], x: Tensor, noise: Tensor | None) -> Tensor:
    for layer in layers:
        x = layer(x, noise) if isinstance(layer, RowDropout) else layer(x)
    return x


def _describe_automatic_choices(
    part: Part, config: EmbedderConfig, layout: str, scheme: Scheme
) -> list[str]:
    choices, setting = [], f"model.embedders.{part.key}"
    if config.layout is None and len(part.shape) > 1 and not part.discrete:
        kind = "a vector" if layout == "vector" else f"an image, {layout}"
        choices.append(f"{part.key}: {part.dtype} {part.shape} is {kind} ({setting}.layout)")
    if config.scheme is None:
        layers = [
            f"{name} {'-'.join(map(str, sizes))}"
            for name, sizes, configured in (
                ("convolutions", [x[0] for x in scheme.convolutions], config.convolutions),
                ("dense", scheme.dense, config.dense),
            )
            if sizes and configured is None
        ]
        if layers:
            choices.append(f"{part.key}: {', '.join(layers)} ({setting}.scheme)")
    return choices


def get_default_scheme(image_sides: Sequence[int] | None) -> Scheme:
    """Return the scheme for an image of height and width `image_sides`; if None, for a vector."""
    if image_sides is None:
        return DEFAULT_VECTOR
    return DEFAULT_SMALL_IMAGE if min(image_sides) < SMALL_IMAGE_SIDE else IMAGE_SCHEMES["a3c"]


def _choose_scheme(config: EmbedderConfig, shape: tuple[int, ...], setting: str) -> Scheme:
    is_image = len(shape) == 3
    if not is_image and (config.convolutions or config.scheme in CONVOLUTIONAL_SCHEMES):
        raise UsageError(
            f"{setting}: convolutions need an image, and this input is read as a vector. "
            f"If it is an image, set {setting}.layout."
        )
    if config.scheme:
        scheme = (IMAGE_SCHEMES if is_image else VECTOR_SCHEMES)[config.scheme]
    else:
        scheme = get_default_scheme(shape[:2] if is_image else None)
    return Scheme(
        scheme.convolutions if config.convolutions is None else config.convolutions,
        scheme.dense if config.dense is None else config.dense,
        config.padding or scheme.padding,
    )
