"""Puts the downsampling of ViZDoom's adapter into an exported model."""

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from ga3c.config import EnvConfig
from ga3c.envs import vizdoom


def add_adapter_downsampling(model: onnx.ModelProto, config: EnvConfig) -> None:
    """Make each image input accept ViZDoom's own resolution, besides the adapter's."""
    factor = config.kwargs.get("downsample", vizdoom.DEFAULT_DOWNSAMPLE)
    if not vizdoom.uses_adapter(config.id) or config.wrappers or factor == 1:
        return
    image_names = {f"observation/{key}" for key in vizdoom.IMAGE_KEYS}
    for value in model.graph.input:
        if value.name in image_names:
            _downsample_input(model.graph, value, vizdoom.get_downsampling(factor))


def _downsample_input(graph: onnx.GraphProto, value: onnx.ValueInfoProto, kept: slice) -> None:
    axes, name = value.type.tensor_type.shape.dim, value.name
    shape = [axis.dim_value for axis in axes]
    constants = {
        "shape": shape,
        "size": shape[1:3],
        "axes": [1, 2],
        "zeros": [0, 0],
        "ones": [1, 1],
        "offsets": [kept.start] * 2,
        "strides": [kept.step] * 2,
        "ends": [2**31 - 1] * 2,
    }
    graph.initializer.extend(
        from_array(np.array(items, np.int64), f"{name}:{key}") for key, items in constants.items()
    )

    def make_local_node(operator: str, inputs: str, output: str, **options: int) -> onnx.NodeProto:
        names = [name if key == "input" else f"{name}:{key}" for key in inputs.split()]
        return make_node(operator, names, [f"{name}:{output}"], **options)  # type: ignore[arg-type]

    for node in graph.node:
        node.input[:] = [f"{name}:downsampled" if x == name else x for x in node.input]
    nodes = [
        make_local_node("Shape", "input", "input_size", start=1, end=3),
        make_local_node("Equal", "input_size size", "is_downsampled"),
        make_local_node("Where", "is_downsampled zeros offsets", "starts"),
        make_local_node("Where", "is_downsampled ones strides", "steps"),
        make_local_node("Slice", "input starts ends axes steps", "sliced"),
        make_local_node("Reshape", "sliced shape", "downsampled"),  # fails at any other resolution
    ]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
    axes[1].dim_param, axes[2].dim_param = f"{name}:height", f"{name}:width"
